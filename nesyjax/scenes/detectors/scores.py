"""Scores of detections: COCO's average precision, precision by centres, and exact graphs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nesyjax.core.percepts import Objects
from nesyjax.errors import InputError
from nesyjax.scenes.graphs import paired_edit_distance, scene_graphs

_RECALLS = np.linspace(0, 1, 101)  # COCO's 101-point interpolation


class DetectionScores(NamedTuple):
    """Means over the categories that have a true object."""

    average_precision: float
    average_recall: float


def _categorise(
    objects: Objects,
) -> tuple[Int[np.ndarray, "scenes slots"], Float[np.ndarray, "scenes slots"]]:
    """Returns each slot's likeliest combination of attributes, and the probability of that."""
    category = np.zeros(objects.presence.shape, int)
    confidence = objects.presence.astype(float)
    for values in objects.attributes:
        category = category * values.shape[-1] + values.argmax(axis=-1)
        confidence = confidence * values.max(axis=-1)
    return category, confidence


def detection_scores(found: Objects, true: Objects, overlap: float = 0.5) -> DetectionScores:
    """Returns COCO's average precision and recall at one overlap.

    A detection is right if it has all attributes of a true object that no surer one has taken,
    and their boxes' intersection over union is at least `overlap`.
    """
    if len(found.presence) != len(true.presence) or not np.any(true.presence):
        raise InputError("detections are scored on the same scenes, with at least one true object")
    category, confidence = _categorise(found)
    truth = np.where(true.presence > 0, _categorise(true)[0], -1)
    fit = intersection_over_union(found.boxes, true.boxes)
    fit[(fit < overlap) | (category[:, :, None] != truth[:, None])] = -1
    right = _match_greedily(fit, confidence)

    scores = []
    for each in np.unique(truth[truth >= 0]):
        own = (category == each) & (confidence > 0)
        hits = np.cumsum(right[own][np.argsort(-confidence[own], kind="stable")])
        recall, precision = hits / (truth == each).sum(), hits / np.arange(1, len(hits) + 1)
        envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        scores.append((envelope[np.searchsorted(recall, _RECALLS)].mean(), recall.max(initial=0)))
    return DetectionScores(*np.mean(scores, axis=0).tolist())


def _match_greedily(
    fit: Float[np.ndarray, "scenes found true"], confidence: Float[np.ndarray, "scenes found"]
) -> Bool[np.ndarray, "scenes found"]:
    """Returns which detections are right. From the surest down, each takes its best free match."""
    scenes = np.arange(len(fit))
    right = np.zeros(confidence.shape, bool)
    for slot in np.argsort(-confidence, axis=1, kind="stable").T:
        best = fit[scenes, slot].argmax(axis=1)
        taken = right[scenes, slot] = fit[scenes, slot, best] >= 0
        fit[scenes[taken], :, best[taken]] = -1
    return right


def intersection_over_union(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "scenes found true"]:
    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.maximum(high - low, 0).prod(axis=-1)

    (a_low, a_high), (b_low, b_high) = (
        np.split(boxes.astype(float), 2, axis=-1) for boxes in (a[:, :, None], b[:, None])
    )
    shared = area(np.maximum(a_low, b_low), np.minimum(a_high, b_high))
    return shared / np.maximum(area(a_low, a_high) + area(b_low, b_high) - shared, 1e-12)


def centre_scores(found: Objects, true: Objects) -> dict[str, float]:
    """Returns the precision and the recall of the detections with a presence of at least 0.5.

    A detection is right if it has all attributes of a true object that no surer one has taken,
    and its centre lies within the ellipse in that object's box.
    """
    category, confidence = _categorise(found)
    truth = np.where(true.presence > 0, _categorise(true)[0], -1)
    halves = np.maximum(true.boxes[..., 2:] - true.boxes[..., :2], 1)[:, None] / 2
    fit = 1 - np.linalg.norm((found.centres[:, :, None] - true.centres[:, None]) / halves, axis=-1)
    counted = found.presence >= 0.5
    fit[(category[:, :, None] != truth[:, None]) | ~counted[..., None]] = -1
    right = _match_greedily(fit, confidence).sum()
    precision, recall = right / max(counted.sum(), 1), right / (truth >= 0).sum()
    return {"precision": float(precision), "recall": float(recall)}


def exact_graph_rate(found: Objects, true: Objects) -> float:
    """Returns the share of scenes whose graph is exactly right, whatever the order of the slots.

    One missing or extra object, wrong attribute or wrong compass direction fails a scene.
    """
    if not len(true.presence):
        raise InputError("exact_graph_rate needs at least one scene")
    return float((paired_edit_distance(scene_graphs(found), scene_graphs(true)) == 0).mean())
