"""Reads scenes as CLEVR's JSON has them: each with a list of its objects."""

from numbers import Integral
from typing import Any

from nesyjax.data.readers.scenes.records import (
    Annotation,
    Scene,
    corners,
    described,
    numbers,
    plain_fields,
    score_of,
    stated_size,
)
from nesyjax.errors import InputError

_NO_ATTRIBUTES = ("x", "y", "score", "confidence", "rotation", "z", "width", "height", "area")
_POSITIONS = ("pixel_coords", "position", "center", "centre")


def clevr_scenes(entries: list[Any], name: str) -> list[Scene]:
    return [_scene(entry, index, f"{name}, scenes[{index}]") for index, entry in enumerate(entries)]


def _scene(entry: Any, index: int, place: str) -> Scene:
    listed = entry.get("objects") if isinstance(entry, dict) else None
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise InputError(f'{place} has no list of "objects"')
    objects = [_object(each, f"{place}, objects[{at}]") for at, each in enumerate(listed)]
    return Scene(
        name=str(entry.get("image_filename") or entry.get("file_name") or index),
        objects=objects,
        size=stated_size(entry.get("height"), entry.get("width"), place),
        relations=_relations(entry, len(objects), place),
        fields=plain_fields(entry),
    )


def _object(entry: dict[str, Any], place: str) -> Annotation:
    """Objects with no position all lie at one point, so that no spatial test holds."""
    if "bbox" in entry:
        box = corners(entry["bbox"], place)
    else:
        stated = (entry[name] for name in _POSITIONS if not isinstance(entry.get(name, ""), str))
        point = next(stated, [entry.get("x", 0), entry.get("y", 0)])
        point = point[:2] if isinstance(point, list | tuple) else point  # the third is the depth
        box = 2 * numbers(point, 2, place, "its position must be [x, y]")
    return Annotation(
        box, described(entry, _NO_ATTRIBUTES, place, str | int), score_of(entry, place)
    )


def _relations(entry: dict[str, Any], count: int, place: str) -> tuple[tuple[int, str, int], ...]:
    """CLEVR's `relationships["left"][j]` lists the objects that are left of object j."""
    try:
        triples = [
            (subject, name, target)
            for name, lists in (entry.get("relationships") or {}).items()
            for target, subjects in enumerate(lists)
            for subject in subjects
        ]
        triples += [(i, name, j) for i, name, j in entry.get("relations") or ()]
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f'{place}: "relationships" must give each name a list of objects for each object, '
            'and "relations" must hold triples such as [0, "holds", 2]'
        ) from None
    for subject, name, target in triples:
        if not all(
            isinstance(each, Integral) and 0 <= int(each) < count for each in (subject, target)
        ):
            raise InputError(
                f"{place}: {name!r} relates {subject!r} to {target!r}, but its {count} objects "
                "are numbered from 0"
            )
    return tuple((subject, str(name), target) for subject, name, target in triples)
