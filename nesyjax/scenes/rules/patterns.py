"""Patterns, which are conjunctions of tests of a few objects, and each one's refinements."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nesyjax.scenes.rules.formulas import Formula, Quantified, all_of, rename_variables
from nesyjax.scenes.rules.literals import FIRST, SECOND, VARIABLE_COST, Language, Literals
from nesyjax.scenes.rules.worlds import Bits

_NAMES = "abcde"
_COUNT_COST = 1.0  # beside the log of the number
_MOST_COUNTED = 12  # objects, unless a pattern has no tests


class Pattern(NamedTuple):
    """A conjunction of literals, each as its variables and then its index in the `Language`.

    Attributes:
        least, exact: one variable may be counted: at least so many objects, or exactly so many.
    """

    variables: int = 1
    unary: tuple[tuple[int, int], ...] = ()
    binary: tuple[tuple[int, int, int], ...] = ()
    lacking: tuple[int, ...] = ()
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
    tests = [
        rename_variables(language.unary.formulas[n], {FIRST: names[v]}) for v, n in pattern.unary
    ]
    for first, second, literal in pattern.binary:
        pair = {FIRST: names[first], SECOND: names[second]}
        tests.append(rename_variables(language.binary.formulas[literal], pair))
    tests += [
        rename_variables(language.lacking.formulas[n], {FIRST: "a", SECOND: "b"})
        for n in pattern.lacking
    ]
    if pattern == pattern.uncounted:
        return Quantified("some", tuple(names), all_of(*tests))
    return Quantified(
        "exactly" if pattern.exact else "at least", ("a",), all_of(*tests), pattern.least
    )


def cost_of(pattern: Pattern, language: Language) -> tuple[float, bool]:
    """Returns the description length without any count, and whether it tests only attributes."""
    used = [
        *((language.unary, literal) for _, literal in pattern.unary),
        *((language.binary, literal) for *_, literal in pattern.binary),
        *((language.lacking, literal) for literal in pattern.lacking),
    ]
    cost = VARIABLE_COST * pattern.variables + sum(kind.costs[index] for kind, index in used)
    return cost, all(kind.of_attributes[index] for kind, index in used)


def generalisations(pattern: Pattern) -> Iterator[Pattern]:
    """Yields the pattern without each test in turn, and without variables that are left unused."""
    for field in ("unary", "binary", "lacking"):
        tests = getattr(pattern, field)
        for index in range(len(tests)):
            less = pattern.uncounted._replace(**{field: tests[:index] + tests[index + 1 :]})
            used = sorted({v for *own, _ in less.unary + less.binary for v in own}) or [0]
            yield less._replace(
                variables=len(used),
                unary=tuple((used.index(v), n) for v, n in less.unary),
                binary=tuple((used.index(i), used.index(j), n) for i, j, n in less.binary),
            )


def refinements(pattern: Pattern, language: Language, most_variables: int) -> Iterator[Refinements]:
    """Yields the patterns with one or two more tests, and the pattern itself."""
    unary, values, binary, lacking = language
    count = pattern.variables
    singles, pairs = _projections(pattern, language, count)
    for variable, fits in enumerate(singles):
        yield _by_unary(unary, fits, functools.partial(pattern.with_unary, variable))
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
