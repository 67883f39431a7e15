"""Learns one rule for each class of a task: a few clauses, joined by `and` and `or`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from nesyjax.core.percepts import NamedObjects
from nesyjax.scenes.rules.clauses import Clause, Problem, best_clauses
from nesyjax.scenes.rules.evidence import (
    CHANCE,
    OWN,
    RIVALS,
    Evidence,
    claims_of,
    randomise_attributes,
)
from nesyjax.scenes.rules.formulas import (
    TRUE,
    Formula,
    Not,
    Or,
    Otherwise,
    Quantified,
    all_of,
    any_of,
    is_denial,
    negate,
    walk,
)
from nesyjax.scenes.rules.limits import refine_limits
from nesyjax.scenes.rules.literals import build_language
from nesyjax.scenes.rules.matching import holds
from nesyjax.scenes.rules.pruning import prune_rule
from nesyjax.scenes.rules.worlds import Bits, Worlds, compact_objects, take_scenes

_MOST_CLAUSES = 4  # in a rule, which keeps it readable
_JOIN_COST = 1.0  # the description length of `and` or `or`, in nats
_KNOWN_COST = 1.0  # that of `otherwise`, and of a rule that the class has had before
_OTHERWISE: tuple[Formula, float] = Otherwise(), _KNOWN_COST
# `otherwise` gets this share of the length that it saves, as a real rule also serves later tasks.
_SAVING_CREDITED = 0.25
_PAIRED = 150  # every pair of this many best clauses is tried
_OWN_SCENES, _RIVAL_SCENES, _CHANCE_SCENES = 80, 120, 80  # the most that a search looks at
# A pattern may have 1, 2, 3 or 4 variables while all scenes have at most so many tuples of them.
_MOST_TUPLES = (np.inf, np.inf, 2**23, 2**20)
_PAIRS_FOR_A_BEAM = 2**16  # with more pairs of objects in all scenes, the beam narrows to match
_NARROWEST = 2  # a beam of one would be a greedy search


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
    without_chance = search._replace(against_chance=False)

    def search_each(search: Search) -> list[_ClassResult]:
        return [_best_rule(rng, objects, y == each, own, search) for each, own in enumerate(known)]

    if len(known) == 1:
        return [search_each(search)[0][:2] if search.against_chance else (TRUE, 0.0)]
    split = None
    if len(known) == 2 and not any(known):
        split = _split_in_two(rng, objects, y, without_chance)
        if not search.against_chance or not _rest_has_a_rule(rng, objects, y, split, search):
            return split
    found = search_each(search)
    if search.against_chance and _has_background(found):
        if split:
            return split
        found = search_each(without_chance)
    rest = _class_of_otherwise(found)
    return [_OTHERWISE if at == rest else (each.rule, each.cost) for at, each in enumerate(found)]


def _split_in_two(
    rng: np.random.Generator, objects: NamedObjects, y: np.ndarray, search: Search
) -> list[tuple[Formula, float]]:
    """Gives one of two classes a rule and the other `otherwise`, by one search for both."""
    rule, cost, *_ = _best_rule(rng, objects, y == 1, (), search)
    if _awkwardness(opposite := negate(rule)) < _awkwardness(rule):
        return [(opposite, cost), _OTHERWISE]
    return [_OTHERWISE, (rule, cost)]


def _rest_has_a_rule(
    rng: np.random.Generator,
    objects: NamedObjects,
    y: np.ndarray,
    split: list[tuple[Formula, float]],
    search: Search,
) -> bool:
    """Tells by a narrow search whether the class that got `otherwise` has objects of its own."""
    rest = split.index(_OTHERWISE)
    own = _best_rule(rng, objects, y == rest, (), search._replace(beam=_NARROWEST))
    return claims_of(own.rule) != TRUE and _gain_of_otherwise(own, split[1 - rest][0]) <= 0


def _has_background(found: Sequence[_ClassResult]) -> bool:
    """Tells whether a class is just everything else, whose scenes then serve better than chance."""
    rest = _class_of_otherwise(found)
    empty = [claims_of(each.rule) == TRUE for each in found]
    if len(found) == 2:
        return rest is not None or any(empty)
    return all(empty) or (rest is not None and empty[rest])


def _best_rule(
    rng: np.random.Generator,
    objects: NamedObjects,
    own: np.ndarray,
    known: Sequence[Formula],
    search: Search,
) -> _ClassResult:
    problem, worlds = _sample_problem(rng, objects, own, search)
    always = holds(TRUE, worlds)
    ranked = [clause for _, clause in best_clauses(problem, always, ~always, -np.inf)]
    joined = _search_chain(problem, always, ranked)
    rule, cost = _finish_rule(joined, problem, worlds)
    # Alone, a class keeps the search's view of chance, which sets aside what is no mark of it.
    bits = _judged(rule, problem, worlds) if problem.evidence.totals[RIVALS] else joined.holds()
    options = [(TRUE, 0.0, always), (rule, cost, bits)]
    options += [(each, _KNOWN_COST, _judged(each, problem, worlds)) for each in known]
    scores = [float(problem.score(bits, cost)) for _, cost, bits in options]
    rule, cost, _ = options[int(np.argmax(scores))]
    if rule == TRUE and not search.against_chance and (weak := _best_value(problem, ranked)):
        rule, cost = _finish_rule(_Chain((weak,), (True,)), problem, worlds)
    return _ClassResult(rule, cost, max(scores), problem._replace(language=None), worlds)  # type: ignore[arg-type]


def _best_value(problem: Problem, clauses: list[Clause]) -> Clause | None:
    """Returns the clause with the most evidence for each nat, if any has some.

    Where scenes are few or objects are often missed, no clause repays its length. This one would
    be the first to, under less parsimony, and it serves better than a rule that always holds.
    """
    evidence = problem.score(np.array([each.holds for each in clauses]), 0)
    ratios = evidence / np.array([each.cost for each in clauses])
    return clauses[ratios.argmax()] if ratios.max() > 0 else None


def _finish_rule(joined: _Chain, problem: Problem, worlds: Worlds) -> tuple[Formula, float]:
    """Returns a chain's formula and length, with finer limits and no part that is not needed."""
    rule: Formula = joined.clauses[0].formula(problem.language)
    for clause, conjoined in list(zip(*joined, strict=True))[1:]:
        rule = (all_of if conjoined else any_of)(rule, clause.formula(problem.language))
    real, has_rivals = problem.kinds[:, CHANCE] == 0, problem.evidence.totals[RIVALS] > 0

    def evidence(rules: list[Formula]) -> np.ndarray:
        hits = problem.hits(np.array([holds(each, worlds) for each in rules]))
        if has_rivals:  # a limit that chance alone draws tight would miss new scenes
            return problem.evidence.against_rivals(hits[:, OWN], hits[:, RIVALS])
        return problem.evidence(hits)

    rule = refine_limits(rule, worlds, real, evidence)
    if not has_rivals:
        return rule, joined.cost
    pruned = prune_rule(rule, evidence, describing=not real.all())
    return pruned, joined.cost * len(list(walk(pruned))) / len(list(walk(rule)))


