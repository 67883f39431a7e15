"""Why a symbolic method answers as it does: what it saw, and what its rules and prototypes say."""

from typing import NamedTuple

import numpy as np

from nesyjax.core.labels import Label
from nesyjax.core.percepts import NamedObjects, Percepts
from nesyjax.errors import InputError
from nesyjax.methods.rules.editing import Entry, book_of, entries, task_weights
from nesyjax.model.learnt import Learnt
from nesyjax.model.prototype_edits import Rival, has_prototypes, nearest_prototypes, object_names
from nesyjax.scenes.graphs import compass_relations
from nesyjax.scenes.graphs.names import in_names
from nesyjax.scenes.rules.formulas import Otherwise
from nesyjax.scenes.rules.matching import probabilities
from nesyjax.scenes.rules.printing import as_text
from nesyjax.scenes.rules.reasons import Reasons
from nesyjax.scenes.rules.words import in_words
from nesyjax.scenes.rules.worlds import Worlds, compacted_objects, likeliest, slot_order

_DOUBTFUL = 0.95  # a rule that is less sure than this either way says so


class Verdict(NamedTuple):
    """What one class's rule says of a scene.

    Attributes:
        label, confidence: the class, and the model's probability of it.
        rule, words: as `nesyjax rules` prints it, and in English.
        met: whether it holds for the likeliest objects.
        probability: that it holds, given the detector's doubt.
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
        slots, names, boxes: of the objects found. Boxes are in the detector's pixels.
        edges: the compass relations between them.
        verdicts: of the answer's rule, and then of the runner-up's.
        rivals: the nearest prototypes, with the edits that turn each into this scene.
        weights: of the rules, the layout and the appearance in the answer's task.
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

    def lines(self) -> list[str]:
        unlike = " It is unlike every learnt scene." if self.novel else ""
        lines = [f"The answer is {self.label}, with confidence {self.confidence:.2f}.{unlike}"]
        lines.append(f"Objects found: {', '.join(self.names) or 'none'}.")
        if self.weights:
            lines.append(f"Its task weighs {weights_text(self.weights)}.")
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


def require_explainable(learnt: Learnt) -> None:
    if book_of(learnt.state) is None and not has_prototypes(learnt):
        raise InputError("explain needs a model of a symbolic method, learnt on scenes")


def explain(
    learnt: Learnt, x: Percepts, shares: np.ndarray, task: int, told: bool, novel: bool
) -> Explanation:
    """Of one scene. `shares` are the labels' probabilities, and `task` is the answer's."""
    book = book_of(learnt.state)
    objects = in_names(x.objects, book and book.names)
    slots = slot_order(objects)[0]
    objects = compacted_objects(objects)
    count = int((objects.presence >= 0.5).sum())
    values = [each[0, :count].argmax(axis=-1) for each in objects.attributes]
    names = object_names(objects.vocabulary, np.reshape(values, (len(values), count)).T)
    ranked = np.argsort(-shares, kind="stable")
    label, confidence = learnt.labels[ranked[0]], float(shares[ranked[0]])
    weights = task_weights(learnt.state, task)
    verdicts = []
    for number in ranked[:2] if book else ():
        own = [each for each in entries(learnt.state) if each.label == number]
        if own := [each for each in own if each.task == task] or ([] if told else own):
            answer = learnt.labels[number], float(shares[number])
            verdicts.append(_verdict(own, answer, objects, slots, names))
    rivals = []
    if has_prototypes(learnt) and weights.get("layout", 1) >= weights.get("rules", 0):
        rivals = nearest_prototypes(learnt, x._replace(objects=objects), task if told else None)
    if learnt.learner.task_scores is None and not told:  # only its symbolic reasoner can answer
        label, confidence = rivals[0][:2]
    seen = slots[:count].tolist(), names, objects.boxes[0, :count]
    edges = compass_relations(objects.centres[0, :count])
    return Explanation(label, confidence, novel, *seen, edges, verdicts, rivals, weights)


def _verdict(
    own: list[Entry],
    answer: tuple[Label, float],
    objects: NamedObjects,
    slots: np.ndarray,
    names: list[str],
) -> Verdict:
    """By the likeliest of a class's rules."""
    chances = probabilities([each.spelt_out for each in own], objects)[0]
    *_, rule, formula = own[chances.argmax()]
    reasons = Reasons(Worlds(likeliest(objects), np.uint8), names)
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
