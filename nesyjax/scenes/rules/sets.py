"""Sets of an attribute's values, such as the vehicles: their cost, and how a search grows them."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nesyjax.scenes.rules.formulas import Has
from nesyjax.scenes.rules.worlds import Bits, Worlds

_MOST_MEMBERS = 12  # which keeps a rule readable
_FEWEST_OUTSIDE = 2  # values that a set leaves out; with one, `!=` says the same
_SET_COST = 3.2  # nats, so that one object that a detector missed does not start a set
# A member that only the class's scenes have is seldom harmful, so it pays this share of its length.
_MEMBER_SHARE = 0.5
_LEAST_GAIN = 0.4  # scenes; a value that explains less is within a detector's doubt
_TIE_WEIGHT = 0.01  # of the scenes that other members explain already, so that they only break ties
_LEAST_PROMINENCE = 0.6  # what a scene counts for the smallest objects' value, beside the largest
# What a wrong scene costs beside a right one. A lax set suits a pattern that will get more tests.
_STRICTNESS = (1, 3)

Members = tuple[int, ...]


class Values(NamedTuple):
    """The values of one attribute that some scenes have, those of the largest objects first.

    Attributes:
        tables: the objects that have each value.
        costs: the description length of a test of each value alone.
    """

    attribute: str
    names: list[str]
    tables: Bits
    costs: Float[np.ndarray, " values"]

    def table_of(self, members: Members) -> Bits:
        return np.bitwise_or.reduce(self.tables[list(members)])

    def cost_of(self, members: Members) -> float:
        """Returns the length of naming one member, and then of choosing the others."""
        choices = math.comb(len(self.names) - 1, len(members) - 1)
        return self.costs[list(members)].min() + _SET_COST + _MEMBER_SHARE * math.log(choices)


def values_for_sets(worlds: Worlds, real: np.ndarray, costs: dict[Has, float]) -> list[Values]:
    """Returns the values of each attribute that has enough of them in the `real` scenes."""
    found = []
    for attribute in worlds.objects.vocabulary:
        tables = {t: worlds.table(t) & worlds.present for t in costs if t.attribute == attribute}
        # Of several values that explain a scene, the one that is shown largest is the likeliest.
        areas = {
            test: (worlds.shares(table) * worlds.layout.area)[:, real].max()
            for test, table in tables.items()
            if table[:, real].any()
        }
        tests = sorted(areas, key=areas.__getitem__, reverse=True)
        if len(tests) > _FEWEST_OUTSIDE + 1:
            names, own = [each.value for each in tests], np.array([tables[t] for t in tests])
            found.append(Values(attribute, names, own, np.array([costs[t] for t in tests])))
    return found


def grow_sets(occurs: Bits, sides: Float[np.ndarray, "scenes 2"]) -> list[Members]:
    """Returns the sets that are met on the way to covering either side's scenes greedily.

    Args:
        occurs: `[values, scenes]`, where a pattern occurs if one of its objects has that value.
        sides: the weight of one world of each scene, for the class and for its rivals.
    """
    signs = [pair for each in _STRICTNESS for pair in ((1, -each), (-each, 1))]
    prominence = np.linspace(1, _LEAST_PROMINENCE, len(occurs))
    found: dict[Members, None] = {}
    for weights in np.array(signs, np.float32) @ sides.T:
        members: list[int] = []
        left, overall = occurs, np.bitwise_count(occurs) @ weights
        while len(members) < min(_MOST_MEMBERS, len(occurs) - _FEWEST_OUTSIDE):
            gains = np.bitwise_count(left) @ weights
            merits = gains * prominence + _TIE_WEIGHT * overall
            best = int(np.where(gains > _LEAST_GAIN, merits, -np.inf).argmax())
            if gains[best] <= _LEAST_GAIN:
                break
            members.append(best)
            left = left & ~occurs[best]
            found[tuple(sorted(members))] = None
    return [each for each in found if len(each) > 1]