def _judged(rule: Formula, problem: Problem, worlds: Worlds) -> Bits:
    """Returns where a rule holds. Beside rivals, the scenes of chance need only meet its claims."""
    bits = holds(rule, worlds)
    if problem.evidence.totals[RIVALS] and problem.evidence.totals[CHANCE]:
        return np.where(problem.kinds[:, CHANCE] > 0, holds(claims_of(rule), worlds), bits)
    return bits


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


def _search_chain(problem: Problem, always: Bits, ranked: list[Clause]) -> _Chain:
    """Starts from the best clause or pair of clauses, and adds or replaces one at a time."""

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


def _class_of_otherwise(found: Sequence[_ClassResult]) -> int | None:
    """Returns the class whose score would gain most if its rule were `otherwise`, if any would."""
    rules = [each.rule for each in found]
    gains = [
        _gain_of_otherwise(own, any_of(*rules[:at], *rules[at + 1 :]))
        for at, own in enumerate(found)
    ]
    return int(np.argmax(gains)) if max(gains) > 0 else None


def _gain_of_otherwise(own: _ClassResult, others: Formula) -> float:
    bits = _judged(Not(others), own.problem, own.worlds)
    return float(own.problem.score(bits, (1 - _SAVING_CREDITED) * own.cost)) - own.score


def _awkwardness(rule: Formula) -> tuple[int, int]:
    """Counts a rule's denied clauses and then its alternatives, to choose how to put it."""
    nodes = list(walk(rule))
    clauses = [n for n in nodes if isinstance(n.part if isinstance(n, Not) else n, Quantified)]
    return sum(map(is_denial, clauses)), sum(isinstance(node, Or) for node in nodes)
