"""Methods that weigh every class of every task by evidence, and a product of two such experts.

An *entry* is one class of one task, in the order of `Syllabus.rows_of`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import log_softmax, logsumexp, softmax

from nesyjax.core.batching import capacity_for, host_rng, resize
from nesyjax.core.readout import label_capacity, log_of, masked_log_softmax, task_capacity
from nesyjax.core.records import EXCLUDED, Key, Outputs, Syllabus

LogWeights = Float[np.ndarray, "examples entries"]

# The score of a class with no example yet. It loses to any other, but not to what is no candidate.
UNSEEN = EXCLUDED / 2
_HELD_SHARE = 0.15  # of a class: enough to choose two numbers, and little to miss in a fit
_MOST_HELD = 500  # of a class; more would only take time
_PLAUSIBLE = 7.0  # a task with less log-weight than this below the best has under 0.1% of it
_INVERSE_TEMPERATURES = np.linspace(0, 1.5, 13)  # from ignoring an expert to sharpening it
# A Gaussian prior on the pair, which decides while held-out examples say little.
_USUAL_INVERSE_TEMPERATURES = np.array([1.0, 0.5])
_PRIOR_WEIGHT = 4.0


class EntryReadout(NamedTuple):
    """Which entries take part in the softmax, and which of them each label and each task has.

    Attributes:
        labels: the label of each entry, or -1 for one that takes no part.
        tasks: the task of each entry, or `None` if tasks get no scores.
        label_range, task_range: `arange` of each capacity.
    """

    labels: Int[np.ndarray, " entry_capacity"]
    tasks: Int[np.ndarray, " entry_capacity"] | None
    label_range: Int[np.ndarray, " label_capacity"]
    task_range: Int[np.ndarray, " task_capacity"]


def entry_capacity(syllabus: Syllabus) -> int:
    """Room for the tasks that the spec reserves, also where they all have the same labels."""
    spec = syllabus.spec
    reserved = max(len(spec.labels), spec.tasks * spec.task_classes)
    return capacity_for(sum(map(len, syllabus.tasks)), reserved)


def entry_labels(syllabus: Syllabus) -> Int[np.ndarray, " entry_capacity"]:
    return resize(np.concatenate(syllabus.tasks, dtype=np.int32), entry_capacity(syllabus), -1)


def entry_readout(syllabus: Syllabus, task: int | None) -> EntryReadout:
    """One softmax over all entries, or over those of one task."""
    sizes = list(map(len, syllabus.tasks))
    labels = entry_labels(syllabus)
    tasks = resize(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), len(labels), -1)
    ranges = np.arange(label_capacity(syllabus)), np.arange(task_capacity(syllabus))
    if task is None:
        return EntryReadout(labels, tasks, *ranges)
    return EntryReadout(np.where(tasks == task, labels, -1), None, *ranges)


@jax.jit
def read_entries(readout: EntryReadout, evidence: Float[Array, "examples entries"]) -> Outputs:
    """Bayes' rule under `jit`. A task's score is log p(x, task)."""
    log_probs = masked_log_softmax(evidence, jnp.asarray(readout.labels) >= 0)
    log_probs = _segment_logsumexp(log_probs.T, readout.labels, len(readout.label_range)).T
    if readout.tasks is None:
        return Outputs(log_probs)
    return Outputs(
        log_probs, _segment_logsumexp(evidence.T, readout.tasks, len(readout.task_range))
    )


def read_evidence(
    syllabus: Syllabus, task: int | None, evidence: LogWeights, novelty: Any = None
) -> Outputs:
    """Applies Bayes' rule on the host, to the evidence for the entries of one task or all."""
    shares = softmax(evidence, axis=1)
    if task is not None:
        return Outputs(log_of(syllabus.spread(shares, syllabus.tasks[task])), None, novelty)
    return Outputs(log_of(by_label(syllabus, shares)), _task_weights(syllabus, evidence), novelty)


