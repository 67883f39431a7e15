"""Beam search for clauses. A clause says that a pattern occurs in a scene, or that it does not."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nesyjax.scenes.rules.evidence import CHANCE, OWN, RIVALS, Evidence
from nesyjax.scenes.rules.formulas import Formula, negate
from nesyjax.scenes.rules.literals import Language
from nesyjax.scenes.rules.patterns import (
    Pattern,
    as_formula,
    cost_of,
    generalisations,
    looseness_of,
    refinements,
)
from nesyjax.scenes.rules.worlds import Bits

_DEPTH = 6  # refinements, each of one or two tests
_POLISHES = 3  # rounds of dropping or swapping one test of the best pattern
_DENIAL_COST = 0.1  # breaks a tie between two clauses in favour of the one with no negation
_CHEAPEST_TEST = 1.5  # nats; a pattern that cannot gain this much is not refined
_CHILDREN = 3  # kept of one pattern in one ranking, unless the beam has room, for diversity
_ALIKE = 3  # patterns in one ranking that occur in just the same scenes


class Clause(NamedTuple):
    pattern: Pattern
    denied: bool
    holds: Bits
    cost: float

    def formula(self, language: Language) -> Formula:
        said = as_formula(self.pattern, language)
        return negate(said) if self.denied else said


class Problem(NamedTuple):
    """The search problem of one class.

    Attributes:
        kinds: each scene's weight as one of the class, of its rivals or of chance; per world.
        parsimony: multiplies every cost.
        beam: the patterns that each of four rankings keeps.
        variables: the most in a pattern.
    """

    language: Language
    kinds: Float[np.ndarray, "scenes 3"]
    evidence: Evidence
    parsimony: float
    beam: int
    variables: int

    def hits(self, bits: Bits) -> Float[np.ndarray, "*rules 3"]:
        return np.bitwise_count(bits).astype(np.float32) @ self.kinds

    def score(self, bits: Bits, cost: np.ndarray | float) -> np.ndarray:
        return self.evidence(self.hits(bits)) - self.parsimony * cost


class _Candidate(NamedTuple):
    """A clause with its score, and with `promise`, the most that refining it could score."""

    score: float
    promise: float
    clause: Clause


def best_clauses(
    problem: Problem, if_true: Bits, if_false: Bits, to_beat: float
) -> list[tuple[float, Clause]]:
    """Ranks clauses for a gap in a rule, by that rule's evidence less the clause's cost.

    Args:
        if_true, if_false: where the rule holds if the clause does, and if it does not.
        to_beat: patterns that cannot reach this score are not refined.
    """
    found: dict[tuple[bytes, float], _Candidate] = {}
    refined: set[Pattern] = set()

    def refine(patterns: Iterable[Pattern]) -> list[_Candidate]:
        fresh = [each for each in dict.fromkeys(patterns) if each not in refined]
        refined.update(fresh)
        quota = max(_CHILDREN, 2 * problem.beam // max(len(fresh), 1))
        children = [c for p in fresh for c in _children(problem, p, if_true, if_false, quota)]
        for each in children:
            key = each.clause.holds.tobytes(), looseness_of(each.clause.pattern, problem.language)
            known = found.setdefault(key, each)
            found[key] = each if each.score > known.score else known
        return children

    def best() -> _Candidate:
        return max(found.values(), key=lambda each: each.score)

    beam = [Pattern()]
    for _ in range(_DEPTH):
        children = refine(beam)
        bar = max(best().score, to_beat) + problem.parsimony * _CHEAPEST_TEST
        hopeful = [
            c for c in children if c.promise > bar and c.clause.pattern.uncounted not in refined
        ]
        beam = list(_select_beam(hopeful, problem.beam))
    for _ in range(_POLISHES):
        refine(generalisations(best().clause.pattern))
    # Loose variables are steps toward longer patterns, so they are charged only now.
    final = (_add_cost(problem, each, loose) for (_, loose), each in found.items())
    ranked = sorted(final, key=lambda each: -each.score)
    return [(each.score, each.clause) for each in ranked]


def _children(
    problem: Problem, parent: Pattern, if_true: Bits, if_false: Bits, quota: int
) -> Iterator[_Candidate]:
    """Yields the best refinements of a pattern, in each ranking."""
    open_scenes = ((if_true & ~if_false) > 0)[:, None]
    sides = problem.kinds[:, [OWN, RIVALS]] * open_scenes
    blocks = list(refinements(parent, problem.language, problem.variables, sides))
    starts = np.cumsum([0, *(len(block.costs) for block in blocks)])
    occurs, costs, plain = (np.concatenate([block[at] for block in blocks]) for at in range(3))
    denying = np.repeat([bool(parent.lacking) or each.denying for each in blocks], np.diff(starts))
    own_cost, own_plain = cost_of(parent, problem.language)
    costs += own_cost
    least, most = problem.hits(if_false), problem.hits(if_true)
    swayed = problem.hits(occurs & (if_true & ~if_false))
    for denied in (False, True):
        hits = most - swayed if denied else least + swayed
        # Refining makes a pattern rarer. At best that sheds every rival, or regains every scene.
        hoped = np.where((np.arange(3) == OWN) != denied, hits, most if denied else least)
        # A layout that never occurs is more often a law of the world than a mark of the class.
        # Beside rivals, so is anything that never occurs, as in `claims_of`.
        lawlike = (~(plain & own_plain) | bool(problem.evidence.totals[RIVALS])) & (
            denying | denied
        )
        hits[lawlike, CHANCE] = hoped[lawlike, CHANCE] = most[CHANCE]
        priced = costs + _DENIAL_COST * denied
        scores, promises = problem.evidence(np.stack([hits, hoped])) - problem.parsimony * priced
        rankings = (np.argsort(-each, kind="stable") for each in (scores, scores + promises))
        for index in np.unique([order[: quota + 1] for order in rankings]).tolist():
            block = np.searchsorted(starts, index, side="right") - 1
            pattern = blocks[block].pattern(index - int(starts[block]))
            holds = ~occurs[index] if denied else occurs[index].copy()
            if lawlike[index]:
                holds[problem.kinds[:, CHANCE] > 0] = np.iinfo(holds.dtype).max
            clause = Clause(pattern, denied, holds, float(priced[index]))
            yield _Candidate(float(scores[index]), float(promises[index]), clause)


def _add_cost(problem: Problem, candidate: _Candidate, cost: float) -> _Candidate:
    score, promise, clause = candidate
    priced = clause._replace(cost=clause.cost + cost)
    return _Candidate(score - problem.parsimony * cost, promise, priced)


def _select_beam(candidates: list[_Candidate], width: int) -> Iterator[Pattern]:
    """Yields the next beam: for presence and for absence, the best by score and by promise."""
    for denied in (False, True):
        own = [each for each in candidates if each.clause.denied == denied]
        taken = set()
        for hope in (0, 1):
            alike: dict[bytes, int] = {}
            for each in sorted(own, key=lambda c, hope=hope: -c.score - hope * c.promise):  # type: ignore[misc]
                pattern, holds = each.clause.pattern.uncounted, each.clause.holds.tobytes()
                # The same tests in the same scenes are one pattern, with its variables swapped.
                sets = sorted(own[1:] for own in pattern.sets)
                tests = sorted(test for _, test in pattern.unary), pattern.lacking, sets
                likeness = repr((tests, len(pattern.binary), each.clause.cost)), holds
                if likeness not in taken and alike.get(holds, 0) < _ALIKE:
                    taken.add(likeness)
                    alike[holds] = alike.get(holds, 0) + 1
                    yield pattern
                    if sum(alike.values()) == width:
                        break
