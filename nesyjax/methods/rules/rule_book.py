"""The rules that a learner has, with how far each can be trusted. An entry has one rule."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from scipy.special import logit

from nesyjax.core.batching import host_rng
from nesyjax.core.evidence import LogWeights, entries_of
from nesyjax.core.percepts import NamedObjects, Objects
from nesyjax.core.records import Examples, Key, Syllabus
from nesyjax.scenes.graphs.names import Names, in_names
from nesyjax.scenes.rules.evidence import by_chance
from nesyjax.scenes.rules.formulas import Formula, Otherwise, walk
from nesyjax.scenes.rules.induction import Search, learn_rules
from nesyjax.scenes.rules.matching import probabilities, resolved
from nesyjax.scenes.rules.parsing import parse
from nesyjax.scenes.rules.printing import as_text
from nesyjax.scenes.rules.worlds import compacted_objects, scenes_of, sharpened

_PSEUDO_SCENES = 0.5  # for and against each rate, so that no rule is certain
_CHANCE_SCENES = 128  # layouts on which a rule's chance is measured, in 64 worlds each
_LEAST_CHANCE = 1e-3  # about what those can resolve
_GIVEN_DOUBT = 1e-4  # of a rule that the user gave, so that it outweighs any learnt one
_GIVEN_CHANCE = 0.5  # at most; with no scenes to measure on, it keeps that of the rule before


class Trust(NamedTuple):
    """For each entry.

    Attributes:
        if_met, if_unmet: the probability of its class within its task, by its rule alone.
        recall: the share of its scenes that meet the rule.
        chance: the share of scenes with attributes drawn at random that do.
        counts: of its scenes.
    """

    if_met: Float[np.ndarray, " entries"]
    if_unmet: Float[np.ndarray, " entries"]
    recall: Float[np.ndarray, " entries"]
    chance: Float[np.ndarray, " entries"]
    counts: Float[np.ndarray, " entries"]


class RuleBook(NamedTuple):
    """`text` is JSON in UTF-8: the names, and each entry's rule as `nesyjax rules` prints it."""

    text: UInt8[np.ndarray, " bytes"]
    trust: Trust

    @property
    def names(self) -> Names | None:
        return _read(np.asarray(self.text).tobytes())[0]

    @property
    def rules(self) -> tuple[Formula, ...]:
        return _read(np.asarray(self.text).tobytes())[1]

    @property
    def size(self) -> int:
        """Its rules' nodes, and the numbers beside them."""
        return sum(1 for rule in self.rules for _ in walk(rule)) + sum(map(len, self.trust))

    def spelt_out(self, syllabus: Syllabus) -> list[Formula]:
        """Each entry's rule, with no `otherwise`."""
        tasks = (self.rules[syllabus.rows_of(task)] for task in range(len(syllabus.tasks)))
        return [rule for own in tasks for rule in resolved(own)]


class RuleScores(NamedTuple):
    """The log-weights of entries: `within` their task, and `between` tasks."""

    within: LogWeights
    between: LogWeights


def empty_book() -> RuleBook:
    return RuleBook(_written(None, ()), Trust(*[np.zeros(0, np.float32)] * 5))


def with_task(
    key: Key, book: RuleBook, syllabus: Syllabus, examples: Examples, search: Search
) -> tuple[RuleBook, float]:
    """With the rules of the syllabus' last task; and their description length in nats."""
    rng = host_rng(key)
    objects = sharpened(compacted_objects(in_names(examples.x.objects, book.names)))
    *earlier, classes = syllabus.tasks
    y = np.searchsorted(classes, examples.y)
    known = list(zip(sum(earlier, ()), book.rules, strict=True))
    had = [[r for c, r in known if c == each and r != Otherwise()] for each in classes]
    rules, costs = zip(*learn_rules(rng, objects, y, had, search), strict=True)
    trust = _measured(rng, resolved(rules), objects, y)
    text = _written(Names(objects.vocabulary, tuple(objects.relations)), (*book.rules, *rules))
    joined = (np.append(*pair).astype(np.float32) for pair in zip(book.trust, trust, strict=True))
    return RuleBook(text, Trust(*joined)), sum(costs)


def with_given_rule(book: RuleBook, entry: int, rule: Formula) -> RuleBook:
    rules = [*book.rules[:entry], rule, *book.rules[entry + 1 :]]
    trust = Trust(*map(np.array, book.trust))
    trust.if_met[entry] = trust.recall[entry] = 1 - _GIVEN_DOUBT
    trust.if_unmet[entry] = _GIVEN_DOUBT
    trust.chance[entry] = min(trust.chance[entry], _GIVEN_CHANCE)
    return RuleBook(_written(book.names, rules), trust)


def rule_scores(
    book: RuleBook, syllabus: Syllabus, objects: Objects, task: int | None
) -> RuleScores:
    entries = entries_of(syllabus, task)
    met = probabilities(book.spelt_out(syllabus)[entries], in_names(objects, book.names))
    met = met.astype(float)
    trust = Trust(*(each[entries].astype(float) for each in book.trust))
    # Halved, since that one rule holds and that the others fail is mostly the same news.
    within = logit(met * trust.if_met + (1 - met) * trust.if_unmet) / 2
    met = met if task is not None else _as_the_rest(book, syllabus, met)
    ratios = met * trust.recall / trust.chance + (1 - met) * (1 - trust.recall) / (1 - trust.chance)
    return RuleScores(within, np.log(trust.counts * ratios))


def _as_the_rest(book: RuleBook, syllabus: Syllabus, met: np.ndarray) -> np.ndarray:
    """A class that is `otherwise` in several tasks is so only where it is in all of them."""
    labels = np.concatenate(syllabus.tasks)
    rest = np.array([rule == Otherwise() for rule in book.rules])
    joined = met.copy()
    for label in np.unique(labels[rest]):
        own = rest & (labels == label)
        joined[:, own] = met[:, own].min(axis=1, keepdims=True)
    return joined


def _measured(
    rng: np.random.Generator, rules: Sequence[Formula], objects: NamedObjects, y: np.ndarray
) -> Trust:
    met = probabilities(rules, objects).astype(float)
    own = np.eye(len(rules))[y]
    counts, hits, all_hits = own.sum(axis=0), (own * met).sum(axis=0), met.sum(axis=0)
    layouts = np.resize(rng.permutation(len(y)), _CHANCE_SCENES)
    drawn = by_chance(scenes_of(objects, layouts))
    chance = probabilities(rules, drawn, rng).mean(axis=0).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    usual = (counts + _PSEUDO_SCENES) / (len(y) + 2 * _PSEUDO_SCENES)

    def rate(right: np.ndarray, total: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return (right + 2 * _PSEUDO_SCENES * prior) / (total + 2 * _PSEUDO_SCENES)

    if_unmet = rate(counts - hits, len(y) - all_hits, usual)
    return Trust(rate(hits, all_hits, usual), if_unmet, rate(hits, counts, chance), chance, counts)


def _written(names: Names | None, rules: Sequence[Formula]) -> np.ndarray:
    text = json.dumps([names, list(map(as_text, rules))], separators=(",", ":"))
    return np.frombuffer(text.encode(), np.uint8)


@functools.lru_cache(maxsize=4)
def _read(text: bytes) -> tuple[Names | None, tuple[Formula, ...]]:
    names: Any
    names, rules = json.loads(text)
    return names and Names.from_json(names), tuple(map(parse, rules))
