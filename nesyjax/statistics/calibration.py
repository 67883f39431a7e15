"""Measures of calibration and of novelty detection."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

BINS = 15


def calibration_gaps(
    confidence: Float[np.ndarray, " n"], right: Bool[np.ndarray, " n"]
) -> tuple[float, ...]:
    """Returns for each equal bin of confidence its share of examples × (confidence − accuracy)."""
    bins = np.clip(np.nan_to_num(confidence) * BINS, 0, BINS - 1).astype(int)
    return tuple((np.bincount(bins, confidence - right, BINS) / len(bins)).tolist())


def calibration_error(gaps: Sequence[Sequence[float]]) -> float | None:
    """Returns the expected calibration error over tasks of equal weight, from their gaps."""
    return float(np.abs(np.mean(gaps, axis=0)).sum()) if all(map(len, gaps)) else None


def auroc(known: Float[np.ndarray, " m"], novel: Float[np.ndarray, " n"]) -> float:
    """Returns the probability that a novel example scores above a known one; a tie counts half."""
    below = [np.sort(known).searchsorted(novel, side) for side in ("left", "right")]
    return float(np.mean(below) / len(known))
