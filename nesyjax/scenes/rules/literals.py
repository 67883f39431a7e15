"""The tests that a search may put in a rule, each with its truth table and its cost.

A cost is a description length in nats: about the log of how many tests of its kind there are.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nesyjax.scenes.rules import geometry
from nesyjax.scenes.rules.evidence import RIVALS, usual_shares
from nesyjax.scenes.rules.formulas import (
    TRUE,
    Extreme,
    Formula,
    Has,
    Less,
    Not,
    Overlaps,
    Quantified,
    Related,
    Same,
    Within,
    all_of,
    rename_variables,
    walk,
)
from nesyjax.scenes.rules.limits import ROUND_PERCENTS, limits_at
from nesyjax.scenes.rules.matching import bind_variable, holds
from nesyjax.scenes.rules.sets import Values, values_for_sets
from nesyjax.scenes.rules.worlds import Bits, Worlds, take_scenes

FIRST, SECOND = "first", "second"  # the variables in a literal, until a pattern names them
VARIABLE_COST = 1.0
_DENIAL_COST = 1.5
_MOST_VALUES = 48  # tests of attributes; where there are more, those that tell classes apart
_MOST_RELATIONS = 12  # tests of the user's relations; where there are more, the commonest
_PLACES = np.arange(1, 8) / 8  # quantiles at which to cut a measure; the limit is refined later
_NEAR_PLACES = np.array([1, 2, 4, 8, 16]) / 32
_MEASURES = ("x", "y", "width", "height", "area")  # a box's edges would mostly repeat these
_OVERLAPS = (20.0, 50.0)  # per cent, between `overlaps` and `inside`; refined later too
_MIRRORED = ("right_of", "below")  # the converse of another
# The cost of each kind of test, before the choice within it. Attributes are the commonest in rules.
_KIND_COSTS = {
    Has: 0.3,
    Same: 1.2,
    Related: 1.5,
    Extreme: 1.5,
    Less: 2.0,
    Within: 2.5,
    Overlaps: 3.5,
}


class Literals(NamedTuple):
    """Tests of one object, or of two.

    Attributes:
        of_attributes: whether each one tests nothing but attributes.
    """

    formulas: list[Formula]
    tables: Bits
    costs: Float[np.ndarray, " literals"]
    of_attributes: Bool[np.ndarray, " literals"]

    def where(self, chosen: np.ndarray) -> "Literals":
        formulas = [self.formulas[index] for index in np.arange(len(self.costs))[chosen]]
        return Literals(formulas, *(each[chosen] for each in self[1:]))


class Language(NamedTuple):
    """All the literals that a search may use on some scenes.

    Attributes:
        unary: tests of one object. The first is always true, and the next `values` test a value.
        binary: tests of two, in both orders.
        lacking: that an object has no partner of some kind, which is how rules say "for all".
        sets: the values from which sets are grown, for each attribute that has enough.
    """

    unary: Literals
    values: int
    binary: Literals
    lacking: Literals
    sets: list[Values]


def build_language(worlds: Worlds, real: np.ndarray, classes: np.ndarray) -> Language:
    """Builds the literals. `real` marks the scenes not drawn by chance, of these `classes`."""
    present = worlds.present
    pairs = present[:, None] & present * ~np.eye(worlds.slots, dtype=bool)[..., None]
    rivals = bool((classes == RIVALS).any())
    costs = _value_costs(worlds, real)
    telling = _telling_values(worlds, real, classes, costs)
    values = _tabulate(worlds, telling, present, real, rivals)
    others = _tabulate(worlds, _unary(worlds, real, telling), present, real, rivals, values)
    true = Literals([TRUE], present[None], np.zeros(1), np.ones(1, bool))
    unary = _concatenate(true, values, others)
    binary = _tabulate(worlds, _binary(worlds, real), pairs, real, rivals)
    lacking = _lacking(present, unary.where(np.arange(len(values.costs) + 1)), binary)
    sets = values_for_sets(worlds, real, costs) if rivals else []
    return Language(unary, len(values.costs), binary, lacking, sets)


def _value_costs(worlds: Worlds, real: np.ndarray) -> dict[Has, float]:
    """Prices the test of each value. Rules more often name what scenes often have."""
    objects = take_scenes(worlds.objects, real)
    return {
        Has(FIRST, name, value): _cost(Has, len(objects.vocabulary) / share)
        for (name, values), shares in zip(
            objects.vocabulary.items(), usual_shares(objects), strict=False
        )
        for value, share in zip(values, shares.tolist(), strict=True)
    }


def _telling_values(
    worlds: Worlds, real: np.ndarray, classes: np.ndarray, costs: dict[Has, float]
) -> list[tuple[Formula, float]]:
    def contrast(test: Has) -> float:
        shown = worlds.shares(np.bitwise_or.reduce(worlds.table(test) & worlds.present))[real]
        rates = np.bincount(classes, shown) / np.bincount(classes).clip(1)
        return np.ptp(rates) + rates.max() / 2

    tests = sorted(costs, key=contrast, reverse=True) if len(costs) > _MOST_VALUES else list(costs)
    return [(test, costs[test]) for test in tests[:_MOST_VALUES]]


def _unary(
    worlds: Worlds, real: np.ndarray, values: list[tuple[Formula, float]]
) -> Iterator[tuple[Formula, float]]:
    yield from ((Not(test), cost + _DENIAL_COST) for test, cost in values)
    for name in geometry.EXTREMES:
        yield Extreme(FIRST, name), _cost(Extreme, len(geometry.EXTREMES))
    relative = worlds.has_image_sizes
    cost = _cost(Less, 2 * len(_MEASURES) * len(_PLACES))
    for measure in _MEASURES:
        test = Less(FIRST, measure, 0, relative)
        usual = ROUND_PERCENTS if relative else ()
        for limit in dict.fromkeys([*usual, *limits_at(test, _PLACES, worlds, real)]):
            yield Less(FIRST, measure, limit, relative), cost
            yield Not(Less(FIRST, measure, limit, relative)), cost


def _binary(worlds: Worlds, real: np.ndarray) -> Iterator[tuple[Formula, float]]:
    vocabulary, given = worlds.objects.vocabulary, worlds.objects.relations
    for name in vocabulary:
        yield Same(FIRST, name, SECOND), _cost(Same, len(vocabulary))
        yield Not(Same(FIRST, name, SECOND)), _cost(Same, len(vocabulary)) + _DENIAL_COST / 2
    commonest = sorted(given, key=lambda name: -(given[name] > 0).any(axis=(1, 2)).sum())
    built_in = [name for name in geometry.RELATIONS if name not in (*given, *_MIRRORED)]
    for names in (commonest[:_MOST_RELATIONS], built_in):
        for name in names:
            cost = _cost(Related, len(names))
            both = Related(FIRST, name, SECOND), Related(SECOND, name, FIRST)
            yield from ((test, cost) for test in both)
            yield from ((Not(test), cost + _DENIAL_COST) for test in both)
    relative = worlds.has_image_sizes
    for limit in limits_at(Within(FIRST, 0, SECOND, relative), _NEAR_PLACES, worlds, real):
        near = Within(FIRST, limit, SECOND, relative)
        yield near, _cost(Within, len(_NEAR_PLACES))
        yield Not(near), _cost(Within, len(_NEAR_PLACES)) + _DENIAL_COST
    for limit in _OVERLAPS:
        for a, b in ((FIRST, SECOND), (SECOND, FIRST)):
            yield Overlaps(a, limit, b), _cost(Overlaps, 2 * len(_OVERLAPS))


def _lacking(present: Bits, partners: Literals, binary: Literals) -> Literals:
    """Builds the tests that no other object is in a relation and has a value or a likeness."""
    formulas: list[Formula] = []
    tables, costs, plain = [], [], []
    likenesses = binary.where(binary.of_attributes)
    described = [rename_variables(each, {FIRST: SECOND}) for each in partners.formulas]
    for link, table, cost, of_attributes in zip(*binary, strict=True):
        if isinstance(link, Not):
            continue
        for more in (*described, *likenesses.formulas):
            formulas.append(Quantified("no", (SECOND,), all_of(link, more)))
        tables.append(np.bitwise_or.reduce(table & partners.tables[:, None], axis=2))
        tables.append(np.bitwise_or.reduce(table & likenesses.tables, axis=2))
        costs += [cost + partners.costs, cost + likenesses.costs]
        plain += [of_attributes] * (len(described) + len(likenesses.costs))
    if not formulas:
        return partners.where(np.arange(0))
    total = np.concatenate(costs) + VARIABLE_COST
    return Literals(formulas, ~np.concatenate(tables) & present, total, np.array(plain))


def _tabulate(
    worlds: Worlds,
    tests: Iterable[tuple[Formula, float]],
    possible: Bits,
    real: np.ndarray,
    rivals: bool,
    earlier: Literals | None = None,
) -> Literals:
    """Tabulates the tests, but for those that are constant or equivalent to a cheaper one."""
    binding = bind_variable({}, FIRST, np.arange(worlds.slots))
    if possible.ndim == 3:
        binding = bind_variable(binding, SECOND, np.arange(worlds.slots))
    known = [possible, np.zeros_like(possible), *(earlier.tables if earlier else ())]
    seen = {table[..., real].tobytes() for table in known}
    formulas, tables, costs, plain = [], [], [], []
    for formula, cost in sorted(tests, key=lambda test: test[1]):
        table = holds(formula, worlds, binding) & possible
        # A value that every real object has still says something against chance.
        universal = isinstance(formula, Has) and np.array_equal(table[:, real], possible[:, real])
        notable = universal and not np.array_equal(table, possible)
        if (content := table[..., real].tobytes()) in seen and not notable:
            continue
        seen.add(content)
        *_, test = walk(formula)
        # Chance keeps sizes and redraws attributes, so their agreement would pass for a rule.
        of_size = getattr(test, "name", getattr(test, "measure", None)) in geometry.OF_SIZE
        # Beside rivals, chance judges only the values that objects have, as in `claims_of`.
        if of_size or isinstance(test, Overlaps) or (rivals and not isinstance(formula, Has)):
            table = np.where(real, table, possible)
        formulas.append(formula)
        tables.append(table)
        costs.append(cost)
        plain.append(isinstance(test, Has | Same))
    stacked = np.array(tables, worlds.word).reshape(-1, *possible.shape)
    return Literals(formulas, stacked, np.array(costs), np.array(plain, bool))


def _concatenate(*parts: Literals) -> Literals:
    formulas, *arrays = zip(*parts, strict=True)
    return Literals([each for own in formulas for each in own], *map(np.concatenate, arrays))


def _cost(kind: type, choices: float) -> float:
    return _KIND_COSTS[kind] + math.log(choices)
