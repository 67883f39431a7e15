"""A learner's rules and their error rates: how they are learnt, scored, listed and replaced."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from scipy.special import logit

from nesyjax.core.batching import host_rng
from nesyjax.core.evidence import LogWeights, entries_of
from nesyjax.core.labels import Label
from nesyjax.core.learner import Learner
from nesyjax.core.percepts import NamedObjects, Objects
from nesyjax.core.records import Examples, Key, State, Syllabus
from nesyjax.errors import InputError
from nesyjax.scenes.graphs.names import Names, align_names, join_names
from nesyjax.scenes.rules.evidence import randomise_attributes
from nesyjax.scenes.rules.formulas import Formula, Otherwise, any_of, as_text, walk
from nesyjax.scenes.rules.induction import Search, learn_rules
from nesyjax.scenes.rules.matching import resolve_otherwise, rule_probabilities
from nesyjax.scenes.rules.parsing import parse
from nesyjax.scenes.rules.worlds import compact_objects, sharpen_objects, take_scenes

_PSEUDO_SCENES = 0.5  # for and against each rate, so that no rule is certain
_CHANCE_SCENES = 128  # layouts on which a rule's chance is measured, in 64 worlds each
_LEAST_CHANCE = 1e-3  # about what those can resolve
_GIVEN_ERROR = 1e-4  # the error rate of a user's rule, low enough to outweigh any learnt one
_GIVEN_CHANCE = 0.5  # with no scenes to measure on, a user's rule keeps the old chance, up to this
_WRITTEN_SCENES = 20  # a class with no scenes weighs as one learnt from about this many
_LEFT_OVER = 4  # scenes: fewer than a learnt class has, and more than its rule misses
_EVEN_ODDS = 0.5  # a scene is novel if it is less likely than this to meet some rule


class Trust(NamedTuple):
    """How well each entry's rule predicted its class on the training scenes.

    Attributes:
        if_met, if_unmet: the probability of its class within its task, by its rule alone.
        recall: the share of its scenes that meet the rule.
        chance: the share of scenes with attributes drawn at random that do.
        counts: the number of its scenes.
    """

    if_met: Float[np.ndarray, " entries"]
    if_unmet: Float[np.ndarray, " entries"]
    recall: Float[np.ndarray, " entries"]
    chance: Float[np.ndarray, " entries"]
    counts: Float[np.ndarray, " entries"]


class Entry(NamedTuple):
    """The rule of one class of one task, as written and as a `formula` with no `otherwise`."""

    task: int
    label: int  # an index into the syllabus's labels
    rule: Formula
    formula: Formula


class RuleBook(NamedTuple):
    """One rule for each entry. `text` is JSON in UTF-8, with the names and each rule's text."""

    text: UInt8[np.ndarray, " bytes"]
    trust: Trust

    @property
    def names(self) -> Names | None:
        return _decode(np.asarray(self.text).tobytes())[0]

    @property
    def rules(self) -> tuple[Formula, ...]:
        return _decode(np.asarray(self.text).tobytes())[1]

    @property
    def size(self) -> int:
        """The number of nodes in the rules, and of statistics beside them."""
        return sum(1 for rule in self.rules for _ in walk(rule)) + sum(map(len, self.trust))

    def with_rules(self, rules: Sequence[Formula]) -> "RuleBook":
        return self._replace(text=_encode(self.names, rules))

    def entries(self, syllabus: Syllabus) -> list[Entry]:
        rules, found = self.rules, []
        for task, classes in enumerate(syllabus.tasks):
            own = rules[syllabus.rows_of(task)]
            found += [
                Entry(task, *each)
                for each in zip(classes, own, resolve_otherwise(own), strict=True)
            ]
        return found


def empty_book() -> RuleBook:
    return RuleBook(_encode(None, ()), Trust(*[np.zeros(0, np.float32)] * 5))


def extend_book(
    key: Key, book: RuleBook, syllabus: Syllabus, examples: Examples, search: Search
) -> tuple[RuleBook, float]:
    """Learns the newest task's rules. Returns the book and their description length in nats."""
    rng = host_rng(key)
    objects = sharpen_objects(compact_objects(align_names(examples.x.objects, book.names)))
    *earlier, classes = syllabus.tasks
    y = np.searchsorted(classes, examples.y)
    known = list(zip(sum(earlier, ()), book.rules, strict=True))
    had = [[r for c, r in known if c == each and r != Otherwise()] for each in classes]
    rules, costs = zip(*learn_rules(rng, objects, y, had, search), strict=True)
    trust = _measure_trust(rng, resolve_otherwise(rules), objects, y)
    text = _encode(Names(objects.vocabulary, tuple(objects.relations)), (*book.rules, *rules))
    joined = (np.append(*pair).astype(np.float32) for pair in zip(book.trust, trust, strict=True))
    return RuleBook(text, Trust(*joined)), sum(costs)


