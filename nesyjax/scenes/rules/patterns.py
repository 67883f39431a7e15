"""Patterns, which are conjunctions of tests of a few objects, and each one's refinements."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nesyjax.scenes.rules.formulas import (
    Among,
    Formula,
    Has,
    Quantified,
    Same,
    all_of,
    rename_variables,
)
from nesyjax.scenes.rules.literals import FIRST, SECOND, VARIABLE_COST, Language, Literals
from nesyjax.scenes.rules.sets import Members, grow_sets
from nesyjax.scenes.rules.worlds import Bits

_NAMES = "abcde"
_COUNT_COST = 1.0  # beside the log of the number
_LOOSE_COST = 4.5  # of an object that is neither named nor related, which people seldom speak of
_MOST_COUNTED = 12  # objects, unless a pattern has no tests


class Pattern(NamedTuple):
    """A conjunction of literals, each as its variables and then its index in the `Language`.

    Attributes:
        sets: each is a variable, an index into the language's `sets`, and the members among those.
        least, exact: one variable may be counted: at least so many objects, or exactly so many.
    """

    variables: int = 1
    unary: tuple[tuple[int, int], ...] = ()
    binary: tuple[tuple[int, int, int], ...] = ()
    lacking: tuple[int, ...] = ()
    sets: tuple[tuple[int, int, Members], ...] = ()
    least: int = 1
    exact: bool = False

    @property
    def uncounted(self) -> "Pattern":
        return self._replace(least=1, exact=False)

    def with_unary(self, variable: int, *literals: int) -> "Pattern":
        tests = {*self.unary, *((variable, each) for each in literals if each)}
        variables = max(self.variables, variable + 1)
        return self._replace(variables=variables, unary=tuple(sorted(tests)))

    def with_binary(self, first: int, second: int, literal: int) -> "Pattern":
        tests = tuple(sorted({*self.binary, (first, second, literal)}))
        return self._replace(variables=max(self.variables, second + 1), binary=tests)


class Refinements(NamedTuple):
    """Patterns with one or two more tests: where each occurs, and what those tests cost.

    With `denying`, they also say that something is not there.
    """

    occurs: Bits
    costs: Float[np.ndarray, " patterns"]
    of_attributes: Bool[np.ndarray, " patterns"]
    pattern: Callable[[int], Pattern]
    denying: bool = False


def as_formula(pattern: Pattern, language: Language) -> Formula:
    names = _NAMES[: pattern.variables]
    tests: list[Formula] = []
    for variable, name in enumerate(names):
        for _, index, members in (each for each in pattern.sets if each[0] == variable):
            attribute, values, *_ = language.sets[index]
            tests.append(Among(name, attribute, tuple(sorted(values[n] for n in members))))
        own = (language.unary.formulas[n] for v, n in pattern.unary if v == variable)
        tests += [rename_variables(each, {FIRST: name}) for each in own]
    for first, second, literal in pattern.binary:
        pair = {FIRST: names[first], SECOND: names[second]}
        tests.append(rename_variables(language.binary.formulas[literal], pair))
    tests += [
        rename_variables(language.lacking.formulas[n], {FIRST: "a", SECOND: "b"})
        for n in pattern.lacking
    ]
    tests = _spell_out(tests)
    if pattern == pattern.uncounted:
        return Quantified("some", tuple(names), all_of(*tests))
    return Quantified(
        "exactly" if pattern.exact else "at least", ("a",), all_of(*tests), pattern.least
    )


def _spell_out(tests: list[Formula]) -> list[Formula]:
    """Names the value that an object shares with another, where the other's is named."""
    named = {(each.variable, each.attribute): each for each in tests if isinstance(each, Has)}

    def plain(test: Formula) -> Formula:
        if isinstance(test, Same):
            for a, b in ((test.variable, test.other), (test.other, test.variable)):
                if known := named.get((b, test.attribute)):
                    return Has(a, test.attribute, known.value)
        return test

    found = list(dict.fromkeys(map(plain, tests)))
    values = [each for each in found if isinstance(each, Has | Among)]
    return [*sorted(values, key=lambda each: each.variable), *(t for t in found if t not in values)]


