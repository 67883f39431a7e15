"""Parses annotations: CLEVR's JSON, COCO's annotations and results, and Pascal VOC's XML."""

import itertools
import re
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nesyjax.core.percepts import CATEGORY
from nesyjax.data.readers.scenes.records import (
    Annotation,
    Scene,
    parse_attributes,
    parse_bbox,
    parse_numbers,
    parse_score,
    parse_size,
    plain_fields,
)
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError, option

_CLEVR_NON_ATTRIBUTES = (
    "x",
    "y",
    "score",
    "confidence",
    "rotation",
    "z",
    "width",
    "height",
    "area",
)
_POSITIONS = ("pixel_coords", "position", "center", "centre")
_CVAT = ("occluded", "rotation", "track_id", "keyframe")  # what it adds to every box
_OWN_FIELDS = ("area", "iscrowd", "ignore", "score", "confidence", "segmentation", "supercategory")
_COCO_NON_ATTRIBUTES = (*_CVAT, *_OWN_FIELDS, "file_name", "category_name", CATEGORY)
_KEEP_CROWDS = option("crowds", True) + " keeps them"
_MAX_XML_BYTES = 2**24  # a hundred objects take about 30 kB
_SUPERSETS = {"gb2312": "gb18030", "shift_jis": "cp932"}  # which Windows writes under these names
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# These say how an object was annotated, not what it is.
_VOC_NON_ATTRIBUTES = frozenset(
    ("name", "truncated", "difficult", "occluded", "score", "confidence", "rotation", "track_id")
)


def holds_scenes(value: Any) -> bool:
    """Says whether JSON's value has the form of one that `from_json` reads."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return isinstance(value[0].get("objects"), list) or {"image_id", "bbox"} <= set(value[0])
    return isinstance(value, dict) and any(
        isinstance(value.get(part), list) for part in ("scenes", "objects", "annotations")
    )


def from_json(
    value: Any, name: str, tell: Tell, crowds: bool, categories: Mapping[str, str]
) -> tuple[list[Scene], dict[str, str]]:
    if isinstance(value, dict) and isinstance(value.get("scenes"), list):
        return _clevr_scenes(value["scenes"], name), {}
    if isinstance(value, dict) and "objects" in value:
        return _clevr_scenes([value], name), {}
    if isinstance(value, dict):
        return _coco_scenes(value, name, tell, crowds), _coco_categories(value, name)
    if not holds_scenes(value):
        raise InputError(f"{name} holds neither CLEVR's scenes nor COCO's annotations or results")
    if "objects" in value[0]:
        return _clevr_scenes(list(value), name), {}
    return _detected_scenes(list(value), name, categories), {}


def _clevr_scenes(entries: list[Any], name: str) -> list[Scene]:
    return [
        _clevr_scene(entry, index, f"{name}, scenes[{index}]")
        for index, entry in enumerate(entries)
    ]


def _clevr_scene(entry: Any, index: int, place: str) -> Scene:
    listed = entry.get("objects") if isinstance(entry, dict) else None
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise InputError(f'{place} has no list of "objects"')
    objects = [_clevr_object(each, f"{place}, objects[{at}]") for at, each in enumerate(listed)]
    return Scene(
        name=str(entry.get("image_filename") or entry.get("file_name") or index),
        objects=objects,
        size=parse_size(entry.get("height"), entry.get("width"), place),
        relations=_clevr_relations(entry, len(objects), place),
        fields=plain_fields(entry),
    )


def _clevr_object(entry: dict[str, Any], place: str) -> Annotation:
    """Reads an object. All with no position lie at one point, so that no spatial test holds."""
    if "bbox" in entry:
        box = parse_bbox(entry["bbox"], place)
    else:
        stated = (entry[name] for name in _POSITIONS if not isinstance(entry.get(name, ""), str))
        point = next(stated, [entry.get("x", 0), entry.get("y", 0)])
        point = point[:2] if isinstance(point, list | tuple) else point  # the third is the depth
        box = 2 * parse_numbers(point, 2, place, "its position must be [x, y]")
    return Annotation(
        box,
        parse_attributes(entry, _CLEVR_NON_ATTRIBUTES, place, str | int),
        parse_score(entry, place),
    )


def _clevr_relations(
    entry: dict[str, Any], count: int, place: str
) -> tuple[tuple[int, str, int], ...]:
    """Reads triples. CLEVR's `relationships["left"][j]` lists the objects left of object j."""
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


def _coco_categories(coco: Any, name: str) -> dict[str, str]:
    """Returns the name of each category's id."""
    listed = _entries(coco, "categories", name, "id", "name")
    return {str(each["id"]): str(each["name"]) for each in listed}


def _coco_scenes(coco: Any, name: str, tell: Tell, crowds: bool) -> list[Scene]:
    categories = _coco_categories(coco, name)
    listed = _entries(coco, "images", name, "id", "file_name")
    scenes = {
        str(each["id"]): _empty_scene(each, f"{name}, {each['file_name']}") for each in listed
    }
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
            scenes[str(entry["image_id"])].objects.append(_coco_object(entry, categories, place))
    if skipped == len(annotations):
        raise InputError(f"{name} has no objects, only crowds; " + _KEEP_CROWDS)
    if skipped:
        tell(f"{name}: skipped {skipped:,} marked as crowds; " + _KEEP_CROWDS)
    return list(scenes.values())


