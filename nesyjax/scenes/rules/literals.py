"""The tests that a search may put in a rule, each with its truth table and its cost.

A cost is a description length in nats: about the log of how many tests of its kind there are.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nesyjax.scenes.rules import geometry
from nesyjax.scenes.rules.formulas import (
    TRUE,
    Extreme,
    Formula,
    Has,
    Less,
    Not,
    Quantified,
    Related,
    Same,
    Within,
    all_of,
    rename_variables,
    walk,
)
from nesyjax.scenes.rules.matching import bind_variable, holds
from nesyjax.scenes.rules.worlds import Bits, Worlds

FIRST, SECOND = "first", "second"  # the variables in a literal, until a pattern names them
VARIABLE_COST = 1.0
_DENIAL_COST = 1.5
_MOST_VALUES = 48  # tests of attributes; where there are more, those that tell classes apart
_MOST_RELATIONS = 12  # tests of the user's relations; where there are more, the commonest
_PLACES = np.arange(1, 8) / 8  # quantiles at which to cut a measure; the limit is refined later
_NEAR_PLACES = np.array([1, 2, 4, 8, 16]) / 32
_DIGITS = 2  # decimal places of a limit, counted from the first digit of its measure's spread
_MIRRORED = ("right_of", "below")  # the converse of another
# The cost of each kind of test, before the choice within it. Attributes are the commonest in rules.
_KIND_COSTS = {Has: 0.3, Same: 1.2, Related: 1.5, Extreme: 1.5, Less: 2.5, Within: 2.5}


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
    """

    unary: Literals
    values: int
    binary: Literals
    lacking: Literals


def build_language(worlds: Worlds, real: np.ndarray, classes: np.ndarray) -> Language:
    """Builds the literals. `real` marks the scenes not drawn by chance, of these `classes`."""
    present = worlds.present
    pairs = present[:, None] & present * ~np.eye(worlds.slots, dtype=bool)[..., None]
    values = _tabulate(worlds, _values(worlds, real, classes), present, real)
    others = _tabulate(worlds, _unary(worlds, real), present, real, values)
    true = Literals([TRUE], present[None], np.zeros(1), np.ones(1, bool))
    unary = _concatenate(true, values, others)
    binary = _tabulate(worlds, _binary(worlds, real), pairs, real)
    lacking = _lacking(present, unary.where(np.arange(len(values.costs) + 1)), binary)
    return Language(unary, len(values.costs), binary, lacking)


def round_limit(limit: float, measures: np.ndarray) -> float:
    spread = float(np.ptp(measures))
    return round(float(limit), _DIGITS - math.floor(math.log10(spread))) if spread else limit


def measures_of(test: Less | Within, worlds: Worlds, real: np.ndarray) -> np.ndarray:
    """Returns the values in the real scenes that the test compares with its limit."""
    likely = worlds.layout.likely & real
    if isinstance(test, Less):
        return getattr(worlds.layout, test.measure)[likely]
    apart = np.triu(np.ones((worlds.slots, worlds.slots), bool), 1)[..., None]
    return worlds.layout.distances[likely[:, None] & likely & apart]


def _values(worlds: Worlds, real: np.ndarray, classes: np.ndarray) -> list[tuple[Formula, float]]:
    vocabulary = worlds.objects.vocabulary
    tests = [Has(FIRST, name, value) for name, values in vocabulary.items() for value in values]

    def contrast(test: Has) -> float:
        shown = worlds.shares(np.bitwise_or.reduce(worlds.table(test) & worlds.present))[real]
        rates = np.bincount(classes, shown) / np.bincount(classes).clip(1)
        return np.ptp(rates) + rates.max() / 2

    if len(tests) > _MOST_VALUES:
        tests = sorted(tests, key=contrast, reverse=True)[:_MOST_VALUES]
    return [(test, _cost(Has, len(vocabulary) * len(vocabulary[test.attribute]))) for test in tests]


def _unary(worlds: Worlds, real: np.ndarray) -> Iterator[tuple[Formula, float]]:
    vocabulary = worlds.objects.vocabulary
    for name, values in vocabulary.items():
        cost = _cost(Has, len(vocabulary) * len(values)) + _DENIAL_COST
        if len(values) <= _MOST_VALUES:
            yield from ((Not(Has(FIRST, name, value)), cost) for value in values)
    for name in geometry.EXTREMES:
        yield Extreme(FIRST, name), _cost(Extreme, len(geometry.EXTREMES))
    for measure in geometry.MEASURES:
        cost = _cost(Less, 2 * len(geometry.MEASURES) * len(_PLACES))
        for limit in _limits(measures_of(Less(FIRST, measure, 0), worlds, real), _PLACES):
            yield Less(FIRST, measure, limit), cost
            yield Not(Less(FIRST, measure, limit)), cost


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
    for limit in _limits(measures_of(Within(FIRST, 0, SECOND), worlds, real), _NEAR_PLACES):
        yield Within(FIRST, limit, SECOND), _cost(Within, len(_NEAR_PLACES))
        yield Not(Within(FIRST, limit, SECOND)), _cost(Within, len(_NEAR_PLACES)) + _DENIAL_COST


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
        if getattr(test, "name", getattr(test, "measure", None)) in geometry.OF_SIZE:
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


def _limits(measures: np.ndarray, places: np.ndarray) -> list[float]:
    if not len(measures):
        return []
    return sorted({round_limit(limit, measures) for limit in np.quantile(measures, places)})


def _cost(kind: type, choices: int) -> float:
    return _KIND_COSTS[kind] + math.log(choices)