def cost_of(pattern: Pattern, language: Language) -> tuple[float, bool]:
    """Returns the description length without any count, and whether it tests only attributes."""
    used = [
        *((language.unary, literal) for _, literal in pattern.unary),
        *((language.binary, literal) for *_, literal in pattern.binary),
        *((language.lacking, literal) for literal in pattern.lacking),
    ]
    cost = VARIABLE_COST * pattern.variables + sum(kind.costs[index] for kind, index in used)
    cost += sum(language.sets[index].cost_of(members) for _, index, members in pattern.sets)
    return cost, all(kind.of_attributes[index] for kind, index in used)


def looseness_of(pattern: Pattern, language: Language) -> float:
    """Returns the further cost of variables that only stand for "some other object".

    It is apart from `cost_of`, since a refinement that names or relates the object takes it back.
    """
    tied = {v for *pair, _ in pattern.binary for v in pair} | {v for v, *_ in pattern.sets}
    tied |= {v for v, literal in pattern.unary if language.unary.of_attributes[literal]}
    return _LOOSE_COST * (pattern.variables - len(tied)) if pattern.variables > 1 else 0.0


def generalisations(pattern: Pattern) -> Iterator[Pattern]:
    """Yields the pattern without each test in turn, and without variables that are left unused."""
    for field in ("unary", "binary", "lacking", "sets"):
        tests = getattr(pattern, field)
        for index in range(len(tests)):
            less = pattern.uncounted._replace(**{field: tests[:index] + tests[index + 1 :]})
            named = {v for *own, _ in less.unary + less.binary for v in own}
            used = sorted(named | {v for v, *_ in less.sets}) or [0]
            yield less._replace(
                variables=len(used),
                unary=tuple((used.index(v), n) for v, n in less.unary),
                binary=tuple((used.index(i), used.index(j), n) for i, j, n in less.binary),
                sets=tuple((used.index(v), n, members) for v, n, members in less.sets),
            )


def refinements(
    pattern: Pattern, language: Language, most_variables: int, sides: Float[np.ndarray, "scenes 2"]
) -> Iterator[Refinements]:
    """Yields the patterns with one or two more tests, and the pattern itself.

    `sides` weighs the scenes of the class and of its rivals, which sets are grown to tell apart.
    """
    unary, values, binary, lacking, _ = language
    count = pattern.variables
    singles, pairs = _projections(pattern, language, count)
    for variable, fits in enumerate(singles):
        yield _by_unary(unary, fits, functools.partial(pattern.with_unary, variable))
        yield from _with_sets(pattern, language, variable, fits, sides)
    for (first, second), fits in pairs.items():
        occurs = _any(binary.tables & fits, (1, 2))
        build = functools.partial(pattern.with_binary, first, second)
        yield Refinements(occurs, binary.costs, binary.of_attributes, build)
    if count == 1:
        yield from _with_counts(pattern, unary, singles[0])
        yield _by_unary(
            lacking, singles[0], lambda n: pattern._replace(lacking=tuple({*pattern.lacking, n}))
        )._replace(denying=True)
    if count < most_variables and not pattern.lacking:
        yield from _with_new_variable(pattern, language, unary.where(np.arange(values + 1)))


def _by_unary(literals: Literals, fits: Bits, build: Callable[[int], Pattern]) -> Refinements:
    occurs = _any(literals.tables & fits, 1)
    return Refinements(occurs, literals.costs, literals.of_attributes, build)


def _with_sets(
    pattern: Pattern, language: Language, variable: int, fits: Bits, sides: np.ndarray
) -> Iterator[Refinements]:
    """Gives the variable a set of values, for each attribute that it has no value of yet."""
    tests = [language.unary.formulas[n] for v, n in pattern.unary if v == variable]
    taken = {each.attribute for each in tests if isinstance(each, Has)}
    taken |= {language.sets[index].attribute for v, index, _ in pattern.sets if v == variable}
    for index, values in enumerate(language.sets):
        if values.attribute in taken:
            continue
        occurs = _any(values.tables & fits, 1)
        if grown := grow_sets(occurs, sides):
            added = (tuple(sorted([*pattern.sets, (variable, index, each)])) for each in grown)
            yield Refinements(
                np.array([_any(occurs[list(each)], 0) for each in grown]),
                np.array(list(map(values.cost_of, grown))),
                np.ones(len(grown), bool),
                [pattern._replace(sets=each) for each in added].__getitem__,
            )


