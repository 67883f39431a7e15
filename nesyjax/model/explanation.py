"""Explains a symbolic method's answer by the objects, its rules and its nearest prototypes."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from nesyjax.core.evidence import entries_of
from nesyjax.core.labels import Label
from nesyjax.core.learner import Learner
from nesyjax.core.percepts import NamedObjects, Percepts
from nesyjax.errors import InputError
from nesyjax.methods.rules.rule_book import Entry, rule_novelty
from nesyjax.model.learnt import Learnt
from nesyjax.scenes.graphs.arrays import ABSENT, SceneGraphs, compact_graphs
from nesyjax.scenes.graphs.names import align_names
from nesyjax.scenes.graphs.scenes import COMPASS, scene_graphs
from nesyjax.scenes.rules.formulas import Otherwise, as_text
from nesyjax.scenes.rules.matching import rule_probabilities
from nesyjax.scenes.rules.reasons import Reasons
from nesyjax.scenes.rules.words import in_words, name_objects
from nesyjax.scenes.rules.worlds import Worlds, compact_objects, round_objects, slot_order

_DOUBTFUL = 0.95  # a rule that is less sure than this either way says so
_NEAREST = 3  # prototypes in an explanation: the answer and its closest rivals


class Rival(NamedTuple):
    """A prototype: its class, its graph, and the edits that turn it into the scene's."""

    label: Label
    probability: float
    names: list[str]
    edges: np.ndarray
    edits: list[str]


class Verdict(NamedTuple):
    """What one class's rule says of a scene.

    Attributes:
        label, confidence: the class, and the model's probability of it.
        rule, words: the rule as `nesyjax rules` prints it, and in English.
        met: whether it holds for the likeliest objects.
        probability: the probability that it holds, given the detector's uncertainty.
        objects: the variable and the slot of each object that meets it.
        failures: the tests that failed, for the objects that came nearest.
    """

    label: Label
    confidence: float
    rule: str
    words: str
    met: bool
    probability: float
    objects: list[tuple[str, int]]
    failures: list[str]


class Explanation(NamedTuple):
    """An answer and its reasons. Print it to read them.

    Attributes:
        label, confidence, novel: as in `Answers`.
        slots, names, boxes: the objects found. Boxes are in the detector's pixels.
        edges: the compass relations between them.
        verdicts: what the answer's rule says, and then the runner-up's.
        rivals: the nearest prototypes, with the edits that turn each into this scene.
        weights: the weights of the rules, the layout and the appearance in the answer's task.
        no_rule_holds: the scene meets no class's rule, in the task that was given or else in any.
        decided_by: which of those three did most for the answer against the runner-up.
    """

    label: Label
    confidence: float
    novel: bool
    slots: list[int]
    names: list[str]
    boxes: np.ndarray
    edges: np.ndarray
    verdicts: list[Verdict]
    rivals: list[Rival]
    weights: dict[str, float]
    no_rule_holds: bool = False
    decided_by: str | None = None

    def lines(self) -> list[str]:
        unlike = " It is unlike every learnt scene." if self.novel else ""
        lines = [f"The answer is {self.label}, with confidence {self.confidence:.2f}.{unlike}"]
        if self.no_rule_holds:
            lines.append("No rule holds.")
        lines.append(f"Objects found: {', '.join(self.names) or 'none'}.")
        if self.weights:
            lines.append(f"Its task weighs {weights_text(self.weights)}.")
        if self.decided_by:
            lines.append(f"It was decided by the {self.decided_by}.")
        for rank, verdict in enumerate(self.verdicts):
            whose = f"the runner-up, {verdict.label}," if rank else verdict.label
            state = "holds" if verdict.met else "fails"
            if 1 - _DOUBTFUL < verdict.probability < _DOUBTFUL:
                state += f" (the detector's doubt gives it a chance of {verdict.probability:.2f})"
            lines.append(f"The rule of {whose} {state}: {verdict.words}.")
            named = dict(zip(self.slots, self.names, strict=True))
            lines += [f"  - {variable} is the {named[slot]}" for variable, slot in verdict.objects]
            lines += [f"  - {failure}" for failure in verdict.failures]
        for rival in self.rivals:
            state = "differs:" if rival.edits else "has the same objects and directions."
            lines.append(f"The prototype of {rival.label} ({rival.probability:.2f}) {state}")
            lines += [f"  - {edit}" for edit in rival.edits]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())


def weights_text(weights: dict[str, float]) -> str:
    return ", ".join(f"{name} {weight:.2g}" for name, weight in weights.items())


