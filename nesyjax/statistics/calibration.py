"""How well a learner knows what it does not know."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

BINS = 15


def calibration_gaps(
    confidence: Float[np.ndarray, " n"], right: Bool[np.ndarray, " n"]
) -> tuple[float, ...]:
    """For each equal bin of confidence: its share of examples × (confidence − accuracy) in it."""
    bins = np.clip(np.nan_to_num(confidence) * BINS, 0, BINS - 1).astype(int)
    return tuple((np.bincount(bins, confidence - right, BINS) / len(bins)).tolist())


def calibration_error(gaps: Sequence[Sequence[float]]) -> float | None:
    """The expected calibration error over tasks of equal weight, from the gaps of each."""
    return float(np.abs(np.mean(gaps, axis=0)).sum()) if all(map(len, gaps)) else None


def auroc(known: Float[np.ndarray, " m"], novel: Float[np.ndarray, " n"]) -> float:
    """The probability that a novel example scores above a known one; a tie counts half."""
    below = [np.sort(known).searchsorted(novel, side) for side in ("left", "right")]
    return float(np.mean(below) / len(known))
