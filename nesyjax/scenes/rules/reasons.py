"""Explains why one scene, whose objects are certain, meets a rule or fails it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nesyjax.scenes.rules.formulas import (
    And,
    Formula,
    If,
    Not,
    Or,
    Quantified,
    as_text,
    conjuncts,
    negate,
)
from nesyjax.scenes.rules.matching import bind_variable, eligible, holds
from nesyjax.scenes.rules.words import in_words
from nesyjax.scenes.rules.worlds import Worlds

Slots = Mapping[str, int]  # of the variables in scope


class Reasons(NamedTuple):
    """Finds the reasons in the one scene of `worlds`, whose objects are called `names`."""

    worlds: Worlds
    names: Sequence[str]

    def meets(self, formula: Formula, slots: Slots) -> bool:
        return bool(holds(formula, self.worlds, _binding(slots)).all())

    def witnesses(self, formula: Formula, slots: Slots) -> list[tuple[str, int]]:
        """Returns the variables and slots of the objects by which a formula holds."""
        match formula:
            case And(parts) | Or(parts):
                met = [each for each in parts if self.meets(each, slots)]
                return [pair for each in met for pair in self.witnesses(each, slots)]
            case If(condition, consequence) if self.meets(condition, slots):
                return self.witnesses(And((condition, consequence)), slots)
            case Not(part) if negate(part) != formula:
                return self.witnesses(negate(part), slots)
            case Quantified(quantifier, variables, body):
                if isinstance(body, If) and quantifier == "all":
                    body = And((body.condition, body.consequence))
                found = self._tuples(variables, body, slots)[: 1 if quantifier == "some" else None]
                inner = [pair for own in found for pair in self.witnesses(body, {**slots, **own})]
                return [pair for own in found for pair in own.items()] + inner
        return []

    def failures(self, formula: Formula, slots: Slots) -> list[str]:
        """Describes the tests that fail, for a formula that does not hold."""
        match formula:
            case And(parts) | Or(parts) if parts:
                failed = [each for each in parts if not self.meets(each, slots)]
                return [reason for each in failed for reason in self.failures(each, slots)]
            case If(_, consequence):
                return self.failures(consequence, slots)
            case Not(part) if negate(part) != formula:
                return self.failures(negate(part), slots)
            case Quantified("some"):
                return self._nearest_miss(formula, slots)
            case Quantified("all", variables, body):
                first, *_ = self._tuples(variables, Not(body), slots)
                return self.failures(body, {**slots, **first})
            case Quantified("no", variables, body):
                first, *_ = self._tuples(variables, body, slots)
                found = " and ".join(f"the {self.names[slot]}" for slot in first.values())
                return [f"{as_text(formula)} fails: there is {found}"]
            case Quantified(_, variables, body):
                count = len(self._tuples(variables, body, slots))
                return [f"{as_text(formula)} fails: it has {count}"]
        called = {variable: f"the {self.names[slot]}" for variable, slot in slots.items()}
        return [f"{as_text(formula)} fails: {in_words(negate(formula), called)}"]

    def _nearest_miss(self, formula: Quantified, slots: Slots) -> list[str]:
        """Describes the tests that fail for the objects that pass the most."""
        tests = conjuncts(formula.body)
        possible, *passed = self._truths(formula.variables, [And(()), *tests], slots)
        if not possible.any():
            return [f"{as_text(formula)} fails: there are too few objects"]
        best = np.unravel_index(sum(passed, start=1 * possible).argmax(), possible.shape)
        nearest = dict(zip(formula.variables, map(int, best), strict=True))
        return self.failures(formula.body, {**slots, **nearest})

    def _tuples(
        self, variables: Sequence[str], body: Formula, slots: Slots
    ) -> list[dict[str, int]]:
        (met,) = self._truths(variables, [body], slots)
        return [dict(zip(variables, each, strict=True)) for each in np.argwhere(met).tolist()]

    def _truths(
        self, variables: Sequence[str], formulas: Sequence[Formula], slots: Slots
    ) -> list[np.ndarray]:
        """Returns each formula's truth table, with an axis for each variable."""
        binding = _binding(slots)
        for variable in variables:
            binding = bind_variable(binding, variable, np.arange(self.worlds.slots))
        possible = np.bitwise_and.reduce(
            np.broadcast_arrays(*(eligible(self.worlds, binding, each) for each in variables))
        )
        shape = [self.worlds.slots] * len(variables)
        return [(holds(f, self.worlds, binding) & possible).reshape(shape) > 0 for f in formulas]


def _binding(slots: Slots) -> Mapping[str, np.ndarray]:
    return {variable: np.full([1] * len(slots), slot) for variable, slot in slots.items()}
