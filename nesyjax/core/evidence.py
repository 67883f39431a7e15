"""Bayes' rule over the classes of all tasks, and a product of two experts that give evidence.

An *entry* is one class of one task, in the order of `Syllabus.rows_of`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import log_softmax, logsumexp

from nesyjax.core.batching import host_rng
from nesyjax.core.copies import find_originals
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


def read_evidence(
    syllabus: Syllabus, task: int | None, evidence: Any, novelty: Any = None
) -> Outputs:
    """Applies Bayes' rule to log p(x, entry) for the entries of one task, or of all.

    A task's score is log p(x, task). NumPy arrays stay on the host, and JAX arrays can be traced.
    """
    normalise = jax.nn.log_softmax if isinstance(evidence, jax.Array) else log_softmax
    labels = np.concatenate(syllabus.tasks)[entries_of(syllabus, task)]
    log_probs = _segment_logsumexp(normalise(evidence, axis=1).T, labels, len(syllabus.labels)).T
    return Outputs(log_probs, _task_weights(syllabus, evidence) if task is None else None, novelty)


def entries_of(syllabus: Syllabus, task: int | None) -> slice:
    return slice(None) if task is None else syllabus.rows_of(task)


class HeldOut(NamedTuple):
    """The examples with which a method can test itself.

    Attributes:
        hidden: those that the fit on trial must not see. They include all their copies.
        distinct: those that are no copy of an earlier one.
    """

    hidden: Bool[np.ndarray, " n"]
    distinct: Bool[np.ndarray, " n"]

    @property
    def tested(self) -> Bool[np.ndarray, " n"]:
        """The hidden examples, each once."""
        return self.hidden & self.distinct


def held_out(key: Key, x: Any, y: Int[np.ndarray, " n"]) -> HeldOut:
    """Chooses a few of each class's distinct examples."""
    rng, originals = host_rng(key), find_originals(x, y)
    held, distinct = np.zeros(len(y), bool), originals == np.arange(len(y))
    for each in np.unique(y):
        rows = rng.permutation(np.flatnonzero(distinct & (y == each)))
        held[rows[: min(round(_HELD_SHARE * len(rows)), _MOST_HELD)]] = True
    return HeldOut(held[originals], distinct)


def fit_inverse_temperatures(
    first: LogWeights, second: LogWeights, targets: np.ndarray
) -> np.ndarray:
    """Returns the (a, b) for which softmax(a · first + b · second) best predicts the targets."""
    axes = np.meshgrid(_INVERSE_TEMPERATURES[1:], _INVERSE_TEMPERATURES)
    grid = np.stack(axes, axis=-1).reshape(-1, 2)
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
    """Keeps the p(task | x) of `first`, and makes p(class | x, task) ∝ firstᵃ · secondᵇ.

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
    """Combines the p(task | x) of `between` with the p(class | x, task) of `within`."""
    if task is not None:
        return within
    sizes = list(map(len, syllabus.tasks))
    shifts = _task_weights(syllabus, between) - _task_weights(syllabus, within)
    return within + np.repeat(shifts.T, sizes, axis=1)


def _task_weights(syllabus: Syllabus, entries: Any) -> Any:
    """Returns log Σ exp over each task's entries, as `[tasks, examples]`."""
    sizes = list(map(len, syllabus.tasks))
    return _segment_logsumexp(entries.T, np.repeat(np.arange(len(sizes)), sizes), len(sizes))


def _segment_logsumexp(rows: Any, segments: np.ndarray, count: int) -> Any:
    """Returns log Σ exp over the rows of each segment, or `EXCLUDED` for one that has none."""
    if isinstance(rows, jax.Array):
        return _traced_segment_logsumexp(rows, segments, count)
    order = np.argsort(segments, kind="stable")
    present, firsts = np.unique(segments[order], return_index=True)
    totals = np.full((count, rows.shape[1]), EXCLUDED)
    totals[present] = np.logaddexp.reduceat(rows[order], firsts)
    return np.maximum(totals, EXCLUDED)


@functools.partial(jax.jit, static_argnames="count")
def _traced_segment_logsumexp(rows: Array, segments: Array, count: int) -> Array:
    peaks = jnp.maximum(jax.ops.segment_max(jax.lax.stop_gradient(rows), segments, count), EXCLUDED)
    sums = jax.ops.segment_sum(jnp.exp(rows - peaks[segments]), segments, count)
    return peaks + jnp.log(jnp.where(sums > 0, sums, 1))
