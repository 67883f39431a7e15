"""Classes as Gaussians over a scene's frozen features, with one diagonal covariance for all."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nesyjax.core.evidence import LogWeights, entries_of
from nesyjax.core.records import Syllabus

# Each variance gains this share of the median, or a nearly constant feature would decide alone.
_FLOOR = 0.1


class Appearance(NamedTuple):
    """The class means, and for each task the variances pooled over it and the tasks before it."""

    means: Float[np.ndarray, "entries features"]
    variances: Float[np.ndarray, "tasks features"]
    scenes: Float[np.ndarray, ""]


def no_appearance(features: int) -> Appearance:
    no_rows = np.zeros((0, features), np.float32)
    return Appearance(no_rows, no_rows, np.zeros(()))


def extend_appearance(
    old: Appearance, x: Float[np.ndarray, "n features"], y: Int[np.ndarray, " n"]
) -> Appearance:
    """Adds a task, whose classes `y` numbers from 0. No earlier task's scores change."""
    means = np.array([x[y == each].mean(axis=0, dtype=float) for each in range(y.max() + 1)])
    scatter = ((x - means[y]) ** 2).sum(axis=0) + old.scenes * old.variances[-1:].sum(axis=0)
    scenes = old.scenes + len(y) - len(means)
    variances = np.vstack([old.variances, scatter / max(scenes, 1)], dtype=np.float32)
    return Appearance(np.vstack([old.means, means], dtype=np.float32), variances, np.array(scenes))


def appearance_scores(
    appearance: Appearance, syllabus: Syllabus, x: np.ndarray, task: int | None
) -> LogWeights:
    """Returns -Σ (x - mean)² / (2 · variance) for the entries of one task or of all."""
    variances = appearance.variances[-1 if task is None else task].astype(float)
    floor = _FLOOR * np.median(variances[variances > 0]) if variances.any() else 1
    scale = np.sqrt(variances + floor)
    means = appearance.means[entries_of(syllabus, task)] / scale
    scaled = x / scale - means[0]
    means = means - means[0]
    return scaled @ means.T - ((means**2).sum(axis=1) + (scaled**2).sum(axis=1)[:, None]) / 2


def leave_one_out(scores: LogWeights, y: Int[np.ndarray, " n"], counts: np.ndarray) -> LogWeights:
    """Returns the leave-one-out scores of training scenes, whose own entries are `y`."""
    stretch = (counts / np.maximum(counts - 1, 1)) ** 2
    return np.where(np.arange(scores.shape[1]) == y[:, None], stretch * scores, scores)
