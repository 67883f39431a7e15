"""Learns one rule for each class of a task: a few clauses, joined by `and` and `or`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from nesyjax.core.percepts import NamedObjects
from nesyjax.scenes.rules.clauses import Clause, Problem, best_clauses
from nesyjax.scenes.rules.evidence import Evidence, by_chance
from nesyjax.scenes.rules.formulas import (
    TRUE,
    Formula,
    Less,
    Otherwise,
    Quantified,
    Within,
    all_of,
    any_of,
    is_denial,
    negated,
    rewritten,
    walk,
)
from nesyjax.scenes.rules.literals import language_of, measures_of, rounded
from nesyjax.scenes.rules.matching import holds
from nesyjax.scenes.rules.worlds import Bits, Worlds, compacted_objects, scenes_of

_MOST_CLAUSES = 4
_JOIN_COST = 1.0  # nats, of `and` or `or`
_KNOWN_COST = 1.0  # of a rule that the class has had, and of `otherwise`
# Of the cost that `otherwise` would save. A rule of its own also serves a class against later ones.
_SAVING_CREDITED = 0.25
_PAIRED = 150  # of the best clauses, of which every pair is tried
_OWN_SCENES, _RIVAL_SCENES, _CHANCE_SCENES = 80, 120, 80  # the most that a search looks at
# A pattern may have 1, 2, 3 or 4 variables while all scenes have at most so many tuples of them.
_MOST_TUPLES = (np.inf, np.inf, 2**23, 2**20)
_PAIRS_FOR_A_BEAM = 2**16  # with more pairs of objects in all scenes, the beam narrows to match
_NARROWEST = 2
_LIMITS_TRIED = 48


class Learnt(NamedTuple):
    """A class's rule, and its description length in nats."""

    rule: Formula
    cost: float


class _Joined(NamedTuple):
    """Clauses, each joined to all before it by `and` if its flag is true, and else by `or`."""

    clauses: tuple[Clause, ...]
    conjoined: tuple[bool, ...]

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.clauses) + _JOIN_COST * (len(self.clauses) - 1)

    def holds(self, gap: int | None = None, filling: Bits | None = None) -> Bits:
        """With `filling` in place of the clause at `gap`."""
        first, *rest = (filling if i == gap else c.holds for i, c in enumerate(self.clauses))
        for bits, conjoined in zip(rest, self.conjoined[1:], strict=True):
            first = first & bits if conjoined else first | bits  # type: ignore[operator]
        return first  # type: ignore[return-value]

    def with_clause(self, place: int, clause: Clause, conjoined: bool) -> "_Joined":
        pairs = zip(self, (clause, conjoined), strict=True)
        return _Joined(*((*old[:place], new, *old[place + 1 :]) for old, new in pairs))  # type: ignore[arg-type]


class _Found(NamedTuple):
    rule: Formula
    cost: float
    score: float
    problem: Problem
    worlds: Worlds


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """See `SymbolicRulesConfig`. With `against_chance`, rules of different tasks compare."""

    parsimony: float
    beam: int
    against_chance: bool


def learn_rules(
    rng: np.random.Generator,
    objects: NamedObjects,
    y: Int[np.ndarray, " scenes"],
    known: Sequence[Sequence[Formula]],
    search: Search,
) -> list[Learnt]:
    """`y` numbers the classes from 0, and `known` has each one's rules from earlier tasks."""
    if (
        len(known) == 2 and not search.against_chance and not any(known)
    ):  # each is the other's denial
        first = _best_rule(rng, objects, y == 1, (), search)
        both = [Learnt(Otherwise(), _KNOWN_COST), Learnt(first.rule, first.cost)]
        if _denials(opposite := negated(first.rule)) < _denials(first.rule):
            return [Learnt(opposite, first.cost), both[0]]
        return both
    if len(known) == 1 and not search.against_chance:
        return [Learnt(TRUE, 0.0)]
    found = []
    for each, earlier in enumerate(known):
        found.append(_best_rule(rng, objects, y == each, earlier, search))
    learnt = [Learnt(each.rule, each.cost) for each in found]
    gains = [_gain_as_the_rest(found, index) for index in range(len(found))]
    if len(found) > 1 and max(gains) > 0:
        learnt[int(np.argmax(gains))] = Learnt(Otherwise(), _KNOWN_COST)
    return learnt


def _best_rule(
    rng: np.random.Generator,
    objects: NamedObjects,
    own: np.ndarray,
    known: Sequence[Formula],
    search: Search,
) -> _Found:
    problem, worlds = _problem(rng, objects, own, search)
    joined = _searched(problem, worlds)
    rule: Formula = joined.clauses[0].formula(problem.language)
    for clause, conjoined in list(zip(*joined, strict=True))[1:]:
        rule = (all_of if conjoined else any_of)(rule, clause.formula(problem.language))
    bits = joined.holds()
    options = [
        (TRUE, 0.0, holds(TRUE, worlds)),
        (_with_best_limits(rule, problem, worlds), joined.cost, bits),
    ]
    options += [(each, _KNOWN_COST, holds(each, worlds)) for each in known]
    scores = [float(problem.score(bits, cost)) for _, cost, bits in options]
    rule, cost, _ = options[int(np.argmax(scores))]
    return _Found(rule, cost, max(scores), problem._replace(language=None), worlds)  # type: ignore[arg-type]


