"""Brings inputs to about unit size, by ranges that neither units nor outliers sway.

NumPy arrays are scaled by NumPy, at their own precision, and traced arrays by JAX.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.records import Kind
from nesyjax.core.tracing import array_namespace
from nesyjax.features.ranges import ENOUGH_VALUES, Ranges, ranges_of

_FAR = 50.0  # ranges; further out, rounding in one column would drown all the others
_LARGEST = 1e30  # ranges; keeps an overflow of float32 from becoming NaN
_OFFSET_BITS = 6  # of a column's spread, or of a constant
_SAMPLED = 1000  # rows are enough to show a spread
_SHARED_UNIT = 0.25  # most columns that share a unit reach this share of the widest range


class Scaling(NamedTuple):
    """The map `(x - offset) / unit` along the last axis. Far out, it grows as a logarithm.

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


def scale_ranges(ranges: Ranges, revisable: bool = False) -> Scaling:
    """Returns the scaling that takes each column's range to [0, 1], and a constant to 0.

    A range that few values have shown is too narrow, and its column would drown the others in the
    next task. If the caller will revise the scaling, such a range is widened by √(enough / count).
    If not, and most columns rise from one floor to about one height, as pixels do, it takes theirs.
    """
    low, high, counts = ranges
    xp = array_namespace(low, high)
    spans = high - low
    unit = xp.where(spans > 0, spans, xp.where(low == 0, 1, xp.abs(low))).astype(np.float32)
    if revisable:
        unit = unit * xp.sqrt(
            ENOUGH_VALUES / xp.where(counts > 0, counts, ENOUGH_VALUES).clip(max=ENOUGH_VALUES)
        )
    else:
        on_floor = low == low.min()
        widest = xp.where(on_floor, spans, 0).max()
        alike = on_floor & (spans > 0) & (spans >= _SHARED_UNIT * widest)
        shared = (2 * alike.sum() > (spans > 0).sum()) & on_floor & (counts < ENOUGH_VALUES)
        unit = xp.where(shared, widest, unit)
    return Scaling(low.astype(np.float32), unit.astype(np.float32))


def fit_scaling(x: np.ndarray, kind: Kind) -> Scaling:
    return scale_ranges(ranges_of(x, kind))


def fit_offset(x: np.ndarray) -> Scaling:
    """Only centres a table's columns, so that float32 keeps the digits of large values.

    The medians are rounded, so that a model's file holds no example's own value.
    """
    medians, spans = np.median(x, axis=0), np.ptp(x, axis=0)
    rough = np.quantile(np.abs(x[:: len(x) // _SAMPLED + 1] - medians), 0.9, axis=0)
    sizes = np.select([rough > 0, spans > 0], [rough, spans], np.abs(medians))
    steps = np.ldexp(1.0, np.frexp(sizes)[1] - _OFFSET_BITS)
    return Scaling((np.round(medians / steps) * steps).astype(np.float32), np.zeros(0, np.float32))