def rule_scores(
    book: RuleBook, syllabus: Syllabus, objects: Objects, task: int | None
) -> tuple[LogWeights, LogWeights]:
    """Returns the log-weights of the entries within their tasks, and then between tasks."""
    entries = entries_of(syllabus, task)
    formulas = [each.formula for each in book.entries(syllabus)[entries]]
    met = rule_probabilities(formulas, align_names(objects, book.names)).astype(float)
    trust = Trust(*(each[entries].astype(float) for each in book.trust))
    # It is halved because one rule holding and the others failing are mostly the same evidence.
    within = logit(met * trust.if_met + (1 - met) * trust.if_unmet) / 2
    met = met if task is not None else _join_otherwise(book, syllabus, met)
    ratios = met * trust.recall / trust.chance + (1 - met) * (1 - trust.recall) / (1 - trust.chance)
    # A written `otherwise` takes what the rules of all tasks leave, and yields to a learnt one.
    rest = np.array([rule == Otherwise() for rule in book.rules[entries]])
    left = _LEFT_OVER * (1 - met[:, ~rest].max(axis=1, keepdims=True, initial=0)) * met
    unseen = trust.chance < _LEAST_CHANCE / 2  # as no measured chance is
    return within, np.log(np.where(rest & unseen, left + _GIVEN_ERROR, trust.counts * ratios))


def rule_novelty(
    book: RuleBook, syllabus: Syllabus, objects: Objects, task: int | None
) -> Float[np.ndarray, " scenes"]:
    """Scores from -0.5 to 0.5, and above 0 where probably no rule holds, of one task or of all."""
    entries = book.entries(syllabus)[entries_of(syllabus, task)]
    if any(each.rule == Otherwise() for each in entries):  # it takes whatever the others leave
        return np.full(len(objects.presence), _EVEN_ODDS - 1, np.float32)
    some_rule = any_of(*(each.formula for each in entries))
    return _EVEN_ODDS - rule_probabilities([some_rule], align_names(objects, book.names))[:, 0]


def list_rules(learner: Learner, state: State) -> list[Entry]:
    """Returns the rule of each class of each task, or refuses a learner that has none."""
    if (rule_book := learner.method.symbols.rule_book) is None:
        raise InputError("this method has no rules; nesy_rules and symbolic_rules do")
    return rule_book(state).entries(state.syllabus)


def rule_texts(learner: Learner, state: State, labels: Sequence[Label]) -> dict[Label, str]:
    """Returns each class's rule as text. One of several tasks has their rules as alternatives."""
    entries, texts = list_rules(learner, state), {}
    for label in state.syllabus.seen:
        own = [each for each in entries if each.label == label]
        alternatives = any_of(*dict.fromkeys(each.formula for each in own))
        same = all(each.rule == own[0].rule for each in own)
        texts[labels[label]] = as_text(own[0].rule if same else alternatives)
    return texts


def set_rule(
    learner: Learner,
    state: State,
    label: int,
    text: str,
    task: int | None = None,
    names: Names | None = None,
) -> State:
    """Gives a class the user's rule, in one task or in all that have the class.

    The rule may use the book's names, and `names`, such as those that a detector has gained.
    """
    entries, (rule_book, with_rule_book, *_) = list_rules(learner, state), learner.method.symbols
    if rule_book is None or with_rule_book is None:
        raise InputError(f"the rules of {learner.name} cannot be changed")
    book = rule_book(state)
    names = join_names(book.names, names) if names else book.names
    rule = parse(text, names)
    rows = [i for i, own in enumerate(entries) if own.label == label and task in (None, own.task)]
    if not rows:
        raise InputError("that task does not have that class")
    rules = [rule if row in rows else old for row, old in enumerate(book.rules)]
    trust = Trust(*map(np.array, book.trust))
    trust.if_met[rows] = trust.recall[rows] = 1 - _GIVEN_ERROR
    trust.if_unmet[rows] = _GIVEN_ERROR
    trust.chance[rows] = np.minimum(trust.chance[rows], _GIVEN_CHANCE)
    book = RuleBook(_encode(names, rules), trust)
    return state._replace(memory=with_rule_book(state, book, [entries[row].task for row in rows]))


