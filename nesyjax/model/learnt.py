"""What a model has from its tasks, and how a task is added to it or a class taken out."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nesyjax.core.inputs import features_of
from nesyjax.core.labels import Label
from nesyjax.core.learner import Learner
from nesyjax.core.percepts import Percepts
from nesyjax.core.records import Examples, Inputs, Spec, State
from nesyjax.errors import InputError
from nesyjax.evaluation.trial import Trial, init_trial, learn_key
from nesyjax.features.scaling import Scaling, fit_offset, fit_scaling, no_scaling
from nesyjax.methods.analytic.learner import analytic
from nesyjax.methods.catalog import METHODS
from nesyjax.model.classes import class_numbers
from nesyjax.model.encoding import Encoding

# The methods that can learn from objects without features.
_SYMBOLIC = frozenset(
    {"symbolic", "symbolic_soft", "nesybicl", "nesy_cbln", "symbolic_rules", "nesy_rules"}
)
# The kinds of input that a method scales itself, and goes on scaling after the first task.
_SELF_SCALING = {
    "analytic": ("vector", "series"),
    "density": ("vector",),
    "cbln_routed": ("vector",),
}
_ROOM_FOR_CLASSES = 32  # of a method that only adds up: each time room doubles, it compiles again


class Learnt(NamedTuple):
    """All that a model has from its tasks. The learner knows a label by its place in `labels`."""

    learner: Learner
    state: State
    encoding: Encoding
    scaling: Scaling
    labels: tuple[Label, ...]
    tasks: tuple[str, ...]


def only_adds_up(method: str | Learner) -> bool:
    """Whether it keeps nothing by task, so that a long task may be learnt in blocks."""
    return getattr(method, "name", method) == "analytic"


def usual_method(x: Inputs) -> str:
    return "nesy_rules" if isinstance(x, Percepts) else "analytic"


def behind_encoder(method: str | Learner | None) -> str | Learner:
    """A method that is only named gets the settings that suit an encoder's features."""
    return analytic(embedding=True) if method in (None, "analytic") else method  # type: ignore[return-value]


def with_half_life(method: str | Learner | None, half_life: float) -> Learner:
    """The sums are the same with or without one, so it may be set at any time."""
    if (name := getattr(method, "name", method) or "analytic") != "analytic":
        raise InputError(f"--half-life is a setting of analytic, not of {name}")
    settings: Any = dataclasses.asdict(method.config) if isinstance(method, Learner) else {}
    return analytic(**{**settings, "half_life": half_life})


def started(
    method: str | Learner, seed: int, encoding: Encoding, x: Inputs, classes: int
) -> Learnt:
    """Before the first task, whose inputs are `x`."""
    scenes = isinstance(x, Percepts)
    plain = features_of(x)
    kind: Any = "percepts" if scenes else "vector" if plain.ndim == 2 else encoding.kind
    learner = method if isinstance(method, Learner) else METHODS[method]()
    if scenes and not plain.any() and learner.name in set(METHODS) - _SYMBOLIC:
        raise InputError(f"{learner.name} reads features, and these scenes have only objects")
    spec = Spec(shape=plain.shape[1:], kind=kind, scenario="class", task_classes=classes)
    if only_adds_up(learner):
        spec = dataclasses.replace(spec, tasks=1, task_classes=_ROOM_FOR_CLASSES)
    if learner.task_scores is None:
        spec = dataclasses.replace(spec, scenario="task")
    state = init_trial(Trial(learner, spec, "given", (), seed)).state
    return Learnt(learner, state, encoding, _first_scaling(plain, kind, learner), (), ())


def scaled(learnt: Learnt, x: Inputs) -> Inputs:
    if isinstance(x, Percepts):
        return x
    if x.shape[1:] != (shape := learnt.state.syllabus.spec.shape):
        raise InputError(f"features gave examples of shape {x.shape[1:]}; the model takes {shape}")
    return learnt.scaling(x)


def with_examples(
    old: Learnt, seed: int, task: str, x: Inputs, y: Sequence[Label], labels: tuple[Label, ...]
) -> Learnt:
    """They are a new task, or more of the last if it has that name. `labels` extends the old."""
    examples = Examples(scaled(old, x), class_numbers(labels, y, old.encoding.text_labels))
    state, _ = old.learner.learn(learn_key(seed, len(old.tasks)), old.state, examples)
    if task not in old.tasks:
        return old._replace(state=state, labels=labels, tasks=(*old.tasks, task))
    *earlier, first, rest = state.syllabus.tasks
    tasks = (*earlier, tuple(sorted({*first, *rest})))
    syllabus = dataclasses.replace(state.syllabus, tasks=tasks)
    return old._replace(state=State(syllabus, state.memory), labels=labels)


def known_numbers(learnt: Learnt, labels: Sequence[Label], purpose: str) -> np.ndarray:
    numbers = class_numbers(learnt.labels, labels, learnt.encoding.text_labels)
    if (numbers < 0).any():
        label = labels[int(numbers.argmin())]
        raise InputError(f"cannot {purpose} the label {label!r}, which the model has not learnt")
    return numbers


def known_number(learnt: Learnt, label: Label, purpose: str) -> int:
    if not isinstance(label, Hashable):
        raise InputError(f"{purpose} takes one label; got a {type(label).__name__}")
    return known_numbers(learnt, [label], purpose).item()


def renumbered(old: Learnt, state: State) -> Learnt:
    """With a state that may have lost classes, and so tasks."""
    kept: Any = state.syllabus.labels
    tasks = zip(old.tasks, old.state.syllabus.tasks, strict=True)
    syllabus = dataclasses.replace(state.syllabus, labels=tuple(range(len(kept))))
    return old._replace(
        state=State(syllabus, state.memory),
        labels=tuple(old.labels[number] for number in kept),
        tasks=tuple(name for name, classes in tasks if not set(classes).isdisjoint(kept)),
    )


def _first_scaling(x: np.ndarray, kind: Any, learner: Learner) -> Scaling:
    """Inputs that are of about unit size already stay as they are."""
    if kind in _SELF_SCALING.get(learner.name, ()):
        return fit_offset(x.reshape(-1, x.shape[-1]))
    scaling = fit_scaling(x, kind)
    near_unit = np.abs(x).max() <= 16 and scaling.unit.min() >= 0.5
    return no_scaling() if near_unit or kind == "percepts" else scaling
