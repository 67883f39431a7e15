"""The range of each column, without outliers such as a row of -999 for "not measured".

Later tasks widen a range until enough values have shown it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.records import Kind

ENOUGH_VALUES = 30  # values off a column's usual one; their range covers 94% of those to come
OUTLIER_GAP = 8  # ranges of all nearer values; even a log-normal tail seldom leaves such a gap
HANDFUL = 10  # values; the range of fewer may be narrow by chance, so the gap is squared
_FEWEST_OTHERS = 3  # values; the range of two says nothing
_ONE_IN = 10  # rows at most, on each side; more are a kind of row


class Ranges(NamedTuple):
    """What is known of the extent of each column.

    Attributes:
        counts: how many values lay off its usual one. From `ENOUGH_VALUES` on, the range is final.
    """

    low: Float[Array | np.ndarray, " _columns"]
    high: Float[Array | np.ndarray, " _columns"]
    counts: Int[Array | np.ndarray, " _columns"]


def scaled_columns(shape: tuple[int, ...], kind: Kind) -> int:
    """Counts the scales: one for each column of a table or channel of a series, and else one."""
    return shape[-1] if len(shape) == {"vector": 1, "series": 2}.get(kind) else 1


def is_table(shape: tuple[int, ...], kind: Kind) -> bool:
    return kind == "vector" and len(shape) == 1


def extremes(x: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """Returns each example's lowest and highest value in each scaled column."""
    if is_table(x.shape[1:], kind):
        return x, x
    values = x.reshape(len(x), -1, scaled_columns(x.shape[1:], kind))
    return values.min(axis=1), values.max(axis=1)


def outlier_gap(others: np.ndarray | int) -> np.ndarray:
    """Returns by how many of their ranges an outlier must lie beyond this many other values."""
    gap = np.where(others < HANDFUL, OUTLIER_GAP**2, OUTLIER_GAP)
    return np.where(others < _FEWEST_OTHERS, np.nan, gap)  # nothing exceeds NaN


def find_outliers(x: np.ndarray, kind: Kind) -> Bool[np.ndarray, " n"]:
    """Marks the few examples that a wide gap parts from all the others, in some column.

    A long tail has no such gap. Values that rest at a column's usual one do not show its range.
    """
    if len(x) <= _FEWEST_OTHERS:
        return np.zeros(len(x), bool)
    lows, highs = extremes(x, kind)
    most = max(len(x) // _ONE_IN, 1)
    rising = np.sort(lows, axis=0)
    bottom = rising[: most + 1].astype(float)
    top = np.sort(highs, axis=0)[: -most - 2 : -1].astype(float)
    counts = (highs != rising[len(x) // 2]).sum(axis=0)
    gaps = outlier_gap(counts - np.arange(1, most + 1)[:, None])
    ceiling, floor = _find_fence(top, bottom[-1], gaps), -_find_fence(-bottom, -top[-1], gaps)
    outliers = ((highs >= ceiling) | (lows <= floor)).any(axis=1)
    return outliers & (2 * outliers.sum() < len(x))  # most rows cannot be outliers


def spare_far_classes(outliers: Bool[np.ndarray, " n"], y: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Unmarks the outliers of any class that lies far out as a whole."""
    classes = np.unique(y, return_inverse=True)[1]
    return outliers & (2 * np.bincount(classes, outliers) < np.bincount(classes))[classes]


def drop_rows(x: np.ndarray, rows: Bool[np.ndarray, " n"]) -> np.ndarray:
    """Leaves out the marked rows. It makes no copy in the usual case, where there are none."""
    return x[~rows] if rows.any() else x


def _find_fence(falling: np.ndarray, other_end: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Returns for each column the least of the `falling` values that is beyond a wide gap."""
    spans = falling[1:] - other_end
    beyond = (falling[:-1] - falling[1:] > gaps * spans) & (spans > 0)
    return falling[:-1].min(axis=0, where=beyond, initial=np.inf)


def no_ranges() -> Ranges:
    return Ranges(np.zeros(0, np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))


def ranges_of(x: np.ndarray, kind: Kind) -> Ranges:
    """Measures the rows that are no outliers. One series or image is enough to show a range."""
    x = drop_rows(x, find_outliers(x, kind))
    lows, highs = extremes(x, kind)
    low, high = lows.min(axis=0).astype(float), highs.max(axis=0).astype(float)
    table = is_table(x.shape[1:], kind)
    counts = (x != np.median(x, axis=0)).sum(axis=0) if table else ENOUGH_VALUES * (high > low)
    return Ranges(low, high, np.minimum(counts, ENOUGH_VALUES).astype(np.int32))


def widen_ranges(old: Ranges, x: np.ndarray, kind: Kind) -> Ranges:
    """Returns the ranges after one more task. Those that are final stay."""
    new = ranges_of(x, kind)
    if len(old.low):
        join = _join_columns if is_table(x.shape[1:], kind) else _join_channels
        new = _either(old.counts >= ENOUGH_VALUES, old, join(old, new))
    return Ranges(*map(np.asarray, new, (np.float32, np.float32, np.int32)))


def _join_columns(old: Ranges, new: Ranges) -> Ranges:
    low, high = np.minimum(old.low, new.low), np.maximum(old.high, new.high)
    span = old.high - old.low
    # A task too small to tell its own outliers is judged by the tasks before it.
    outliers = high - low - span > outlier_gap(np.asarray(old.counts)) * span
    counts = old.counts + np.maximum(new.counts, new.low != old.low)
    joined = _either(outliers, old, Ranges(low, high, counts))
    # The way from an old constant to the new values says nothing of their spread.
    return _either((new.counts >= ENOUGH_VALUES) & (new.high - new.low >= span), new, joined)


def _join_channels(old: Ranges, new: Ranges) -> Ranges:
    """Widens the spans but keeps the offsets, since nonlinear features cannot follow a shift."""
    span = np.maximum(old.high, new.high) - np.minimum(old.low, new.low)
    return Ranges(old.low, old.low + span, ENOUGH_VALUES * (span > 0))


def _either(condition: Array | np.ndarray, this: Ranges, that: Ranges) -> Ranges:
    return Ranges(*(np.where(condition, *pair) for pair in zip(this, that, strict=True)))
