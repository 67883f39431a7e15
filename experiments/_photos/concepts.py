"""Ten yes-or-no concepts about photographs, and the split on which each is learnt.

The concepts are ours, and can all be written as rules, which favours rules. Their truth comes from
annotated boxes by plain NumPy, so that it does not depend on the engine that it tests.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nesyjax.core.percepts import NamedObjects, image_sizes_of
from nesyjax.errors import InputError

PERSON = ("person",)
FURNITURE = ("chair", "couch", "dining table")
VEHICLES = ("airplane", "bicycle", "boat", "bus", "car", "motorcycle", "train", "truck")  # COCO's
NAMES = (*PERSON, *FURNITURE, *VEHICLES)  # all that the written rules use
MOST_TRAINING = 20  # photographs of a class
_TALL = 0.6  # of the image's height


class Photo(NamedTuple):
    """One photograph's annotated objects. Boxes are (left, top, right, bottom), from 0 to 1."""

    names: np.ndarray
    boxes: Float[np.ndarray, "objects 4"]

    def of(self, names: Sequence[str]) -> Float[np.ndarray, "_objects 4"]:
        return self.boxes[np.isin(self.names, names)]

    @property
    def people(self) -> Float[np.ndarray, "_objects 4"]:
        return self.of(PERSON)


class Concept(NamedTuple):
    """A concept's name, its rule as a person would write it, and its truth in one photograph."""

    name: str
    rule: str
    holds: Callable[[Photo], bool | np.bool_]


def _overlapping(first: np.ndarray, second: np.ndarray) -> Bool[np.ndarray, "_first _second"]:
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    return (high > low).all(axis=-1)


def _largest_is_person(photo: Photo) -> bool:
    areas = (photo.boxes[:, 2:] - photo.boxes[:, :2]).prod(axis=1)
    return bool(len(areas)) and photo.names[areas.argmax()] in PERSON


def _set(names: Sequence[str]) -> str:
    return "{" + ", ".join(json.dumps(each) if " " in each else each for each in names) + "}"


CONCEPTS = (
    Concept("a person", "some a (a.category = person)", lambda photo: len(photo.people) > 0),
    Concept(
        "a chair, couch or table",
        f"some a (a.category in {_set(FURNITURE)})",
        lambda photo: len(photo.of(FURNITURE)) > 0,
    ),
    Concept(
        "a vehicle and no person",
        f"some a (a.category in {_set(VEHICLES)}) and no a (a.category = person)",
        lambda photo: len(photo.of(VEHICLES)) > 0 and not len(photo.people),
    ),
    Concept(
        "three or more people",
        "at least 3 a (a.category = person)",
        lambda photo: len(photo.people) >= 3,
    ),
    Concept(
        "exactly one person",
        "exactly 1 a (a.category = person)",
        lambda photo: len(photo.people) == 1,
    ),
    Concept(
        "a person in the left third",
        "some a (a.category = person and a.x < 33.333%)",
        lambda photo: (photo.people[:, ::2].mean(axis=1) < 1 / 3).any(),
    ),
    Concept(
        "a person who fills 60% of the height",
        "some a (a.category = person and a.height >= 60%)",
        lambda photo: (photo.people[:, 3] - photo.people[:, 1] >= _TALL).any(),
    ),
    Concept(
        "two people who overlap",
        "some a, b (a.category = person and b.category = person and a overlaps b)",
        lambda photo: np.triu(_overlapping(photo.people, photo.people), 1).any(),
    ),
    Concept(
        "a person who overlaps a vehicle",
        f"some a, b (a.category = person and b.category in {_set(VEHICLES)} and a overlaps b)",
        lambda photo: _overlapping(photo.people, photo.of(VEHICLES)).any(),
    ),
    Concept(
        "the largest object is a person",
        "some a (a.category = person and a is largest)",
        _largest_is_person,
    ),
)


def photos_of(annotated: NamedObjects) -> list[Photo]:
    """Returns the photographs of annotations that have a category and their images' sizes."""
    sizes = np.asarray(image_sizes_of(annotated), float)
    if "category" not in annotated.vocabulary or not (sizes > 0).all():
        raise InputError("the concepts need each object's category and each image's size")
    shares = annotated.attributes[list(annotated.vocabulary).index("category")]
    names = np.array(annotated.vocabulary["category"])[shares.argmax(axis=-1)]
    boxes = annotated.boxes / np.tile(sizes, 2)[:, None]
    rows = zip(names, boxes, annotated.presence > 0, strict=True)
    return [Photo(own[there], corners[there]) for own, corners, there in rows]


def truth_of(concept: Concept, photos: Sequence[Photo]) -> Bool[np.ndarray, " photos"]:
    return np.array(list(map(concept.holds, photos)), bool)


def split_rows(
    y: np.ndarray, seed: int, most: int = MOST_TRAINING
) -> tuple[Int[np.ndarray, " _train"], Int[np.ndarray, " _test"]]:
    """Returns rows to train on, up to `most` of a class and half of it, and the rest to test on."""
    rng = np.random.default_rng(seed)
    classes = [rng.permutation(np.flatnonzero(y == each)) for each in np.unique(y)]
    train = np.sort(np.concatenate([rows[: min(most, len(rows) // 2)] for rows in classes]))
    return train, np.setdiff1d(np.arange(len(y)), train)