def entries_of(syllabus: Syllabus, task: int | None) -> slice:
    return slice(None) if task is None else syllabus.rows_of(task)


def by_label(syllabus: Syllabus, probabilities: np.ndarray) -> Float[np.ndarray, "examples labels"]:
    """Adds up the entries of a class that came in several tasks."""
    total = np.zeros((len(probabilities), len(syllabus.labels)))
    for task, classes in enumerate(syllabus.tasks):
        total[:, classes] += probabilities[:, syllabus.rows_of(task)]
    return total


def held_out(key: Key, y: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """Marks a few examples of each class, with which a method can test itself."""
    rng = host_rng(key)
    held = np.zeros(len(y), bool)
    for each in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == each))
        held[rows[: min(round(_HELD_SHARE * len(rows)), _MOST_HELD)]] = True
    return held


def fit_inverse_temperatures(
    first: LogWeights, second: LogWeights, targets: np.ndarray
) -> np.ndarray:
    """The (a, b) for which softmax(a · first + b · second) best foretells held-out targets."""
    grid = np.stack(np.meshgrid(_INVERSE_TEMPERATURES[1:], _INVERSE_TEMPERATURES), axis=-1).reshape(
        -1, 2
    )
    rows = np.arange(len(targets))
    losses = [-log_softmax(a * first + b * second, axis=1)[rows, targets].sum() for a, b in grid]
    prior = _PRIOR_WEIGHT * ((grid - _USUAL_INVERSE_TEMPERATURES) ** 2).sum(axis=1)
    return grid[np.argmin(losses + prior)]


def product_of_experts(
    syllabus: Syllabus,
    task: int | None,
    first: LogWeights,
    second: Callable[[int, np.ndarray], LogWeights],
    inverse_temperatures: Float[np.ndarray, "tasks 2"],
) -> LogWeights:
    """p(task | x) stays as `first` has it, and p(class | x, task) becomes ∝ firstᵃ · secondᵇ.

    `second(task, rows)` is asked only about the examples for which that task is plausible.
    """
    if task is None:
        weights = _task_weights(syllabus, first)
        parts = {each: syllabus.rows_of(each) for each in range(len(weights))}
    else:
        weights = logsumexp(first, axis=1)[None]
        parts = {task: slice(None)}
    combined = first.copy()
    least = weights.max(axis=0) - _PLAUSIBLE
    for weight, (each, entries) in zip(weights, parts.items(), strict=True):
        rows = np.flatnonzero(weight >= least)
        a, b = inverse_temperatures[each]
        if len(rows):
            both = a * first[rows, entries] + (b * second(each, rows) if b else 0)
            combined[rows, entries] = weight[rows, None] + log_softmax(both, axis=1)
    return combined


def two_level(
    syllabus: Syllabus, task: int | None, within: LogWeights, between: LogWeights
) -> LogWeights:
    """p(task | x) as `between` has it, and p(class | x, task) as `within` has it."""
    if task is not None:
        return within
    sizes = list(map(len, syllabus.tasks))
    shifts = _task_weights(syllabus, between) - _task_weights(syllabus, within)
    return within + np.repeat(shifts.T, sizes, axis=1)


def _segment_logsumexp(rows: Array, segments: Any, count: int) -> Array:
    """Rows of segment -1 are left out, and a segment with no rows gets `EXCLUDED`."""
    peaks = jax.ops.segment_max(jax.lax.stop_gradient(rows), segments, count)
    peaks = jnp.maximum(peaks, EXCLUDED)
    shifted = jnp.where(segments[:, None] >= 0, rows - peaks[segments], 0)
    sums = jax.ops.segment_sum(jnp.exp(shifted), segments, count)
    return peaks + jnp.log(jnp.where(sums > 0, sums, 1))


def _task_weights(syllabus: Syllabus, entries: LogWeights) -> Float[np.ndarray, "tasks examples"]:
    firsts = [syllabus.rows_of(task).start for task in range(len(syllabus.tasks))]
    return np.logaddexp.reduceat(entries, firsts, axis=1).T