def _with_counts(pattern: Pattern, unary: Literals, fits: Bits) -> Iterator[Refinements]:
    levels = len(fits) if pattern == Pattern() else min(len(fits), _MOST_COUNTED)
    more = np.zeros((levels + 2, len(unary.costs), fits.shape[-1]), fits.dtype)
    more[0] = ~more[0]
    for count, each in enumerate((unary.tables & fits).swapaxes(0, 1), 1):
        reached = min(count, levels + 1)
        more[1 : reached + 1] |= more[:reached] & each
    for least, exact in itertools.product(range(1, levels + 1), (False, True)):
        live = np.flatnonzero(more[least].any(axis=1))
        if len(live) and (exact or least > 1):
            occurs = more[least, live] & ~more[least + 1, live] if exact else more[least, live]
            counted = pattern._replace(least=least, exact=exact)
            cost = _COUNT_COST * (1 + exact) + math.log(least)
            yield Refinements(
                occurs,
                unary.costs[live] + cost,
                unary.of_attributes[live],
                lambda n, counted=counted, live=live: counted.with_unary(0, int(live[n])),  # type: ignore[misc]
                denying=exact,
            )


def _with_new_variable(
    pattern: Pattern, language: Language, values: Literals
) -> Iterator[Refinements]:
    """Adds a variable with one test or with two, since one alone seldom rules out a scene."""
    new = pattern.variables
    singles, pairs = _projections(pattern, language, new + 1, only_last=True)
    width = len(values.costs)

    def with_values(kind: Literals, fits: Bits, build: Callable[[int], Pattern]) -> Refinements:
        occurs = _any(fits[:, None] & values.tables, 2).reshape(-1, fits.shape[-1])
        return Refinements(
            occurs,
            (kind.costs[:, None] + values.costs).ravel() + VARIABLE_COST,
            kind.of_attributes.repeat(width),
            lambda n: build(n // width).with_unary(new, n % width),
        )

    described = functools.partial(pattern.with_unary, new)
    alone = _by_unary(language.unary, singles[-1], described)
    yield alone._replace(costs=alone.costs + VARIABLE_COST)
    yield with_values(values, values.tables & singles[-1], described)
    for (first, _), fits in pairs.items():
        linked = _any(language.binary.tables & fits, 1)
        yield with_values(
            language.binary, linked, functools.partial(pattern.with_binary, first, new)
        )


def _projections(
    pattern: Pattern, language: Language, count: int, only_last: bool = False
) -> tuple[list[Bits], dict[tuple[int, int], Bits]]:
    """Returns the objects that can complete the pattern, for each variable and each pair."""
    present = language.unary.tables[0]
    singles = [present] * count
    for variable, literal in pattern.unary:
        singles[variable] = singles[variable] & language.unary.tables[literal]
    for variable, index, members in pattern.sets:
        singles[variable] = singles[variable] & language.sets[index].table_of(members)
    for literal in pattern.lacking:
        singles[0] = singles[0] & language.lacking.tables[literal]
    if count == 1:
        return singles, {}
    distinct = ~np.eye(len(present), dtype=bool)[..., None]
    couples = list(itertools.combinations(range(count), 2))
    pairs = {(i, j): (singles[i][:, None] & singles[j]) * distinct for i, j in couples}
    for first, second, literal in pattern.binary:
        pairs[first, second] &= language.binary.tables[literal]
    others = {pair: tuple(set(range(count)) - set(pair)) for pair in couples}
    tuples = functools.reduce(
        np.bitwise_and, (np.expand_dims(pairs[p], others[p]) for p in couples)
    )
    pairs = {p: _any(tuples, others[p]) for p in couples if not only_last or count - 1 in p}
    last = _any(pairs[0, count - 1], 0)
    return [*(_any(pairs[each, count - 1], 1) for each in range(count - 1)), last], pairs


def _any(bits: Bits, axis: int | tuple[int, ...]) -> Bits:
    return np.bitwise_or.reduce(bits, axis=axis)
