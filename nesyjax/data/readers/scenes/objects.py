"""Annotated scenes as the arrays that learners and detectors take."""

from collections.abc import Sequence

import numpy as np

from nesyjax.core.percepts import UNSTATED, NamedObjects, Vocabulary
from nesyjax.data.readers.scenes.records import MAX_RELATIONS, MAX_VALUES, Scene
from nesyjax.errors import InputError

_MAX_BYTES = 2**32  # of the arrays; COCO's 118,000 training scenes take half of it


def vocabulary_of(scenes: Sequence[Scene], name: str, unstated: bool) -> Vocabulary:
    """Attributes in order of appearance, with sorted values; `unstated` adds that one if needed."""
    objects = [each.attributes for scene in scenes for each in scene.objects]
    vocabulary = {}
    for attribute in dict.fromkeys(name for each in objects for name in each):
        values = {
            each.get(attribute, UNSTATED) for each in objects if unstated or attribute in each
        }
        if len(values) > MAX_VALUES:
            raise InputError(
                f"{name}: {attribute} has {len(values):,} values; the limit is {MAX_VALUES:,}"
            )
        vocabulary[attribute] = tuple(sorted(values))
    return vocabulary


def as_objects(scenes: Sequence[Scene], vocabulary: Vocabulary, name: str) -> NamedObjects:
    """An attribute whose value the vocabulary lacks is all zeros."""
    slots = (len(scenes), max(1, *(len(scene.objects) for scene in scenes)))
    names = sorted({relation for scene in scenes for _, relation, _ in scene.relations})
    if len(names) > MAX_RELATIONS:
        raise InputError(f"{name} has {len(names):,} relations; the limit is {MAX_RELATIONS}")
    values = sum(map(len, vocabulary.values())) + len(names) * slots[1]
    if (size := 2 * slots[0] * slots[1] * values) > _MAX_BYTES:
        raise InputError(f"{name}: its objects take {size:,} bytes; the limit is {_MAX_BYTES:,}")
    counts = np.array([len(scene.objects) for scene in scenes])
    filled = np.nonzero(np.arange(slots[1]) < counts[:, None])
    every = [each for scene in scenes for each in scene.objects]
    presence = np.zeros(slots, np.float32)
    presence[filled] = [each.score for each in every]
    boxes = np.zeros((*slots, 4), np.float32)
    with np.errstate(over="ignore"):  # learners refuse what is not finite
        boxes[filled] = np.reshape([each.box for each in every], (-1, 4))
    attributes = []
    for attribute, own in vocabulary.items():
        place = {value: index for index, value in enumerate(own)}
        found = np.array([place.get(e.attributes.get(attribute, UNSTATED), -1) for e in every], int)
        attributes.append(np.zeros((*slots, len(own)), np.float16))
        attributes[-1][(*filled, found)] = found >= 0
    relations = {each: np.zeros((*slots, slots[1]), np.float16) for each in names}
    for index, scene in enumerate(scenes):
        for subject, relation, target in scene.relations:
            relations[relation][index, subject, target] = 1
    centres = boxes[..., :2] / 2 + boxes[..., 2:] / 2
    return NamedObjects(
        presence, centres, boxes, tuple(attributes), vocabulary=vocabulary, relations=relations
    )
