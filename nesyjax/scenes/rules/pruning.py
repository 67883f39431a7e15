"""Removes the parts of a learnt rule that do not help to tell its class from the task's others."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from nesyjax.scenes.rules.formulas import (
    Among,
    And,
    Formula,
    Has,
    Or,
    Quantified,
    all_of,
    any_of,
    conjuncts,
    rename_variables,
    variables_of,
    walk,
)

_NEEDED = 1.0  # nats that a part must add; one scene that it puts right adds two to four


def prune_rule(
    rule: Formula, evidence: Callable[[list[Formula]], np.ndarray], keep_values: bool
) -> Formula:
    """Drops one part at a time, while the rule's evidence stays about as high as it has been.

    With `keep_values`, an object that stays in the rule keeps its description, such as its colour.
    """
    (highest,) = evidence([rule])
    while shorter := list(_shorter(rule, keep_values)):
        scores = evidence(shorter)
        if scores.max() < highest - _NEEDED:
            break
        rule, highest = shorter[scores.argmax()], max(highest, scores.max())
    return rule


def _shorter(formula: Formula, keep_values: bool) -> Iterator[Formula]:
    """Yields the formula without each clause, object or test, and with each lower count."""
    match formula:
        case And(parts) | Or(parts):
            join = all_of if isinstance(formula, And) else any_of
            for at, part in enumerate(parts):
                before, after = parts[:at], parts[at + 1 :]
                if not (keep_values and isinstance(part, Has | Among)):
                    yield join(*before, *after)
                yield from (join(*before, each, *after) for each in _shorter(part, keep_values))
        case Quantified(quantifier, variables, body, number):
            if quantifier in ("some", "no") and len(variables) > 1:
                yield from (_without(formula, each) for each in variables)
            if quantifier == "at least" and number > 1:
                fewer = dataclasses.replace(formula, number=number - 1)
                yield fewer if fewer.number > 1 else Quantified("some", variables, body)
            for each in _shorter(body, keep_values):
                yield dataclasses.replace(formula, body=each)


def _without(formula: Quantified, variable: str) -> Formula:
    """Drops a variable and its tests. The others take the first names."""
    tests = [
        test
        for test in conjuncts(formula.body)
        if all(variable not in variables_of(node) for node in walk(test))
    ]
    others = tuple(each for each in formula.variables if each != variable)
    rest = Quantified(formula.quantifier, others, all_of(*tests))
    return rename_variables(rest, dict(zip(others, formula.variables, strict=False)))
