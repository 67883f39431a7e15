"""Removes the parts of a learnt rule that do not help to tell its class from the task's others."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from nesyjax.scenes.rules.evidence import claims_of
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
_TELLING = 0.5  # of a rule's evidence, which an object reaches alone if few other scenes have it


def prune_rule(
    rule: Formula, evidence: Callable[[list[Formula]], np.ndarray], describing: bool
) -> Formula:
    """Drops one part at a time, while the rule's evidence stays about as high as it has been.

    A rule that is `describing` must also tell its class from those of other tasks. Its objects keep
    their values, such as their colours, and it keeps objects that mark the class by themselves.
    """
    (highest,) = evidence([rule])
    telling = max(_TELLING * highest, _NEEDED)

    def stays(part: Formula) -> bool:
        if not describing or isinstance(part, Has | Among):
            return describing
        return bool(evidence([claims_of(part)])[0] > telling)

    while shorter := list(_shorter(rule, stays)):
        scores = evidence(shorter)
        if scores.max() < highest - _NEEDED:
            break
        rule, highest = shorter[scores.argmax()], max(highest, scores.max())
    return rule


def _shorter(formula: Formula, stays: Callable[[Formula], bool]) -> Iterator[Formula]:
    """Yields the formula without each clause, object or test, and with each lower count."""
    match formula:
        case And(parts) | Or(parts):
            join = all_of if isinstance(formula, And) else any_of
            for at, part in enumerate(parts):
                before, after = parts[:at], parts[at + 1 :]
                if isinstance(formula, Or) or not stays(part):
                    yield join(*before, *after)
                yield from (join(*before, each, *after) for each in _shorter(part, stays))
        case Quantified(quantifier, variables, body, number):
            if quantifier in ("some", "no") and len(variables) > 1:
                for each in variables:
                    if not stays(_only(formula, (each,))):
                        yield _only(formula, tuple(v for v in variables if v != each))
            if quantifier == "at least" and number > 1:
                fewer = dataclasses.replace(formula, number=number - 1)
                yield fewer if fewer.number > 1 else Quantified("some", variables, body)
            for shorter in _shorter(body, stays):
                yield dataclasses.replace(formula, body=shorter)


def _only(formula: Quantified, kept: tuple[str, ...]) -> Formula:
    """Drops the other variables and their tests. Those that are kept take the first names."""
    dropped = set(formula.variables) - set(kept)
    tests = [
        test
        for test in conjuncts(formula.body)
        if all(dropped.isdisjoint(variables_of(node)) for node in walk(test))
    ]
    rest = Quantified(formula.quantifier, kept, all_of(*tests))
    return rename_variables(rest, dict(zip(kept, formula.variables, strict=False)))