def _problem(
    rng: np.random.Generator, objects: NamedObjects, own: np.ndarray, search: Search
) -> tuple[Problem, Worlds]:
    mine = rng.permutation(np.flatnonzero(own))[:_OWN_SCENES]
    rivals = rng.permutation(np.flatnonzero(~own))[:_RIVAL_SCENES]
    chance = np.resize(rng.permutation(len(own)), _CHANCE_SCENES * search.against_chance)
    kinds = np.repeat(np.arange(3), [len(mine), len(rivals), len(chance)])
    real = np.arange(len(kinds)) < len(mine) + len(rivals)
    sample = compacted_objects(scenes_of(objects, np.concatenate([mine, rivals, chance])))
    redrawn = by_chance(scenes_of(sample, real)).attributes
    mixed = zip(sample.attributes, redrawn, strict=True)
    attributes = tuple(np.where(real[:, None, None], seen, usual[0]) for seen, usual in mixed)
    worlds = Worlds(sample._replace(attributes=attributes), np.uint8, rng)
    tuples = worlds.scenes * worlds.slots ** (1 + np.arange(len(_MOST_TUPLES)))
    weights = np.eye(3, dtype=np.float32)[kinds]
    problem = Problem(
        language_of(worlds, real, kinds[real]),
        weights / worlds.count,
        Evidence(weights.sum(axis=0)),
        search.parsimony,
        beam=int(
            np.clip(
                search.beam * _PAIRS_FOR_A_BEAM // tuples[1],
                min(_NARROWEST, search.beam),
                search.beam,
            )
        ),
        variables=int((tuples <= _MOST_TUPLES).sum()),
    )
    return problem, worlds


def _searched(problem: Problem, worlds: Worlds) -> _Joined:
    """The best clause or pair of clauses, grown and mended one clause at a time."""
    always = holds(TRUE, worlds)
    ranked = [clause for _, clause in best_clauses(problem, always, ~always, -np.inf)]

    def score(rule: _Joined) -> float:
        return float(problem.score(rule.holds(), rule.cost))

    def with_best_at(rule: _Joined, place: int, conjoined: bool) -> _Joined:
        gapped = rule.with_clause(place, ranked[0]._replace(cost=0), conjoined)
        ends = gapped.holds(place, always), gapped.holds(place, ~always)
        narrow = problem._replace(beam=max(problem.beam // 2, 1))
        (_, clause), *_ = best_clauses(narrow, *ends, score(rule) + problem.parsimony * gapped.cost)
        return rule.with_clause(place, clause, conjoined)

    best = max(_Joined((ranked[0],), (True,)), _best_pair(problem, ranked[:_PAIRED]), key=score)
    for _ in range(_MOST_CLAUSES - 1):
        for place in range(len(best.clauses)) if len(best.clauses) > 1 else ():
            best = max(best, with_best_at(best, place, best.conjoined[place]), key=score)
        if (count := len(best.clauses)) == _MOST_CLAUSES:
            break
        best = max(best, *(with_best_at(best, count, each) for each in (True, False)), key=score)
        if len(best.clauses) == count:
            break
    return best


def _best_pair(problem: Problem, clauses: list[Clause]) -> _Joined:
    bits = np.array([each.holds for each in clauses])
    costs = np.array([each.cost for each in clauses])
    joined = np.stack([bits[:, None] | bits, bits[:, None] & bits])
    scores = problem.score(joined, costs[:, None] + costs)
    conjoined, first, second = np.unravel_index(scores.argmax(), scores.shape)
    return _Joined((clauses[first], clauses[second]), (True, bool(conjoined)))


def _with_best_limits(rule: Formula, problem: Problem, worlds: Worlds) -> Formula:
    """Moves each limit to the middle of the best stretch of a finer grid."""
    real = problem.kinds[:, -1] == 0

    def moved(rule: Formula, test: Less | Within, limit: float) -> Formula:
        changed = dataclasses.replace(test, limit=limit)
        return rewritten(rule, lambda node: changed if node == test else node)

    for test in [node for node in walk(rule) if isinstance(node, Less | Within)]:
        measures = measures_of(test, worlds, real)
        places = np.quantile(measures, np.linspace(0, 1, _LIMITS_TRIED))
        limits = sorted({test.limit, *(rounded(each, measures) for each in places)})
        tried = map(functools.partial(moved, rule, test), limits)
        hits = problem.hits(np.array([holds(each, worlds) for each in tried]))
        if problem.evidence.totals[
            1
        ]:  # a limit that chance alone draws tight would miss new scenes
            hits[:, -1] = hits[limits.index(test.limit), -1]
        scores = problem.evidence(hits)
        best = np.array(limits)[scores >= scores.max() - _JOIN_COST / 2]
        middle = rounded((best[0] + best[-1]) / 2, measures)
        unbroken = limits.index(best[-1]) - limits.index(best[0]) < len(best)
        rule = moved(rule, test, middle if unbroken else limits[scores.argmax()])
    return rule


def _gain_as_the_rest(found: Sequence[_Found], index: int) -> float:
    own = found[index]
    others = any_of(*(each.rule for at, each in enumerate(found) if at != index))
    waived = (1 - _SAVING_CREDITED) * own.cost
    return float(own.problem.score(~holds(others, own.worlds), waived)) - own.score


def _denials(rule: Formula) -> int:
    return sum(is_denial(node) for node in walk(rule) if isinstance(node, Quantified))
