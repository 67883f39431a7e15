"""Rules that a user writes: for a class that a model has, or for a new one with no examples."""

from nesyjax.core.labels import Label
from nesyjax.data.schema.labels import class_numbers, extend_labels
from nesyjax.errors import InputError, option
from nesyjax.methods.rules.rule_book import add_class, set_rule
from nesyjax.model.learnt import Learnt, known_number, task_number
from nesyjax.scenes.graphs.names import Names

WRITTEN = "rules"  # the task that new classes share, unless the user names another


def write_rule(
    learnt: Learnt, label: Label, text: str, task: str | None, names: Names | None
) -> Learnt:
    """Replaces a class's rule, or adds the class. `names` are those of the model's detector."""
    learner, as_text = learnt.learner, learnt.schema.text_labels
    if (
        not isinstance(label, str | int | float)
        or class_numbers(learnt.labels, [label], as_text) >= 0
    ):
        number = known_number(learnt, label, "set a rule for")
        state = set_rule(learner, learnt.state, number, text, task_number(learnt, task), names)
        return learnt.with_state(state)
    if task is None and set(learnt.tasks) - {WRITTEN}:  # it may be a slip
        raise InputError(
            f"cannot set a rule for the label {label!r}, which the model has not learnt; to add "
            "it as a class, name its task by " + option("task")
        )
    if not str(label).strip() or not (name := WRITTEN if task is None else str(task)):
        raise InputError("a new class and its task need names")
    place = learnt.tasks.index(name) if name in learnt.tasks else None
    state = add_class(learner, learnt.state, len(learnt.labels), text, place, names)
    labels, tasks = extend_labels(learnt.labels, [label], as_text), (*learnt.tasks, name)
    return learnt.with_state(state, labels=labels, tasks=tuple(dict.fromkeys(tasks)))
