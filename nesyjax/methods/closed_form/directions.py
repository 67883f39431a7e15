"""The refusal of classes that differ in length and not in direction.

`ncm` and `fecam` scale each example to unit length, so on such data they would only guess.
"""

from typing import Any

import numpy as np

from nesyjax.core.records import Examples, State
from nesyjax.errors import InputError
from nesyjax.statistics.moments import ClassMeans

_SAMPLE = 256  # examples, which give an accuracy to within a few points
_PARALLEL = 1e-6  # unit vectors that differ by less differ by rounding
# Lengths must make a third of the errors, gain this much accuracy, and gain two standard errors.
_ERROR_RATIO, _LEAST_GAIN, _STANDARD_ERRORS = 3, 0.2, 2
_FEWEST = 10  # examples of a class; fewer do not show how it scatters
_DEVIATIONS = 3  # chance seldom parts two classes by more


def require_directions(
    name: str, state: State, classes: ClassMeans, examples: Examples, scatters: Any = None
) -> None:
    """Raises if all classes so far lie on one line, or if lengths part this task's far better.

    A method whose `classes` are of unit vectors gives the trace of each one's scatter too.
    """
    if state.syllabus.spec.kind == "percepts":
        return
    counts, means = np.asarray(classes.counts), np.asarray(classes.means.value)
    rows = np.linspace(0, len(examples.y) - 1, min(len(examples.y), _SAMPLE)).astype(int)
    x, y = examples.x[rows].reshape(len(rows), -1).astype(float), examples.y[rows]
    if (
        _share_a_line(means)
        or _lengths_tell_more(x, y)
        or _joins_a_line(x, y, counts, means, scatters)
    ):
        raise InputError(
            f"{name} scales each example to unit length, but these classes differ in length and "
            'hardly in direction, as in any single column; use slda, analytic or ncm(metric="'
            'euclidean")'
        )


def _share_a_line(means: np.ndarray) -> bool:
    """Tells whether all means lie on one line through 0, and two of them on the same side."""
    directions = _normalise(means[means.any(axis=1)].astype(float))
    if not len(directions):  # identical examples are all 0 once they are centred
        return False
    sides = np.sign(directions @ directions[:1].T)
    on_line = np.abs(directions - sides * directions[:1]).max(initial=0) < _PARALLEL
    return bool(on_line) and len(np.unique(sides)) < len(sides)


def _lengths_tell_more(x: np.ndarray, y: np.ndarray) -> bool:
    """Compares the nearest mean length with the nearest mean direction, within one task."""
    classes, y = np.unique(y, return_inverse=True)
    members = np.equal.outer(np.arange(len(classes)), y) / np.bincount(y)[:, None]
    lengths, directions = np.linalg.norm(x, axis=1), _normalise(x)
    by_length = np.abs(lengths[:, None] - members @ lengths).argmin(axis=1) != y
    by_direction = (directions @ _normalise(members @ directions).T).argmax(axis=1) != y
    gain, chance = by_direction.sum() - by_length.sum(), np.sqrt(np.sum(by_length != by_direction))
    clear = gain >= max(_LEAST_GAIN * len(y), _STANDARD_ERRORS * chance)
    return bool(clear and by_direction.sum() >= _ERROR_RATIO * by_length.sum())


def _joins_a_line(
    x: np.ndarray, y: np.ndarray, counts: np.ndarray, means: np.ndarray, scatters: Any
) -> bool:
    """Tells whether a task's one class has every other's direction, but not every other's length.

    Unit vectors keep no lengths, but of classes that scatter alike the longer is the narrower.
    """
    own, known = y[0], counts >= _FEWEST
    if (y != own).any() or len(y) < _FEWEST:
        return False
    gaps = _normalise(means[counts > 0].astype(float)) - _normalise(means[[own]].astype(float))
    if ((gaps**2).sum(axis=1) > (_normalise(x) @ gaps.T).std(axis=0)).any():
        return False  # some direction is further from its own than its examples deviate that way
    if scatters is None:
        lengths = np.linalg.norm(x, axis=1)
        apart = np.abs(np.linalg.norm(means[known], axis=1) - np.linalg.norm(means[own]))
        return bool((apart > _DEVIATIONS * lengths.std()).any())
    variances = np.maximum(np.asarray(scatters) / np.maximum(counts - 1, 1), _PARALLEL**2)
    errors = np.sqrt(2 / counts[known] + 2 / counts[own])  # of the log of a ratio of variances
    return bool((np.abs(np.log(variances[known] / variances[own])) > _DEVIATIONS * errors).any())


def _normalise(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