def require_explainable(learner: Learner) -> None:
    if not (learner.method.symbols.rule_book or learner.method.symbols.prototypes):
        raise InputError("explain needs a model of a symbolic method, learnt on scenes")


def explain(
    learnt: Learnt, x: Percepts, shares: np.ndarray, task: int, told: bool, novel: bool
) -> Explanation:
    """Explains one scene. `shares` are the labels' probabilities, and `task` is the answer's."""
    state, symbols = learnt.state, learnt.learner.method.symbols
    book: Any = symbols.rule_book and symbols.rule_book(state)
    objects = align_names(x.objects, book and book.names)
    slots = slot_order(objects)[0]
    objects = compact_objects(objects)
    scene = compact_graphs(scene_graphs(objects))
    names = name_objects(objects.vocabulary, scene.nodes[0])
    ranking = np.argsort(-shares, kind="stable")
    label, confidence = learnt.labels[ranking[0]], float(shares[ranking[0]])
    weights = symbols.expert_weights(state, task)
    asked = task if told else None
    unmet = bool(book and rule_novelty(book, state.syllabus, objects, asked)[0] > 0)
    verdicts, rivals = [], []
    for number in ranking[:2] if book else ():
        own = [each for each in book.entries(state.syllabus) if each.label == number]
        if own := [each for each in own if each.task == task] or ([] if told else own):
            answer = learnt.labels[number], float(shares[number])
            verdicts.append(_verdict(own, answer, objects, slots, names))
    if symbols.prototypes and weights.get("layout", 1) >= weights.get("rules", 0):
        probabilities, match = symbols.prototypes(state, x._replace(objects=objects), asked)
        entries = list(enumerate(sum(state.syllabus.tasks, ())))[entries_of(state.syllabus, asked)]
        nearest = np.argsort(-probabilities, kind="stable")[:_NEAREST]
        for index in nearest[~np.isnan(probabilities[nearest])]:
            entry, number = entries[index]
            prototype, targets = match(entry)
            expected = name_objects(objects.vocabulary, prototype.nodes[0])
            edits = _describe_edits(prototype, expected, scene, names, targets)
            answer = learnt.labels[number], float(probabilities[index])
            rivals.append(Rival(*answer, expected, prototype.edges[0], edits))
    if learnt.learner.task_scores is None and not told:  # only its symbolic reasoner can answer
        label, confidence = rivals[0][:2]
    seen = slots[: len(names)].tolist(), names, objects.boxes[0, : len(names)], scene.edges[0]
    decider = symbols.decider(state, x, asked)
    return Explanation(label, confidence, novel, *seen, verdicts, rivals, weights, unmet, decider)


def _verdict(
    own: list[Entry],
    answer: tuple[Label, float],
    objects: NamedObjects,
    slots: np.ndarray,
    names: list[str],
) -> Verdict:
    """Returns the verdict of the likeliest of a class's rules."""
    chances = rule_probabilities([each.formula for each in own], objects)[0]
    *_, rule, formula = own[chances.argmax()]
    reasons = Reasons(Worlds(round_objects(objects), np.uint8), names)
    met = reasons.meets(formula, {})
    meeting = dict.fromkeys(reasons.witnesses(formula, {}) if met else ())
    failures = [] if met else list(dict.fromkeys(reasons.failures(formula, {})))
    words = f"otherwise, which here means that {in_words(formula)}"
    return Verdict(
        *answer,
        as_text(rule),
        words if rule == Otherwise() else in_words(formula),
        met,
        float(chances.max()),
        [(variable, int(slots[slot])) for variable, slot in meeting],
        failures,
    )


def _describe_edits(
    prototype: SceneGraphs, expected: list[str], scene: SceneGraphs, found: list[str], slots: Any
) -> list[str]:
    """Lists the edits of a matching. `expected` and `found` name the objects of the two graphs."""
    edits = []
    for role, slot in enumerate(slots):
        if slot == ABSENT:
            edits.append(f"the {expected[role]} is missing")
        elif (prototype.nodes[0, role] != scene.nodes[0, slot]).any():
            edits.append(f"the {found[slot]} stands in for the {expected[role]}")
    edits += [f"the {name} is extra" for slot, name in enumerate(found) if slot not in slots]
    for a, b in itertools.combinations(np.flatnonzero(slots != ABSENT), 2):
        usual, seen = prototype.edges[0, a, b], scene.edges[0, slots[a], slots[b]]
        if usual != seen and min(usual, seen) >= 0:
            edits.append(
                f"the {found[slots[b]]} is {COMPASS[seen]} of the {found[slots[a]]}, "
                f"not {COMPASS[usual]}"
            )
    return edits
