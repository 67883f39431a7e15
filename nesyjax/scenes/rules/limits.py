"""The numbers in learnt rules: the few that a search tries, and the one that a rule keeps."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from nesyjax.scenes.rules.formulas import Formula, Less, Limited, Overlaps, rewrite, walk
from nesyjax.scenes.rules.worlds import Worlds

# The shares that people name: tenths, quarters and thirds.
ROUND_PERCENTS = (10.0, 20.0, 25.0, 30.0, 33.0, 40.0, 50.0, 60.0, 67.0, 70.0, 75.0, 80.0, 90.0)
_FINE_PERCENTS = tuple(map(float, range(2, 100, 2)))  # finer than tens of scenes can place a limit
_DIGITS = 2  # of a percentage, and decimal places of pixels from the first digit of their spread
_QUANTILES = np.linspace(0, 1, 48)  # of a measure, when a limit is refined
_AS_GOOD = 0.5  # nats; limits whose evidence is this near the best fit equally


def limits_at(test: Limited, places: np.ndarray, worlds: Worlds, real: np.ndarray) -> list[float]:
    """Returns these quantiles of what the test measures in the real scenes, rounded."""
    if not len(measures := _measures_of(test, worlds, real)):
        return []
    return sorted({_round(each, test, measures) for each in np.quantile(measures, places)})


def refine_limits(
    rule: Formula,
    worlds: Worlds,
    real: np.ndarray,
    evidence: Callable[[list[Formula]], np.ndarray],
) -> Formula:
    """Moves each limit to the middle of the best stretch of a finer grid, or to a round share."""

    def moved(rule: Formula, test: Limited, limit: float) -> Formula:
        changed = dataclasses.replace(test, limit=limit)
        return rewrite(rule, lambda node: changed if node == test else node)

    for test in [node for node in walk(rule) if isinstance(node, Limited)]:
        usual = ROUND_PERCENTS if _is_percent(test) else ()
        fine = _FINE_PERCENTS if _is_percent(test) else ()
        tried = {test.limit, *usual, *fine, *limits_at(test, _QUANTILES, worlds, real)}
        limits = sorted(tried - {0.0} if isinstance(test, Overlaps) else tried)
        scores = evidence([moved(rule, test, each) for each in limits])
        best = np.flatnonzero(scores >= scores.max() - _AS_GOOD)
        limit = limits[scores.argmax()]
        if best[-1] - best[0] < len(best):
            low, high = limits[best[0]], limits[best[-1]]
            middle = _round((low + high) / 2, test, _measures_of(test, worlds, real))
            fitting = [each for each in usual if low <= each <= high] or [middle]
            limit = fitting[np.abs(np.subtract(fitting, middle)).argmin()]
        rule = moved(rule, test, limit)
    return rule


def _is_percent(test: Limited) -> bool:
    return isinstance(test, Overlaps) or test.relative


def _round(limit: float, test: Limited, measures: np.ndarray) -> float:
    if _is_percent(test):
        return float(f"{limit:.{_DIGITS}g}")
    spread = float(np.ptp(measures)) if len(measures) else 0
    return round(float(limit), _DIGITS - math.floor(math.log10(spread))) if spread else limit


def _measures_of(test: Limited, worlds: Worlds, real: np.ndarray) -> np.ndarray:
    """Returns the values in the real scenes that the test compares with its limit."""
    likely = worlds.layout.likely & real
    if isinstance(test, Less):
        return worlds.measure(test)[likely]
    apart = np.triu(np.ones((worlds.slots, worlds.slots), bool), 1)[..., None]
    return worlds.measure(test)[likely[:, None] & likely & apart]
