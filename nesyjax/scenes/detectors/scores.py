"""Average precision and recall of detections, as COCO defines them at one overlap."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nesyjax.core.percepts import Objects
from nesyjax.errors import InputError

_RECALLS = np.linspace(0, 1, 101)  # COCO's 101-point interpolation


class DetectionScores(NamedTuple):
    """Means over the categories that have a true object."""

    average_precision: float
    average_recall: float


def categories_of(
    objects: Objects,
) -> tuple[Int[np.ndarray, "scenes slots"], Float[np.ndarray, "scenes slots"]]:
    """Each slot's likeliest combination of attributes, and its probability of being just that."""
    category = np.zeros(objects.presence.shape, int)
    confidence = objects.presence.astype(float)
    for values in objects.attributes:
        category = category * values.shape[-1] + values.argmax(axis=-1)
        confidence = confidence * values.max(axis=-1)
    return category, confidence


def detection_scores(found: Objects, true: Objects, overlap: float = 0.5) -> DetectionScores:
    """A detection is right if it has all attributes of a true object that no surer one has taken,
    and their boxes' intersection over union is at least `overlap`.
    """
    if len(found.presence) != len(true.presence) or not np.any(true.presence):
        raise InputError("detections are scored on the same scenes, with at least one true object")
    category, confidence = categories_of(found)
    truth = np.where(true.presence > 0, categories_of(true)[0], -1)
    fit = _overlaps(found.boxes, true.boxes)
    fit[(fit < overlap) | (category[:, :, None] != truth[:, None])] = -1
    right = _matched(fit, confidence)

    scores = []
    for each in np.unique(truth[truth >= 0]):
        own = (category == each) & (confidence > 0)
        hits = np.cumsum(right[own][np.argsort(-confidence[own], kind="stable")])
        recall, precision = hits / (truth == each).sum(), hits / np.arange(1, len(hits) + 1)
        envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        scores.append((envelope[np.searchsorted(recall, _RECALLS)].mean(), recall.max(initial=0)))
    return DetectionScores(*np.mean(scores, axis=0).tolist())


def _matched(
    fit: Float[np.ndarray, "scenes found true"], confidence: Float[np.ndarray, "scenes found"]
) -> Bool[np.ndarray, "scenes found"]:
    """From the surest down, each detection takes the free true object that it fits best."""
    scenes = np.arange(len(fit))
    right = np.zeros(confidence.shape, bool)
    for slot in np.argsort(-confidence, axis=1, kind="stable").T:
        best = fit[scenes, slot].argmax(axis=1)
        taken = right[scenes, slot] = fit[scenes, slot, best] >= 0
        fit[scenes[taken], :, best[taken]] = -1
    return right


def _overlaps(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "scenes found true"]:
    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.maximum(high - low, 0).prod(axis=-1)

    (a_low, a_high), (b_low, b_high) = (
        np.split(boxes.astype(float), 2, axis=-1) for boxes in (a[:, :, None], b[:, None])
    )
    shared = area(np.maximum(a_low, b_low), np.minimum(a_high, b_high))
    return shared / np.maximum(area(a_low, a_high) + area(b_low, b_high) - shared, 1e-12)


class FoundShares(NamedTuple):
    """Over all objects, of the detections with a presence of at least 0.5."""

    precision: float
    recall: float


def centre_scores(found: Objects, true: Objects) -> FoundShares:
    """A detection is right if it has all attributes of a true object that no surer one has taken,
    and its centre lies within the ellipse in that object's box.
    """
    category, confidence = categories_of(found)
    truth = np.where(true.presence > 0, categories_of(true)[0], -1)
    halves = np.maximum(true.boxes[..., 2:] - true.boxes[..., :2], 1)[:, None] / 2
    fit = 1 - np.linalg.norm((found.centres[:, :, None] - true.centres[:, None]) / halves, axis=-1)
    counted = found.presence >= 0.5
    fit[(category[:, :, None] != truth[:, None]) | ~counted[..., None]] = -1
    right = _matched(fit, confidence).sum()
    return FoundShares(float(right / max(counted.sum(), 1)), float(right / (truth >= 0).sum()))
