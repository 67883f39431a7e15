"""Reads COCO's annotations and its detection results."""

from collections.abc import Mapping
from typing import Any

from nesyjax.data.readers.scenes.records import (
    CATEGORY,
    Annotation,
    Scene,
    corners,
    described,
    numbers,
    plain_fields,
    score_of,
    stated_size,
)
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError

_CVAT = ("occluded", "rotation", "track_id", "keyframe")  # what it adds to every box
_OWN_FIELDS = ("area", "iscrowd", "ignore", "score", "confidence", "segmentation", "supercategory")
_NO_ATTRIBUTES = (*_CVAT, *_OWN_FIELDS, "file_name", "category_name", CATEGORY)


def coco_categories(coco: Any, name: str) -> dict[str, str]:
    """The name of each id."""
    listed = _entries(coco, "categories", name, "id", "name")
    return {str(each["id"]): str(each["name"]) for each in listed}


def coco_scenes(coco: Any, name: str, tell: Tell, crowds: bool) -> list[Scene]:
    categories = coco_categories(coco, name)
    listed = _entries(coco, "images", name, "id", "file_name")
    scenes = {str(each["id"]): _blank(each, f"{name}, {each['file_name']}") for each in listed}
    if len(scenes) < len(listed):
        raise InputError(f"{name}: two of its images have the same id")
    annotations = _entries(coco, "annotations", name, "image_id", "category_id")
    skipped = 0
    for index, entry in enumerate(annotations):
        place = f"{name}, annotations[{index}]"
        for field, known in (("image_id", scenes), ("category_id", categories)):
            if str(entry[field]) not in known:
                raise InputError(f"{place}: its {field}, {entry[field]!r}, is not listed")
        if not crowds and str(entry.get("iscrowd") or 0).casefold() not in ("0", "false"):
            skipped += 1
        else:
            scenes[str(entry["image_id"])].objects.append(_object(entry, categories, place))
    if skipped == len(annotations):
        raise InputError(f"{name} has no objects, only crowds; --crowds keeps them")
    if skipped:
        tell(f"{name}: skipped {skipped:,} marked as crowds; --crowds keeps them")
    return list(scenes.values())


def detected_scenes(results: list[Any], name: str, categories: Mapping[str, str]) -> list[Scene]:
    """Results list no images, so one with no detection is not among them."""
    scenes: dict[str, Scene] = {}
    for index, entry in enumerate(
        _entries({"results": results}, "results", name, "image_id", "category_id")
    ):
        image = str(entry["image_id"])
        blank = Scene(str(entry.get("file_name") or image), [], fields={"id": image})
        found = _object(entry, categories, f"{name}, results[{index}]")
        scenes.setdefault(image, blank).objects.append(found)
    return list(scenes.values())


def _entries(coco: Any, part: str, name: str, *fields: str) -> list[dict[str, Any]]:
    entries = coco.get(part) if isinstance(coco, dict) else None
    if not isinstance(entries, list) or not entries:
        raise InputError(f'{name} has no list of "{part}", as COCO files do')
    for index, entry in enumerate(entries):
        for field in fields:
            if not isinstance(entry, dict) or not isinstance(entry.get(field), str | int):
                raise InputError(f'{name}, {part}[{index}] has no "{field}"')
    return entries


def _blank(image: dict[str, Any], place: str) -> Scene:
    size = stated_size(image.get("height"), image.get("width"), place)
    return Scene(str(image["file_name"]), [], size, fields=plain_fields(image))


def _object(entry: dict[str, Any], categories: Mapping[str, str], place: str) -> Annotation:
    if isinstance(given := entry.get("attributes"), dict) and CATEGORY in given:
        raise InputError(f'{place}: no attribute may be called "{CATEGORY}"')
    point = entry.get("point") or entry.get("keypoints")
    if point and not entry.get("bbox"):
        point = point[:2] if isinstance(point, list) and len(point) == 3 else point
        box = 2 * numbers(point, 2, place, "with no bbox, it must have one point [x, y]")
    else:
        box = corners(entry.get("bbox"), place)
    number = str(entry["category_id"])
    category = categories.get(number) or str(entry.get("category_name") or number)
    attributes = {CATEGORY: category} | described(entry, _NO_ATTRIBUTES, place)
    return Annotation(box, attributes, score_of(entry, place))
