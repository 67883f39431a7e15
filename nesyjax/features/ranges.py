"""The range of each column, which later tasks widen until enough values have shown it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.core.records import Kind
from nesyjax.features.columns import extremes, is_table
from nesyjax.features.outliers import wild_gap, wild_rows, without

SHOWN = 30  # values off a column's usual one; the range of so many covers 94% of those to come


class Ranges(NamedTuple):
    """What is known of the extent of each column.

    Attributes:
        moved: how many values lay off its usual one. From `SHOWN` on, the range is settled.
    """

    low: Float[Array | np.ndarray, " _columns"]
    high: Float[Array | np.ndarray, " _columns"]
    moved: Int[Array | np.ndarray, " _columns"]


def no_ranges() -> Ranges:
    return Ranges(np.zeros(0, np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))


def ranges_of(x: np.ndarray, kind: Kind) -> Ranges:
    """Of the rows that are not wild. One series or image has values enough to show a range."""
    x = without(x, wild_rows(x, kind))
    lows, highs = extremes(x, kind)
    low, high = lows.min(axis=0).astype(float), highs.max(axis=0).astype(float)
    table = is_table(x.shape[1:], kind)
    moved = (x != np.median(x, axis=0)).sum(axis=0) if table else SHOWN * (high > low)
    return Ranges(low, high, np.minimum(moved, SHOWN).astype(np.int32))


def widened(old: Ranges, x: np.ndarray, kind: Kind) -> Ranges:
    """The ranges after one more task. Those that are settled stay."""
    new = ranges_of(x, kind)
    if len(old.low):
        join = _joined_columns if is_table(x.shape[1:], kind) else _joined_channels
        new = _either(old.moved >= SHOWN, old, join(old, new))
    return Ranges(*map(np.asarray, new, (np.float32, np.float32, np.int32)))


def _joined_columns(old: Ranges, new: Ranges) -> Ranges:
    low, high = np.minimum(old.low, new.low), np.maximum(old.high, new.high)
    span = old.high - old.low
    # A task too small to tell its own wild rows is judged by the tasks before it.
    wild = high - low - span > wild_gap(np.asarray(old.moved)) * span
    moved = old.moved + np.maximum(new.moved, new.low != old.low)
    joined = _either(wild, old, Ranges(low, high, moved))
    # The way from an old constant to the new values says nothing of their spread.
    return _either((new.moved >= SHOWN) & (new.high - new.low >= span), new, joined)


def _joined_channels(old: Ranges, new: Ranges) -> Ranges:
    """The offset stays, as features that are not linear cannot be moved to another."""
    span = np.maximum(old.high, new.high) - np.minimum(old.low, new.low)
    return Ranges(old.low, old.low + span, SHOWN * (span > 0))


def _either(condition: Array | np.ndarray, this: Ranges, that: Ranges) -> Ranges:
    return Ranges(*(np.where(condition, *pair) for pair in zip(this, that, strict=True)))
