"""The record that every reader of scenes fills, the checks that they share, and its arrays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nesyjax.core.percepts import UNSTATED, NamedObjects, Vocabulary
from nesyjax.errors import InputError

MAX_OBJECTS = 100  # in one scene: as many as COCO's own scoring takes
MAX_VALUES = 2048  # of one attribute; LVIS has 1,203 categories
MAX_RELATIONS = 64  # names; Visual Genome is mostly used with 50
PERCENT_SIZE = (100.0, 100.0)  # of an image whose boxes are known only as shares of its sides
_MAX_BYTES = 2**32  # of the arrays; COCO's 118,000 training scenes take half of it


class Annotation(NamedTuple):
    """One annotated object. A point has a box with no size, and a detection has a score below 1."""

    box: tuple[float, ...]  # left, top, right, bottom
    attributes: dict[str, str]
    score: float = 1.0

    @property
    def is_point(self) -> bool:
        return self.box[:2] == self.box[2:]


class Scene(NamedTuple):
    """One image's annotations.

    Attributes:
        name: of its image's file, or its id if it names none.
        size: the stated height and width; 0 where there is none.
        relations: triples such as (0, "holds", 2), of places in `objects`.
        fields: what else the file says of it, such as its class.
        folder: of the file that it is from.
        in_percent: its boxes are in per cent of the image's sides, whose lengths are not known.
    """

    name: str
    objects: list[Annotation]
    size: tuple[float, ...] = (0, 0)
    relations: tuple[tuple[int, str, int], ...] = ()
    fields: Mapping[str, Any] = {}
    folder: Path = Path()
    in_percent: bool = False

    def in_pixels(self, size: tuple[int, ...]) -> "Scene":
        """Returns the scene with its boxes in pixels, given its image's height and width."""
        if not self.in_percent:
            return self
        scale = np.tile(np.divide(size, PERCENT_SIZE)[::-1], 2)
        objects = [each._replace(box=tuple((scale * each.box).tolist())) for each in self.objects]
        return self._replace(objects=objects, size=size, in_percent=False)

    def select(self, kept: list[int]) -> "Scene":
        """Returns the scene with only these objects, and the relations among them."""
        place = {old: new for new, old in enumerate(kept)}
        relations = [(place.get(i), name, place.get(j)) for i, name, j in self.relations]
        whole: Any = tuple(triple for triple in relations if None not in triple)
        return self._replace(objects=[self.objects[i] for i in kept], relations=whole)


def parse_numbers(values: Any, count: int, place: str, meaning: str) -> tuple[float, ...]:
    """Parses `count` finite numbers, which may be text. An error says `meaning` of them."""
    try:
        found = tuple(map(float, values)) if isinstance(values, list | tuple | np.ndarray) else ()
    except (TypeError, ValueError, OverflowError):
        found = ()
    if len(found) != count or not all(map(math.isfinite, found)):
        raise InputError(f"{place}: {meaning}; got {values!r:.80}")
    return found


def parse_bbox(bbox: Any, place: str) -> tuple[float, ...]:
    left, top, width, height = parse_numbers(bbox, 4, place, "bbox must be [x, y, width, height]")
    if min(width, height) < 0:
        raise InputError(f"{place}: bbox {bbox} has a negative width or height")
    return left, top, left + width, top + height


def parse_score(entry: Mapping[str, Any], place: str) -> float:
    if (given := entry.get("score", entry.get("confidence"))) is None:
        return 1.0
    (score,) = parse_numbers([given], 1, place, "its score must be a number")
    if not 0 <= score <= 1:
        raise InputError(f"{place}: its score must be from 0 to 1; got {score:g}")
    return score


def parse_size(height: Any, width: Any, place: str) -> tuple[float, ...]:
    return parse_numbers(
        [height or 0, width or 0], 2, place, "its height and width must be numbers"
    )


def parse_attributes(
    entry: Mapping[str, Any], skipped: Iterable[str], place: str, kinds: Any = str | bool
) -> dict[str, str]:
    """Returns an object's "attributes", and its other fields of these kinds, but for ids."""
    given = entry.get("attributes") or {}
    if not isinstance(given, dict) or any(isinstance(v, dict | list) for v in given.values()):
        raise InputError(f'{place}: "attributes" must give each name one value; got {given!r:.80}')
    loose = {name: value for name, value in plain_fields(entry).items() if isinstance(value, kinds)}
    found = {name: value for name, value in loose.items() if not _is_id(name)} | given
    kept = found.keys() - set(skipped)
    return {name: str(found[name]) for name in found if name in kept and found[name] is not None}


def plain_fields(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that hold one word or number, which may be a NumPy scalar."""
    fields = {name: v.item() if isinstance(v, np.generic) else v for name, v in entry.items()}
    return {name: value for name, value in fields.items() if isinstance(value, str | int | float)}


def _is_id(name: str) -> bool:
    return str(name).casefold().rpartition("_")[2] in ("id", "uuid", "index")


def vocabulary_of(scenes: Sequence[Scene], name: str, unstated: bool) -> Vocabulary:
    """Lists each attribute's sorted values. With `unstated`, a missing value counts as one."""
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
    """Turns scenes into arrays. An attribute whose value the vocabulary lacks is all zeros."""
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
        sizes = np.array([scene.size[::-1] for scene in scenes], np.float32).clip(0)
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
        presence,
        centres,
        boxes,
        tuple(attributes),
        vocabulary=vocabulary,
        relations=relations,
        image_sizes=sizes,
    )
