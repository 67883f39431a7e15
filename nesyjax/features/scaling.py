"""Brings inputs to about unit size, by ranges that neither units nor wild rows sway.

NumPy arrays are scaled by NumPy, at their own precision, and traced arrays by JAX.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.records import Kind
from nesyjax.core.tracing import array_namespace
from nesyjax.features.ranges import SHOWN, Ranges, ranges_of

_FAR = 50.0  # ranges; further out, rounding in one column would drown all the others
_LARGEST = 1e30  # ranges; keeps an overflow of float32 from becoming NaN
_SHARED_UNIT = 0.25  # most columns that share a unit reach this share of the widest range


class Scaling(NamedTuple):
    """`(x - offset) / unit`, along the last axis. Far beyond the first range it grows as a log.

    With an empty `unit` it only takes off the offset, for a learner that scales its own inputs.
    """

    offset: Float[Array | np.ndarray, " _columns"]
    unit: Float[Array | np.ndarray, " _columns"]

    def __call__(self, x: Any) -> Any:
        if not self.unit.size:
            return (x - self.offset).astype(np.float32, copy=False)
        with np.errstate(over="ignore"):
            scaled = (x - self.offset) / self.unit
        xp = array_namespace(scaled)
        if xp is not np or (scaled.size and max(scaled.max(), -scaled.min()) > _FAR):
            scaled = xp.clip(scaled, -_LARGEST, _LARGEST)
            excess = xp.maximum(xp.abs(scaled) / _FAR, 1)
            scaled = scaled / excess * (1 + xp.log(excess))
        return scaled.astype(np.float32, copy=False)


def no_scaling(columns: int = 1) -> Scaling:
    return Scaling(np.zeros(columns, np.float32), np.ones(columns, np.float32))


def _own_scaling(ranges: Ranges) -> Scaling:
    """Each column's range becomes 1, whatever its unit. A constant becomes 0."""
    low, high, _ = ranges
    xp = array_namespace(low, high)
    unit = xp.where(high > low, high - low, xp.where(low == 0, 1, xp.abs(low)))
    return Scaling(low.astype(np.float32), unit.astype(np.float32))


def open_scaling(ranges: Ranges) -> Scaling:
    """For those who revise it. A range that few values have shown counts as wider."""
    offset, unit = _own_scaling(ranges)
    doubt = np.sqrt(SHOWN / np.where(ranges.moved > 0, ranges.moved, SHOWN).clip(max=SHOWN))
    return Scaling(offset, (unit * doubt).astype(np.float32))


def lasting_scaling(ranges: Ranges) -> Scaling:
    """For those who cannot revise it.

    Where most columns rise from one floor to about one height, as pixels do, a column that has
    barely moved takes their unit. Otherwise it would drown the others in the next task.
    """
    low, high, moved = ranges
    xp = array_namespace(low, high)
    spans = high - low
    on_floor = low == low.min()
    widest = xp.where(on_floor, spans, 0).max()
    alike = on_floor & (spans > 0) & (spans >= _SHARED_UNIT * widest)
    shared = (2 * alike.sum() > (spans > 0).sum()) & on_floor & (moved < SHOWN)
    offset, unit = _own_scaling(ranges)
    return Scaling(offset, xp.where(shared, widest, unit).astype(np.float32))


def fit_scaling(x: np.ndarray, kind: Kind) -> Scaling:
    return lasting_scaling(ranges_of(x, kind))


def fit_offset(x: np.ndarray) -> Scaling:
    """Only centres a table's columns, so that float32 keeps the digits of large values."""
    return Scaling(np.median(x, axis=0).astype(np.float32), np.zeros(0, np.float32))
