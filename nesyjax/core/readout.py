"""From a method's scores to `Outputs`, at capacities that seldom change from task to task."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.batching import capacity_for
from nesyjax.core.records import EXCLUDED, Outputs, Syllabus


class Readout(NamedTuple):
    """Which of a method's scores stand for what. Unused places hold -1.

    Attributes:
        columns: the score of each label that takes part in the softmax.
        classes: the labels of each task, or `None` if tasks get no scores.
    """

    columns: Int[np.ndarray, " label_capacity"]
    classes: Int[np.ndarray, "task_capacity class_capacity"] | None


def label_capacity(syllabus: Syllabus, needed: int | None = None) -> int:
    spec = syllabus.spec
    reserved = len(spec.labels) or spec.tasks * spec.task_classes
    return capacity_for(len(syllabus.labels) if needed is None else needed, reserved)


def task_capacity(syllabus: Syllabus) -> int:
    return capacity_for(len(syllabus.tasks), syllabus.spec.tasks)


def class_capacity(syllabus: Syllabus) -> int:
    """Room for the classes of any one task."""
    return capacity_for(max(map(len, syllabus.tasks), default=0), syllabus.spec.task_classes)


def readout_of(
    syllabus: Syllabus, classes: Sequence[int], columns: Sequence[int], score_tasks: bool = False
) -> Readout:
    """One softmax over `classes`, whose scores are in `columns`."""
    table = np.full(label_capacity(syllabus), -1, np.int32)
    table[list(classes)] = columns
    if not score_tasks:
        return Readout(table, None)
    members = np.full((task_capacity(syllabus), class_capacity(syllabus)), -1, np.int32)
    for row, own in zip(members, syllabus.tasks, strict=False):
        row[: len(own)] = own
    return Readout(table, members)


@jax.jit
def read_scores(readout: Readout, scores: Float[Array, "examples columns"]) -> Outputs:
    """A task's score is the log of the probability that the softmax gives to its classes."""
    log_probs = masked_log_softmax(scores[:, readout.columns], jnp.asarray(readout.columns) >= 0)
    if readout.classes is None:
        return Outputs(log_probs)
    own = jnp.where(readout.classes >= 0, log_probs[:, readout.classes], EXCLUDED)
    return Outputs(log_probs, jax.nn.logsumexp(own, axis=2).T)


def masked_log_softmax(
    logits: Float[Array, "... outputs"], allowed: Bool[Array, "... outputs"]
) -> Float[Array, "... outputs"]:
    return jax.nn.log_softmax(jnp.where(allowed, logits, EXCLUDED))