def add_class(
    learner: Learner, state: State, label: Label, text: str, task: int | None, names: Names | None
) -> State:
    """Returns the learner's state with a class that has a written rule, as `add_rule` has it."""
    rule_book, with_rule_book, *_ = learner.method.symbols
    if rule_book is None or with_rule_book is None:
        raise InputError("this method takes no rules; nesy_rules and symbolic_rules do")
    book, syllabus = add_rule(rule_book(state), state.syllabus, label, text, task, names)
    changed = [len(syllabus.tasks) - 1 if task is None else task]
    return State(syllabus, with_rule_book(State(syllabus, state.memory), book, changed))


def add_rule(
    book: RuleBook,
    syllabus: Syllabus,
    label: Label,
    text: str,
    task: int | None = None,
    names: Names | None = None,
) -> tuple[RuleBook, Syllabus]:
    """Adds a class that has a written rule and no scenes, to `task` or else as a new task.

    Args:
        book, syllabus: which may both be empty.
        label: as in the syllabus's labels, which gain it if it is new.
        text: the rule. Where it holds, it outweighs the learnt rules of every task.
        task: one that does not have the class yet.
        names: those that the rule may use beside the book's, such as a detector's.
    """
    if (names := join_names(book.names, names) if names else book.names) is None:
        raise InputError("a rule with no examples needs a detector, whose names it can use")
    rule = parse(text, names)
    labels = tuple(dict.fromkeys((*syllabus.labels, label)))
    number, tasks = labels.index(label), list(syllabus.tasks)
    if task is None:
        task, tasks = len(tasks), [*tasks, ()]
    else:
        syllabus.check_task(task)
    if number in tasks[task]:
        raise InputError("that task has that class already")
    tasks[task] = tuple(sorted((*tasks[task], number)))
    syllabus = dataclasses.replace(syllabus, labels=labels, tasks=tuple(tasks))
    row = syllabus.rows_of(task).start + tasks[task].index(number)
    given = 1 - _GIVEN_ERROR, _GIVEN_ERROR, 1 - _GIVEN_ERROR, _GIVEN_ERROR, _WRITTEN_SCENES
    trust = Trust(*(np.insert(old, row, new) for old, new in zip(book.trust, given, strict=True)))
    return RuleBook(_encode(names, (*book.rules[:row], rule, *book.rules[row:])), trust), syllabus


def _join_otherwise(book: RuleBook, syllabus: Syllabus, met: np.ndarray) -> np.ndarray:
    """Makes a class that is `otherwise` in several tasks hold only where it does in all."""
    labels = np.concatenate(syllabus.tasks)
    rest = np.array([rule == Otherwise() for rule in book.rules])
    joined = met.copy()
    for label in np.unique(labels[rest]):
        own = rest & (labels == label)
        joined[:, own] = met[:, own].min(axis=1, keepdims=True)
    return joined


def _measure_trust(
    rng: np.random.Generator, rules: Sequence[Formula], objects: NamedObjects, y: np.ndarray
) -> Trust:
    met = rule_probabilities(rules, objects).astype(float)
    own = np.eye(len(rules))[y]
    counts, hits, all_hits = own.sum(axis=0), (own * met).sum(axis=0), met.sum(axis=0)
    layouts = np.resize(rng.permutation(len(y)), _CHANCE_SCENES)
    drawn = randomise_attributes(take_scenes(objects, layouts))
    chance = (
        rule_probabilities(rules, drawn, rng).mean(axis=0).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    )
    usual = (counts + _PSEUDO_SCENES) / (len(y) + 2 * _PSEUDO_SCENES)

    def rate(right: np.ndarray, total: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return (right + 2 * _PSEUDO_SCENES * prior) / (total + 2 * _PSEUDO_SCENES)

    if_unmet = rate(counts - hits, len(y) - all_hits, usual)
    return Trust(rate(hits, all_hits, usual), if_unmet, rate(hits, counts, chance), chance, counts)


def _encode(names: Names | None, rules: Sequence[Formula]) -> np.ndarray:
    text = json.dumps([names, list(map(as_text, rules))], separators=(",", ":"))
    return np.frombuffer(text.encode(), np.uint8)


@functools.lru_cache(maxsize=4)
def _decode(text: bytes) -> tuple[Names | None, tuple[Formula, ...]]:
    names, rules = json.loads(text)
    return names and Names.from_json(names), tuple(map(parse, rules))
