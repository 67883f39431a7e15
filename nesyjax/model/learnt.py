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
from nesyjax.data.schema.labels import class_numbers
from nesyjax.data.schema.records import Schema
from nesyjax.errors import InputError
from nesyjax.evaluation.trial import Trial, init_trial, learn_key
from nesyjax.features.scaling import Scaling, fit_offset, fit_scaling, no_scaling
from nesyjax.methods.catalog import METHODS

_CLASS_CAPACITY = 32  # of an order-invariant method, which compiles again each time it doubles


class Learnt(NamedTuple):
    """All that a model has from its tasks. The learner knows a label by its place in `labels`."""

    learner: Learner
    state: State
    schema: Schema
    scaling: Scaling
    labels: tuple[Label, ...]
    tasks: tuple[str, ...]


def resolve_learner(method: str | Learner | None, scenes: bool, encoder: bool) -> Learner:
    """Returns the learner for a `Model`'s `method`, which may be a name or the default."""
    if isinstance(method, Learner):
        return method
    name = method or ("nesy_rules" if scenes else "analytic")
    return METHODS[name](embedding=True) if encoder and name == "analytic" else METHODS[name]()


def with_half_life(learner: Learner, half_life: float) -> Learner:
    """Returns the learner with another half-life. Any state of the old one suits it."""
    if not hasattr(learner.config, "half_life") or learner.method.factory is None:
        raise InputError(f"a half-life is a setting of analytic, not of {learner.name}")
    return _with_settings(learner, half_life=half_life)


def _with_settings(learner: Learner, **changes: Any) -> Learner:
    settings = dataclasses.asdict(learner.config) | changes
    return dataclasses.replace(learner, method=learner.method.factory(**settings).method)  # type: ignore[misc]


def init_learnt(learner: Learner, seed: int, schema: Schema, x: Inputs, classes: int) -> Learnt:
    """Returns what a model has before its first task, whose inputs are `x`."""
    if (
        getattr(learner.config, "embedding", False)
        and learner.method.factory
        and schema.table_inputs
    ):
        learner = _with_settings(learner, table_inputs=schema.table_inputs)
    scenes = isinstance(x, Percepts)
    plain = features_of(x)
    kind: Any = "percepts" if scenes else "vector" if plain.ndim == 2 else schema.kind
    if scenes and not plain.any() and not learner.method.reads_objects:
        raise InputError(f"{learner.name} reads features, and these scenes have only objects")
    spec = Spec(shape=plain.shape[1:], kind=kind, scenario="class", task_classes=classes)
    if learner.method.order_invariant:
        spec = dataclasses.replace(spec, tasks=1, task_classes=_CLASS_CAPACITY)
    if learner.task_scores is None:
        spec = dataclasses.replace(spec, scenario="task")
    state = init_trial(Trial(learner, spec, "given", (), seed)).state
    return Learnt(learner, state, schema, _first_scaling(plain, kind, learner), (), ())


def scale_inputs(learnt: Learnt, x: Inputs) -> Inputs:
    if isinstance(x, Percepts):
        return x
    if x.shape[1:] != (shape := learnt.state.syllabus.spec.shape):
        raise InputError(f"features gave examples of shape {x.shape[1:]}; the model takes {shape}")
    return learnt.scaling(x)


def learn_examples(
    old: Learnt, seed: int, task: str, x: Inputs, y: Sequence[Label], labels: tuple[Label, ...]
) -> Learnt:
    """Learns a new task, or more of the last if it has that name. `labels` extends the old."""
    examples = Examples(scale_inputs(old, x), class_numbers(labels, y, old.schema.text_labels))
    state, _ = old.learner.learn(learn_key(seed, len(old.tasks)), old.state, examples)
    if task not in old.tasks:
        return old._replace(state=state, labels=labels, tasks=(*old.tasks, task))
    *earlier, first, rest = state.syllabus.tasks
    tasks = (*earlier, tuple(sorted({*first, *rest})))
    syllabus = dataclasses.replace(state.syllabus, tasks=tasks)
    return old._replace(state=State(syllabus, state.memory), labels=labels)


def known_numbers(learnt: Learnt, labels: Sequence[Label], purpose: str) -> np.ndarray:
    numbers = class_numbers(learnt.labels, labels, learnt.schema.text_labels)
    if (numbers < 0).any():
        label = labels[int(numbers.argmin())]
        raise InputError(f"cannot {purpose} the label {label!r}, which the model has not learnt")
    return numbers


def known_number(learnt: Learnt, label: Label, purpose: str) -> int:
    if not isinstance(label, Hashable):
        raise InputError(f"{purpose} takes one label; got a {type(label).__name__}")
    return known_numbers(learnt, [label], purpose).item()


def renumber_classes(old: Learnt, state: State) -> Learnt:
    """Takes a state that may have lost classes, and so tasks, and numbers the rest from 0."""
    kept: Any = state.syllabus.labels
    tasks = zip(old.tasks, old.state.syllabus.tasks, strict=True)
    syllabus = dataclasses.replace(state.syllabus, labels=tuple(range(len(kept))))
    return old._replace(
        state=State(syllabus, state.memory),
        labels=tuple(old.labels[number] for number in kept),
        tasks=tuple(name for name, classes in tasks if not set(classes).isdisjoint(kept)),
    )


def _first_scaling(x: np.ndarray, kind: Any, learner: Learner) -> Scaling:
    """Fits the scaling to the first task. Inputs of about unit size stay as they are."""
    if kind in learner.method.self_scaling:
        return fit_offset(x.reshape(-1, x.shape[-1]))
    scaling = fit_scaling(x, kind)
    near_unit = np.abs(x).max() <= 16 and scaling.unit.min() >= 0.5
    return no_scaling() if near_unit or kind == "percepts" else scaling
