"""Blank models, and the merge of models that learnt apart, as in CBLN's parallel learning."""

from dataclasses import replace

import jax
import numpy as np

from nesyjax.core.records import State
from nesyjax.data.schema.labels import class_numbers
from nesyjax.errors import InputError
from nesyjax.model.learnt import Learnt
from nesyjax.storage.settings import describe, first_difference


def blank_learnt(learnt: Learnt) -> Learnt:
    if learnt.learner.blank is None:
        raise InputError(f"{learnt.learner.name} has no blank, as it cannot merge; analytic can")
    state = learnt.learner.blank(learnt.state)
    return learnt.with_state(state, schema=learnt.schema.blank(), labels=(), tasks=())


def merge_learnt(learnt: Learnt, other: Learnt) -> Learnt:
    """Joins classes by their labels, and tasks by their names."""
    learner = learnt.learner
    for each in (learner, other.learner):
        if each.merge is None:
            raise InputError(f"{each.name} cannot merge; analytic can")
        if getattr(each.config, "half_life", None):
            raise InputError("with a half_life, examples fade in one order, so models cannot merge")
    if difference := first_difference(describe(learner.config), describe(other.learner.config)):
        raise InputError(f"the first has other settings than the second: {difference}")
    if learnt.schema.blank() != other.schema.blank():
        raise InputError("they have other columns, scales or features; start both from one blank")
    if not jax.tree.all(jax.tree.map(np.array_equal, learnt.scaling, other.scaling)):
        raise InputError("they have other features; start both from one blank")
    numbers = class_numbers(learnt.labels, other.labels, learnt.schema.text_labels).astype(int)
    new = np.flatnonzero(numbers < 0)
    numbers[new] = len(learnt.labels) + np.arange(len(new))
    syllabus, memory = other.state
    theirs = State(replace(syllabus, labels=tuple(numbers.tolist())), memory)
    syllabus, memory = learner.merge(learnt.state, theirs)  # type: ignore[misc]
    tasks: dict[str, tuple[int, ...]] = {}
    for name, classes in zip(learnt.tasks + other.tasks, syllabus.tasks, strict=True):
        tasks[name] = tuple(sorted({*tasks.get(name, ()), *classes}))
    return learnt.with_state(
        State(replace(syllabus, tasks=tuple(tasks.values())), memory),
        schema=learnt.schema.merge(other.schema),
        labels=(*learnt.labels, *(other.labels[each] for each in new)),
        tasks=tuple(tasks),
    )
