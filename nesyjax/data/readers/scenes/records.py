"""What every reader of scenes gives, and the checks that they share."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nesyjax.errors import InputError

MAX_OBJECTS = 100  # in one scene: as many as COCO's own scoring takes
MAX_VALUES = 2048  # of one attribute; LVIS has 1,203 categories
MAX_RELATIONS = 64  # names; Visual Genome is mostly used with 50
CATEGORY = "category"  # the attribute that COCO's categories and VOC's names become


class Annotation(NamedTuple):
    """One object. A point has a box with no size, and a detection has a score below 1."""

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
    """

    name: str
    objects: list[Annotation]
    size: tuple[float, ...] = (0, 0)
    relations: tuple[tuple[int, str, int], ...] = ()
    fields: Mapping[str, Any] = {}
    folder: Path = Path()


def numbers(values: Any, count: int, place: str, meaning: str) -> tuple[float, ...]:
    """Numbers may be written as text. `meaning` says what they should have been."""
    try:
        found = tuple(map(float, values)) if isinstance(values, list | tuple | np.ndarray) else ()
    except (TypeError, ValueError, OverflowError):
        found = ()
    if len(found) != count or not all(map(math.isfinite, found)):
        raise InputError(f"{place}: {meaning}; got {values!r:.80}")
    return found


def corners(bbox: Any, place: str) -> tuple[float, ...]:
    left, top, width, height = numbers(bbox, 4, place, "bbox must be [x, y, width, height]")
    if min(width, height) < 0:
        raise InputError(f"{place}: bbox {bbox} has a negative width or height")
    return left, top, left + width, top + height


def score_of(entry: Mapping[str, Any], place: str) -> float:
    if (given := entry.get("score", entry.get("confidence"))) is None:
        return 1.0
    (score,) = numbers([given], 1, place, "its score must be a number")
    if not 0 <= score <= 1:
        raise InputError(f"{place}: its score must be from 0 to 1; got {score:g}")
    return score


def stated_size(height: Any, width: Any, place: str) -> tuple[float, ...]:
    return numbers([height or 0, width or 0], 2, place, "its height and width must be numbers")


def described(
    entry: Mapping[str, Any], skipped: Iterable[str], place: str, kinds: Any = str | bool
) -> dict[str, str]:
    """The entries of its "attributes", and its other fields of these kinds."""
    given = entry.get("attributes") or {}
    if not isinstance(given, dict) or any(isinstance(v, dict | list) for v in given.values()):
        raise InputError(f'{place}: "attributes" must give each name one value; got {given!r:.80}')
    loose = {name: value for name, value in plain_fields(entry).items() if isinstance(value, kinds)}
    found = {name: value for name, value in loose.items() if not _is_id(name)} | given
    kept = found.keys() - set(skipped)
    return {name: str(found[name]) for name in found if name in kept and found[name] is not None}


def plain_fields(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Those that hold one word or number, which in Python may be NumPy's."""
    fields = {name: v.item() if isinstance(v, np.generic) else v for name, v in entry.items()}
    return {name: value for name, value in fields.items() if isinstance(value, str | int | float)}


def _is_id(name: str) -> bool:
    return str(name).casefold().rpartition("_")[2] in ("id", "uuid", "index")
