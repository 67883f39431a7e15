"""Picks the reader for a file or folder of annotated scenes, and checks what it gives."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nesyjax.data.readers.folders import files_under
from nesyjax.data.readers.images import ENDINGS as IMAGE_ENDINGS
from nesyjax.data.readers.json_files import read_json
from nesyjax.data.readers.scenes.clevr import clevr_scenes
from nesyjax.data.readers.scenes.coco import coco_categories, coco_scenes, detected_scenes
from nesyjax.data.readers.scenes.records import MAX_OBJECTS, Scene
from nesyjax.data.readers.scenes.voc import voc_scene
from nesyjax.data.readers.source import Tell
from nesyjax.data.readers.text import Text, ending_of
from nesyjax.errors import InputError

ENDINGS = (".json", ".xml")


class Annotations(NamedTuple):
    """Scenes, and the name of each category's id if they are COCO's."""

    scenes: list[Scene]
    categories: Mapping[str, str]


def read_annotations(
    path: Path, tell: Tell, crowds: bool = False, categories: Mapping[str, str] | None = None
) -> Annotations:
    """A file, or all under a folder. `categories` names the ids of detection results."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    files = [path]
    if path.is_dir():
        files = [file for file in files_under(path) if ending_of(file) in ENDINGS]
    if not files:
        raise InputError(f"{path} holds no annotations in JSON or XML")
    scenes = []
    known = dict(categories or {})
    for file in files:
        if ending_of(file) == ".xml":
            scenes.append(voc_scene(file))
            continue
        found = from_json(read_json(Text(file, None, tell)), str(file), tell, crowds, known)
        scenes += [scene._replace(folder=file.parent) for scene in found.scenes]
        known |= found.categories
    return Annotations(checked_scenes(scenes, str(path), tell), known)


def is_annotations(path: Path, kind: str | None) -> bool:
    """A file of XML, or a folder of annotations with no images unless scenes are asked for."""
    if not path.is_dir():
        return path.suffix.lower() == ".xml"
    endings = set(map(ending_of, files_under(path))) if kind in (None, "percepts") else set()
    return not endings.isdisjoint(ENDINGS) and bool(kind or endings.isdisjoint(IMAGE_ENDINGS))


def holds_scenes(value: Any) -> bool:
    """Whether JSON's value has the form of one that `from_json` reads."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return isinstance(value[0].get("objects"), list) or {"image_id", "bbox"} <= set(value[0])
    return isinstance(value, dict) and any(
        isinstance(value.get(part), list) for part in ("scenes", "objects", "annotations")
    )


def from_json(
    value: Any, name: str, tell: Tell, crowds: bool, categories: Mapping[str, str]
) -> Annotations:
    if isinstance(value, dict) and isinstance(value.get("scenes"), list):
        return Annotations(clevr_scenes(value["scenes"], name), {})
    if isinstance(value, dict) and "objects" in value:
        return Annotations(clevr_scenes([value], name), {})
    if isinstance(value, dict):
        return Annotations(coco_scenes(value, name, tell, crowds), coco_categories(value, name))
    if not holds_scenes(value):
        raise InputError(f"{name} holds neither CLEVR's scenes nor COCO's annotations or results")
    if "objects" in value[0]:
        return Annotations(clevr_scenes(list(value), name), {})
    return Annotations(detected_scenes(list(value), name, categories), {})


def checked_scenes(scenes: list[Scene], name: str, tell: Tell) -> list[Scene]:
    """Without flat boxes, and with no more than a detector's surest objects."""
    if not scenes:
        raise InputError(f"{name} holds no scenes")
    flat = []
    checked = []
    for scene in scenes:
        boxes = [each.box for each in scene.objects]
        kept = [i for i, box in enumerate(boxes) if (box[0] == box[2]) == (box[1] == box[3])]
        flat += [scene.name] * (len(boxes) - len(kept))
        if len(kept) > MAX_OBJECTS:
            kept.sort(key=lambda i, scene=scene: -scene.objects[i].score)  # type: ignore[misc]
            if scene.objects[kept[MAX_OBJECTS]].score == 1:
                raise InputError(f"{name}: {scene.name} is over the limit of {MAX_OBJECTS} objects")
            tell(f"{name}: only the {MAX_OBJECTS} surest detections of an image were read")
        checked.append(with_objects(scene, kept[:MAX_OBJECTS]))
    if flat:
        tell(f"{name}: skipped {len(flat):,} with no width or no height, as a box of {flat[0]}")
    return checked


def with_objects(scene: Scene, kept: list[int]) -> Scene:
    place = {old: new for new, old in enumerate(kept)}
    relations = [(place.get(i), name, place.get(j)) for i, name, j in scene.relations]
    whole: Any = tuple(triple for triple in relations if None not in triple)
    return scene._replace(objects=[scene.objects[i] for i in kept], relations=whole)
