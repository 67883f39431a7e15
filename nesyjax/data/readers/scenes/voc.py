"""Reads Pascal VOC's annotations: one XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from nesyjax.data.readers.scenes.records import (
    CATEGORY,
    Annotation,
    Scene,
    parse_numbers,
    parse_score,
    parse_size,
)
from nesyjax.errors import InputError

_MAX_BYTES = 2**24  # a hundred objects take about 30 kB
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# These say how an object was annotated, not what it is.
_NO_ATTRIBUTES = frozenset(
    ("name", "truncated", "difficult", "occluded", "score", "confidence", "rotation", "track_id")
)


def voc_scene(path: Path) -> Scene:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_BYTES:,} bytes for one image")
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not XML: {error}") from None
    if root.tag != "annotation":
        raise InputError(f"{path} is XML, but not Pascal VOC's: it starts with <{root.tag}>")
    listed = enumerate(root.findall("object"), 1)
    fields = _texts(root)
    return Scene(
        name=fields.get("filename") or path.stem,
        objects=[_object(each, f"{path}, object {number}") for number, each in listed],
        size=parse_size(root.findtext("size/height"), root.findtext("size/width"), str(path)),
        fields=fields | {"id": path.stem},
        folder=path.parent,
    )


def _object(element: ElementTree.Element, place: str) -> Annotation:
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
        if name not in _NO_ATTRIBUTES and (name, value) != ("pose", "Unspecified")
    }
    named = {CATEGORY: element.findtext("name", "").strip()} | attributes
    return Annotation((left, top, right, bottom), named, parse_score(fields, place))


def _texts(element: ElementTree.Element) -> dict[str, str]:
    return {each.tag: text for each in element if (text := (each.text or "").strip())}
