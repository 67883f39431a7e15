"""Learns one rule for each class of a task: a few clauses, joined by `and` and `or`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from nesyjax.core.percepts import NamedObjects
from nesyjax.scenes.rules.clauses import Clause, Problem, best_clauses
from nesyjax.scenes.rules.evidence import CHANCE, RIVALS, Evidence, randomise_attributes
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
    negate,
    rewrite,
    walk,
)
from nesyjax.scenes.rules.literals import build_language, measures_of, round_limit
from nesyjax.scenes.rules.matching import holds
from nesyjax.scenes.rules.worlds import Bits, Worlds, compact_objects, take_scenes

_MOST_CLAUSES = 4  # in a rule, which keeps it readable
_JOIN_COST = 1.0  # the description length of `and` or `or`, in nats
_KNOWN_COST = 1.0  # that of `otherwise`, and of a rule that the class has had before
# `otherwise` gets this share of the length that it saves, as a real rule also serves later tasks.
_SAVING_CREDITED = 0.25
_PAIRED = 150  # every pair of this many best clauses is tried
_OWN_SCENES, _RIVAL_SCENES, _CHANCE_SCENES = 80, 120, 80  # the most that a search looks at
# A pattern may have 1, 2, 3 or 4 variables while all scenes have at most so many tuples of them.
_MOST_TUPLES = (np.inf, np.inf, 2**23, 2**20)
_PAIRS_FOR_A_BEAM = 2**16  # with more pairs of objects in all scenes, the beam narrows to match
_NARROWEST = 2  # a beam of one would be a greedy search
_LIMITS_TRIED = 48  # quantiles of a measure, when a limit is refined


class _Chain(NamedTuple):
    """Clauses, each joined to all before it by `and` if its flag is true, and else by `or`."""

    clauses: tuple[Clause, ...]
    conjoined: tuple[bool, ...]

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.clauses) + _JOIN_COST * (len(self.clauses) - 1)

    def holds(self, gap: int | None = None, filling: Bits | None = None) -> Bits:
        """Returns where the rule holds, with `filling` in place of the clause at `gap`."""
        first, *rest = (filling if i == gap else c.holds for i, c in enumerate(self.clauses))
        for bits, conjoined in zip(rest, self.conjoined[1:], strict=True):
            first = first & bits if conjoined else first | bits  # type: ignore[operator]
        return first  # type: ignore[return-value]

    def with_clause(self, place: int, clause: Clause, conjoined: bool) -> "_Chain":
        pairs = zip(self, (clause, conjoined), strict=True)
        return _Chain(*((*old[:place], new, *old[place + 1 :]) for old, new in pairs))  # type: ignore[arg-type]


class _ClassResult(NamedTuple):
    rule: Formula
    cost: float
    score: float
    problem: Problem
    worlds: Worlds


class Search(NamedTuple):
    """The settings of `SymbolicRulesConfig`, and whether rules must also beat chance."""

    parsimony: float
    beam: int
    against_chance: bool


def learn_rules(
    rng: np.random.Generator,
    objects: NamedObjects,
    y: Int[np.ndarray, " scenes"],
    known: Sequence[Sequence[Formula]],
    search: Search,
) -> list[tuple[Formula, float]]:
    """Returns each class's rule, with its description length in nats.

    `y` numbers the classes from 0, and `known` has each class's rules from earlier tasks.
    """
    otherwise = Otherwise(), _KNOWN_COST
    if len(known) == 1 and not search.against_chance:
        return [(TRUE, 0.0)]
    if len(known) == 2 and not search.against_chance and not any(known):
        # Each class is the negation of the other, so one search serves both.
        rule, cost, *_ = _best_rule(rng, objects, y == 1, (), search)
        if _count_negations(opposite := negate(rule)) < _count_negations(rule):
            return [(opposite, cost), otherwise]
        return [otherwise, (rule, cost)]
    found = [_best_rule(rng, objects, y == each, own, search) for each, own in enumerate(known)]
    learnt = [(each.rule, each.cost) for each in found]
    gains = [_gain_of_otherwise(found, index) for index in range(len(found))]
    if len(found) > 1 and max(gains) > 0:
        learnt[int(np.argmax(gains))] = otherwise
    return learnt


def _best_rule(
    rng: np.random.Generator,
    objects: NamedObjects,
    own: np.ndarray,
    known: Sequence[Formula],
    search: Search,
) -> _ClassResult:
    problem, worlds = _sample_problem(rng, objects, own, search)
    joined = _search_chain(problem, worlds)
    rule: Formula = joined.clauses[0].formula(problem.language)
    for clause, conjoined in list(zip(*joined, strict=True))[1:]:
        rule = (all_of if conjoined else any_of)(rule, clause.formula(problem.language))
    bits = joined.holds()
    options = [
        (TRUE, 0.0, holds(TRUE, worlds)),
        (_refine_limits(rule, problem, worlds), joined.cost, bits),
    ]
    options += [(each, _KNOWN_COST, holds(each, worlds)) for each in known]
    scores = [float(problem.score(bits, cost)) for _, cost, bits in options]
    rule, cost, _ = options[int(np.argmax(scores))]
    return _ClassResult(rule, cost, max(scores), problem._replace(language=None), worlds)  # type: ignore[arg-type]


def _sample_problem(
    rng: np.random.Generator, objects: NamedObjects, own: np.ndarray, search: Search
) -> tuple[Problem, Worlds]:
    mine = rng.permutation(np.flatnonzero(own))[:_OWN_SCENES]
    rivals = rng.permutation(np.flatnonzero(~own))[:_RIVAL_SCENES]
    chance = np.resize(rng.permutation(len(own)), _CHANCE_SCENES * search.against_chance)
    kinds = np.repeat(np.arange(3), [len(mine), len(rivals), len(chance)])
    real = np.arange(len(kinds)) < len(mine) + len(rivals)
    sample = compact_objects(take_scenes(objects, np.concatenate([mine, rivals, chance])))
    redrawn = randomise_attributes(take_scenes(sample, real)).attributes
    mixed = zip(sample.attributes, redrawn, strict=True)
    attributes = tuple(np.where(real[:, None, None], seen, usual[0]) for seen, usual in mixed)
    worlds = Worlds(sample._replace(attributes=attributes), np.uint8, rng)
    tuples = worlds.scenes * worlds.slots ** (1 + np.arange(len(_MOST_TUPLES)))
    weights = np.eye(3, dtype=np.float32)[kinds]
    affordable = max(search.beam * _PAIRS_FOR_A_BEAM // tuples[1], _NARROWEST)
    problem = Problem(
        build_language(worlds, real, kinds[real]),
        weights / worlds.count,
        Evidence(weights.sum(axis=0)),
        search.parsimony,
        beam=int(min(affordable, search.beam)),
        variables=int((tuples <= _MOST_TUPLES).sum()),
    )
    return problem, worlds


def _search_chain(problem: Problem, worlds: Worlds) -> _Chain:
    """Starts from the best clause or pair of clauses, and adds or replaces one at a time."""
    always = holds(TRUE, worlds)
    ranked = [clause for _, clause in best_clauses(problem, always, ~always, -np.inf)]

    def score(rule: _Chain) -> float:
        return float(problem.score(rule.holds(), rule.cost))

    def search_at(rule: _Chain, place: int, conjoined: bool) -> _Chain:
        gapped = rule.with_clause(place, ranked[0]._replace(cost=0), conjoined)
        ends = gapped.holds(place, always), gapped.holds(place, ~always)
        narrow = problem._replace(beam=max(problem.beam // 2, 1))
        (_, clause), *_ = best_clauses(narrow, *ends, score(rule) + problem.parsimony * gapped.cost)
        return rule.with_clause(place, clause, conjoined)

    best = max(_Chain((ranked[0],), (True,)), _best_pair(problem, ranked[:_PAIRED]), key=score)
    for _ in range(_MOST_CLAUSES - 1):
        for place in range(len(best.clauses)) if len(best.clauses) > 1 else ():
            best = max(best, search_at(best, place, best.conjoined[place]), key=score)
        if (count := len(best.clauses)) == _MOST_CLAUSES:
            break
        best = max(best, *(search_at(best, count, each) for each in (True, False)), key=score)
        if len(best.clauses) == count:
            break
    return best


def _best_pair(problem: Problem, clauses: list[Clause]) -> _Chain:
    bits = np.array([each.holds for each in clauses])
    costs = np.array([each.cost for each in clauses])
    joined = np.stack([bits[:, None] | bits, bits[:, None] & bits])
    scores = problem.score(joined, costs[:, None] + costs)
    conjoined, first, second = np.unravel_index(scores.argmax(), scores.shape)
    return _Chain((clauses[first], clauses[second]), (True, bool(conjoined)))


def _refine_limits(rule: Formula, problem: Problem, worlds: Worlds) -> Formula:
    """Moves each limit to the middle of the best stretch of a finer grid."""
    real = problem.kinds[:, CHANCE] == 0

    def move_limit(rule: Formula, test: Less | Within, limit: float) -> Formula:
        changed = dataclasses.replace(test, limit=limit)
        return rewrite(rule, lambda node: changed if node == test else node)

    for test in [node for node in walk(rule) if isinstance(node, Less | Within)]:
        measures = measures_of(test, worlds, real)
        places = np.quantile(measures, np.linspace(0, 1, _LIMITS_TRIED))
        limits = sorted({test.limit, *(round_limit(each, measures) for each in places)})
        tried = map(functools.partial(move_limit, rule, test), limits)
        hits = problem.hits(np.array([holds(each, worlds) for each in tried]))
        # A limit that chance alone draws tight would miss new scenes.
        if problem.evidence.totals[RIVALS]:
            hits[:, CHANCE] = hits[limits.index(test.limit), CHANCE]
        scores = problem.evidence(hits)
        best = np.array(limits)[scores >= scores.max() - _JOIN_COST / 2]
        middle = round_limit((best[0] + best[-1]) / 2, measures)
        unbroken = limits.index(best[-1]) - limits.index(best[0]) < len(best)
        rule = move_limit(rule, test, middle if unbroken else limits[scores.argmax()])
    return rule


def _gain_of_otherwise(found: Sequence[_ClassResult], index: int) -> float:
    """Returns how much a class's score would gain if its rule were `otherwise`."""
    own = found[index]
    others = any_of(*(each.rule for at, each in enumerate(found) if at != index))
    waived = (1 - _SAVING_CREDITED) * own.cost
    return float(own.problem.score(~holds(others, own.worlds), waived)) - own.score


def _count_negations(rule: Formula) -> int:
    return sum(is_denial(node) for node in walk(rule) if isinstance(node, Quantified))
