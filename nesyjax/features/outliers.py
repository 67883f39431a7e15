"""Wild rows: the few that lie far from all the others, such as one of -999 for "not measured"."""

import numpy as np
from jaxtyping import Bool

from nesyjax.core.records import Kind
from nesyjax.features.columns import extremes

WILD_GAP = 8  # ranges of all nearer values; even the tail of a log-normal seldom leaves such a gap
HANDFUL = 10  # values; the range of fewer may be narrow by chance, so the gap is squared
_FEWEST_JUDGES = 3  # values; the range of two says nothing
_WILD_ONE_IN = 10  # rows at most, on each side; more are a kind of row


def wild_gap(judges: np.ndarray | int) -> np.ndarray:
    """How many ranges of so many values another must lie beyond them to be wild."""
    gap = np.where(judges < HANDFUL, WILD_GAP**2, WILD_GAP)
    return np.where(judges < _FEWEST_JUDGES, np.nan, gap)  # nothing exceeds NaN


def wild_rows(x: np.ndarray, kind: Kind) -> Bool[np.ndarray, " n"]:
    """The few examples that a wide gap parts from all the others, in some column.

    A long tail has no such gap. Values that rest at a column's usual one do not show its range.
    """
    if len(x) <= _FEWEST_JUDGES:
        return np.zeros(len(x), bool)
    lows, highs = extremes(x, kind)
    most = max(len(x) // _WILD_ONE_IN, 1)
    rising = np.sort(lows, axis=0)
    bottom = rising[: most + 1].astype(float)
    top = np.sort(highs, axis=0)[: -most - 2 : -1].astype(float)
    moved = (highs != rising[len(x) // 2]).sum(axis=0)
    gaps = wild_gap(moved - np.arange(1, most + 1)[:, None])
    ceiling, floor = _fence(top, bottom[-1], gaps), -_fence(-bottom, -top[-1], gaps)
    wild = ((highs >= ceiling) | (lows <= floor)).any(axis=1)
    return wild & (2 * wild.sum() < len(x))  # if most rows are wild somewhere, none is


def strays(wild: Bool[np.ndarray, " n"], y: np.ndarray) -> Bool[np.ndarray, " n"]:
    """The wild rows, but for those of a class that lies far out as a whole."""
    classes = np.unique(y, return_inverse=True)[1]
    return wild & (2 * np.bincount(classes, wild) < np.bincount(classes))[classes]


def without(x: np.ndarray, rows: Bool[np.ndarray, " n"]) -> np.ndarray:
    """Makes no copy in the usual case, where there are none to leave out."""
    return x[~rows] if rows.any() else x


def _fence(falling: np.ndarray, other_end: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """For each column, the least of the `falling` values that is beyond a wide gap."""
    spans = falling[1:] - other_end
    beyond = (falling[:-1] - falling[1:] > gaps * spans) & (spans > 0)
    return falling[:-1].min(axis=0, where=beyond, initial=np.inf)
