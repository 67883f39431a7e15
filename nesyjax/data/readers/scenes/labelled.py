"""Annotated scenes as examples to learn from: their objects, and a label for each scene."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from nesyjax.data.readers.arrays import from_memory
from nesyjax.data.readers.folders import find_splits, top_folder
from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.scenes.files import filter_objects, read_annotations, stem_of
from nesyjax.data.readers.scenes.formats import from_json
from nesyjax.data.readers.scenes.records import Scene, as_objects, vocabulary_of
from nesyjax.data.readers.scenes.yolo import LABELS
from nesyjax.data.readers.source import Chunk, Options, Source, Tell
from nesyjax.data.readers.tables import read_table
from nesyjax.data.readers.text import Text
from nesyjax.errors import InputError, option

_LABEL_FIELDS = (*LABEL_NAMES, "class_id")  # the last is CLEVR-Hans's
_NAME_COLUMNS = ("file", "file_name", "filename", "image", "image_id", "image_filename", "id")
_UNLABELLED = (
    'give each scene a field "label", put the files in a folder for each class, or name by '
    + option("label")
    + " another field, or a table of file names and labels"
)


def scene_source(value: Any, path: Path | None, y: Any, options: Options, tell: Tell) -> Source:
    """Returns the examples in JSON's `value`, or if that is None, in the annotations at `path`."""
    name, label = str(path or "x"), options.label
    root = path if path and path.is_dir() else None
    if value is None and path:
        scenes, categories = read_annotations(path, tell, options.crowds, options.categories)
    else:
        scenes, categories = from_json(value, name, tell, options.crowds, options.categories)
        scenes = filter_objects(scenes, name, tell)
    unlabelled = _UNLABELLED
    if y is None and label and Path(label).is_file():
        scenes, y = _from_table(scenes, Path(label), tell)
    elif y is None and not (y := _from_fields(scenes, label, name)):
        sorted_under = root if all(scene.folder != root for scene in scenes) else None
        y = _from_folders(scenes, sorted_under)
        if splits := find_splits(y or (), all(s.folder.parent != root for s in scenes)):
            y, unlabelled = None, f"{', '.join(splits)} are splits; take one, and " + _UNLABELLED
        elif y and not sorted_under:
            tell(f"{name}: took each image's folder, such as {y[0]}, for its label")
    objects = as_objects(scenes, vocabulary_of(scenes, name, unstated=True), name)
    source = from_memory(objects, y, None, tell, name)

    def chunks() -> Iterator[Chunk]:
        for chunk in source.chunks():
            yield chunk._replace(places=[scenes[row].name for row in chunk.places])

    return dataclasses.replace(source, chunks=chunks, unlabelled=unlabelled, categories=categories)


def _from_fields(scenes: Sequence[Scene], label: str | None, name: str) -> list[Any] | None:
    """Takes labels from a field of the scenes. A scene that lacks it has an empty label."""
    fields = {field.casefold(): field for scene in scenes for field in scene.fields}
    if label and label.casefold() not in fields:
        raise InputError(
            f"{label!r} is neither a file nor a field of the scenes of {name}, which have "
            f"{', '.join(fields.values()) or 'none'}"
        )
    wanted = [label.casefold()] if label else _LABEL_FIELDS
    field = next((fields[each] for each in wanted if each in fields), None)
    return [scene.fields.get(field, "") for scene in scenes] if field else None


def _from_folders(scenes: Sequence[Scene], root: Path | None) -> list[str] | None:
    """Takes labels from the folders in `root`, or else from those in the images' names."""
    if root:
        tops = [top_folder(scene.folder, root) for scene in scenes]
        return None if set(tops) == {LABELS} else tops  # YOLO's folder is no class
    folders = [PurePosixPath(scene.name.replace("\\", "/")).parent.name for scene in scenes]
    return folders if all(folders) and len(set(folders)) > 1 else None


def _from_table(scenes: Sequence[Scene], path: Path, tell: Tell) -> tuple[list[Scene], list[str]]:
    """Takes labels from a table of images' names or ids, and drops the scenes that it lacks."""
    table = read_table(
        path, Text(path, None, tell), Options(columns=_NAME_COLUMNS, decimal="."), tell
    )
    header = [each.casefold() for each in table.header or ()]
    at = next((header.index(each) for each in _LABEL_FIELDS if each in header), table.width - 1)
    key = next((header.index(each) for each in _NAME_COLUMNS if each in header), int(at == 0))
    if table.width < 2 or key == at:
        raise InputError(f"{path} must have a column of file names or ids, and one of labels")
    labels: dict[str, str] = {}
    for x, _, places, *_ in table.chunks():
        for image, label, place in zip(x[key].tolist(), x[at].tolist(), places, strict=True):
            if image and labels.setdefault(stem_of(str(image)), label) != label:
                raise InputError(f"{table.at(place)} gives {image} a second label")
    keys = [(stem_of(each.name), stem_of(str(each.fields.get("id", "")))) for each in scenes]
    by = int(sum(own[1] in labels for own in keys) > sum(own[0] in labels for own in keys))
    kept = [(scene, own[by]) for scene, own in zip(scenes, keys, strict=True) if own[by] in labels]
    if not kept:
        raise InputError(f"{path} names none of the scenes, such as {scenes[0].name}")
    if len(kept) < len(scenes):
        tell(f"{path} has no label for {len(scenes) - len(kept):,} scenes, which were left out")
    if unseen := len(labels.keys() - {key for _, key in kept}):
        tell(f"{path} names {unseen:,} images that have no annotations")
    return [scene for scene, _ in kept], [labels[key] for _, key in kept]