def _detected_scenes(results: list[Any], name: str, categories: Mapping[str, str]) -> list[Scene]:
    """Reads COCO's detection results. They list no images, so one with no detection is absent."""
    scenes: dict[str, Scene] = {}
    for index, entry in enumerate(
        _entries({"results": results}, "results", name, "image_id", "category_id")
    ):
        image = str(entry["image_id"])
        blank = Scene(str(entry.get("file_name") or image), [], fields={"id": image})
        found = _coco_object(entry, categories, f"{name}, results[{index}]")
        scenes.setdefault(image, blank).objects.append(found)
    return list(scenes.values())


def _entries(coco: Any, part: str, name: str, *fields: str) -> list[dict[str, Any]]:
    entries = coco.get(part) if isinstance(coco, dict) else None
    if not isinstance(entries, list) or not entries:
        raise InputError(f'{name} has no list of "{part}", as COCO files do')
    entries = list(entries)
    for (index, entry), field in itertools.product(enumerate(entries), fields):
        value = entry.get(field) if isinstance(entry, dict) else None
        if isinstance(value, float) and value.is_integer():  # an id from an array of floats
            entries[index] = entries[index] | {field: int(value)}
        elif not isinstance(value, str | int):
            raise InputError(f'{name}, {part}[{index}] has no "{field}"')
    return entries


def _empty_scene(image: dict[str, Any], place: str) -> Scene:
    size = parse_size(image.get("height"), image.get("width"), place)
    return Scene(str(image["file_name"]), [], size, fields=plain_fields(image))


def _coco_object(entry: dict[str, Any], categories: Mapping[str, str], place: str) -> Annotation:
    if isinstance(given := entry.get("attributes"), dict) and CATEGORY in given:
        raise InputError(f'{place}: no attribute may be called "{CATEGORY}"')
    point = entry.get("point") or entry.get("keypoints")
    if point and not entry.get("bbox"):
        point = point[:2] if isinstance(point, list) and len(point) == 3 else point
        box = 2 * parse_numbers(point, 2, place, "with no bbox, it must have one point [x, y]")
    else:
        box = parse_bbox(entry.get("bbox"), place)
    number = str(entry["category_id"])
    category = categories.get(number) or str(entry.get("category_name") or number)
    attributes = {CATEGORY: category} | parse_attributes(entry, _COCO_NON_ATTRIBUTES, place)
    return Annotation(box, attributes, parse_score(entry, place))


def voc_scene(path: Path) -> Scene:
    if path.stat().st_size > _MAX_XML_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_XML_BYTES:,} bytes for one image")
    contents = path.read_bytes()
    declared = re.match(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""", contents)
    encoding = declared[1].decode().lower() if declared else "utf-8"
    try:  # The parser itself decodes no East Asian encoding.
        text = contents.decode(_SUPERSETS.get(encoding, encoding)) if declared else contents
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not XML, or is not encoded as {encoding}: {error}") from None
    if root.tag != "annotation":
        raise InputError(f"{path} is XML, but not Pascal VOC's: it starts with <{root.tag}>")
    listed = enumerate(root.findall("object"), 1)
    fields = _texts(root)
    return Scene(
        name=fields.get("filename") or path.stem,
        objects=[_voc_object(each, f"{path}, object {number}") for number, each in listed],
        size=parse_size(root.findtext("size/height"), root.findtext("size/width"), str(path)),
        fields=fields | {"id": path.stem},
        folder=path.parent,
    )


def _voc_object(element: ElementTree.Element, place: str) -> Annotation:
    fields = _texts(element)
    if "name" not in fields:
        raise InputError(f"{place} has no <name>")
    box = [element.findtext(f"bndbox/{corner}") for corner in _CORNERS]
    if element.find("bndbox") is None and element.find("point") is not None:
        box = 2 * [element.findtext("point/x"), element.findtext("point/y")]
    left, top, right, bottom = parse_numbers(
        box, 4, place, f"<bndbox> must have {', '.join(_CORNERS)}"
    )
    if right < left or bottom < top:
        raise InputError(f"{place}: its box has a negative width or height")
    for pair in map(_texts, element.findall("attributes/attribute")):  # as CVAT writes them
        fields |= {pair["name"]: pair["value"]} if {"name", "value"} <= pair.keys() else {}
    attributes = {
        name: value
        for name, value in fields.items()
        if name not in _VOC_NON_ATTRIBUTES and (name, value) != ("pose", "Unspecified")
    }
    named = {CATEGORY: element.findtext("name", "").strip()} | attributes
    return Annotation((left, top, right, bottom), named, parse_score(fields, place))


def _texts(element: ElementTree.Element) -> dict[str, str]:
    return {each.tag: text for each in element if (text := (each.text or "").strip())}
