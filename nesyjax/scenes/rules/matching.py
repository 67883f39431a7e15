"""Evaluates rules on scenes, exactly in each possible world, by trying every tuple of objects."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from nesyjax.core.percepts import NamedObjects
from nesyjax.errors import InputError
from nesyjax.scenes.rules.formulas import (
    And,
    Formula,
    If,
    Not,
    Or,
    Otherwise,
    Quantified,
    any_of,
    depth_of,
    negate,
    variables_of,
)
from nesyjax.scenes.rules.worlds import Bits, Worlds, compact_objects, take_scenes

MAX_TUPLES = 2**28  # of one scene, which take seconds: 4 of 100 objects, or 5 of 48
_WORDS_AT_ONCE = 2**19  # in a working array, which bounds memory

# Each variable's slots, with an axis for every variable in scope, so that they broadcast.
Binding = Mapping[str, np.ndarray]


def rule_probabilities(
    rules: Sequence[Formula], objects: NamedObjects, rng: np.random.Generator | None = None
) -> Float[np.ndarray, "scenes rules"]:
    """Returns the probability of each rule, as the share of 64 worlds in which it holds."""
    counts = (objects.presence > 0).sum(axis=1)
    order = np.argsort(-counts, kind="stable")  # so that few slots are padding
    depth = max(2, *map(depth_of, rules))
    values = sum(objects.attribute_sizes)
    found = np.empty((len(order), len(rules)), np.float32)
    while len(order):
        slots = max(int(counts[order[0]]), 1)
        rows, order = np.split(order, [max(_WORDS_AT_ONCE // (slots**depth + slots * values), 1)])
        worlds = Worlds(compact_objects(take_scenes(objects, rows)), np.uint64, rng)
        if worlds.slots**depth > MAX_TUPLES:
            raise InputError(
                f"a rule with {depth} variables cannot be matched on {worlds.slots} objects; the "
                f"limit is {MAX_TUPLES:,} tuples"
            )
        found[rows] = np.stack([worlds.shares(holds(rule, worlds)) for rule in rules], axis=1)
    return found


def resolve_otherwise(rules: Sequence[Formula]) -> list[Formula]:
    """Replaces `otherwise` by the negation of the other rules of its task."""
    rest = negate(any_of(*(rule for rule in rules if rule != Otherwise())))
    return [rest if rule == Otherwise() else rule for rule in rules]


def holds(formula: Formula, worlds: Worlds, binding: Binding | None = None) -> Bits:
    """Returns the worlds in which the formula holds.

    There is an axis for each bound variable, of length 1 if it is unused, and then the scenes.
    """
    binding = binding or {}
    match formula:
        case Not(part):
            return ~holds(part, worlds, binding)
        case If(condition, consequence):
            return ~holds(condition, worlds, binding) | holds(consequence, worlds, binding)
        case And(parts) | Or(parts):
            every = isinstance(formula, And)
            start = np.full((*[1] * len(binding), worlds.scenes), every * worlds.everywhere)
            # Small arrays first, so that few operations are on large ones.
            found = sorted((holds(part, worlds, binding) for part in parts), key=np.size)
            return functools.reduce(np.bitwise_and if every else np.bitwise_or, found, start)
        case Quantified():
            return _quantifier_holds(formula, worlds, binding)
        case Otherwise():
            raise ValueError("otherwise must be resolved within its task")
    return worlds.table(formula)[tuple(binding[each] for each in variables_of(formula))]


def bind_variable(binding: Binding, variable: str, slots: np.ndarray) -> Binding:
    outer = {name: each[..., None] for name, each in binding.items()}
    return outer | {variable: slots.reshape(*[1] * len(binding), -1)}


def eligible(worlds: Worlds, binding: Binding, variable: str) -> Bits:
    """Returns the worlds in which the variable's object is present and is no other variable's."""
    own = binding[variable]
    others = (each != own for name, each in binding.items() if name != variable)
    distinct = functools.reduce(np.logical_and, others, np.ones_like(own, bool))
    return worlds.present[own] * distinct[..., None]


def _quantifier_holds(formula: Quantified, worlds: Worlds, binding: Binding) -> Bits:
    quantifier, (variable, *rest), number = formula.quantifier, formula.variables, formula.number
    body = Not(formula.body) if quantifier == "all" else formula.body
    body = Quantified("some", tuple(rest), body) if rest else body
    outer = worlds.scenes * math.prod(each.size for each in binding.values())
    step = max(_WORDS_AT_ONCE // (outer * worlds.slots ** depth_of(body)), 1)
    # At index n, whether more than n objects meet the body.
    more: list = [worlds.word(0)] * (min(number, worlds.slots) + 1)
    for start in range(0, worlds.slots, step):
        inner = bind_variable(binding, variable, np.arange(worlds.slots)[start : start + step])
        met = holds(body, worlds, inner) & eligible(worlds, inner, variable)
        for each in np.moveaxis(met, -2, 0) if number else [np.bitwise_or.reduce(met, axis=-2)]:
            fewer = [worlds.everywhere, *more]
            more = [now | (below & each) for now, below in zip(more, fewer, strict=False)]
    beyond = more[-1]
    enough = more[min(number - 1, worlds.slots)] if number else beyond | worlds.everywhere
    truths = {"some": beyond, "at least": enough, "exactly": enough & ~beyond}
    return truths.get(quantifier, ~beyond)
