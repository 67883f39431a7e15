"""Reads YOLO's annotations: a text file for each image, with one object on each line."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from nesyjax.core.percepts import CATEGORY
from nesyjax.data.readers.folders import find_splits
from nesyjax.data.readers.images import ENDINGS as IMAGE_ENDINGS
from nesyjax.data.readers.images import upright_size
from nesyjax.data.readers.scenes.records import (
    PERCENT_SIZE,
    Annotation,
    Scene,
    parse_numbers,
    parse_score,
)
from nesyjax.data.readers.source import Tell
from nesyjax.data.readers.text import Text, number_lines
from nesyjax.errors import InputError

LABELS = "labels"  # the folder that stands where `images` does in the path of an image
SETTINGS_ENDINGS = (".yaml", ".yml")
_USUAL_SETTINGS = ("data", "config", "dataset")  # tried before other YAML files in their folder
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
# Tools leave these among the labels: notes, and lists of images.
_NO_LABELS = re.compile(r"(readme.*|licen[cs]e.*|train|val|valid|test)\.txt", re.IGNORECASE)
_FOLDERS_SEARCHED = 4  # for names, upward from the labels: enough for root/labels/train/class
_BOX = 4  # numbers after the class; one more is a score, and still more are an outline
_OVERHANG = 0.5  # of the image, by which a box may stick out; further, the numbers are pixels
_LINE = "a line must be: class, x, y, width, height, with the last four from 0 to 1"


class _Classes(NamedTuple):
    """The name of each class's number, their file, and whether keypoints follow each box."""

    names: Mapping[int, str] = {}
    file: Path | None = None
    keypoints: bool = False


def label_files(files: Sequence[Path]) -> list[Path]:
    """Returns the text files of each folder in which some file starts as YOLO's labels do."""
    folders: dict[Path, list[Path]] = {}
    for file in files:
        other = file.name.lower() in _NAME_LISTS or _NO_LABELS.fullmatch(file.name)
        if file.suffix.lower() == ".txt" and not other:
            folders.setdefault(file.parent, []).append(file)
    return [file for own in folders.values() if any(map(_starts_with_box, own)) for file in own]


def yolo_scenes(files: Sequence[Path], name: str, tell: Tell, whole_folders: bool) -> list[Scene]:
    """Reads label files. In `whole_folders`, an image that has none is a scene with no objects."""
    classes_of = functools.cache(lambda folder: _find_classes(folder, tell))
    images_of = functools.cache(_images_by_stem)
    # Beside images, labels that have none are left over from images that were deleted.
    stale = {f for f in files if images_of(f.parent) and f.stem not in images_of(f.parent)}
    if stale:
        tell(f"{name}: left out {len(stale):,} files with no image, such as {min(stale).name}")
    scenes = []
    for file in (each for each in files if each not in stale):
        objects = [
            _parse_object(fields, classes_of(file.parent), f"{file}, line {number}")
            for number, fields in _rows(file, tell)
        ]
        scenes.append(_scene(file, objects, images_of(file.parent).get(file.stem)))
    folders = dict.fromkeys(file.parent for file in files) if whole_folders else {}
    labelled = {(file.parent, file.stem) for file in files}
    empty = [
        _scene(folder / f"{stem}.txt", [], image)
        for folder in folders
        for stem, image in images_of(folder).items()
        if (folder, stem) not in labelled
    ]
    if empty:
        tell(f"{name}: {len(empty):,} images have no labels, as {empty[0].name}, so no objects")
    if splits := find_splits(part for folder in folders for part in folder.parts[-2:]):
        tell(f"{name}: read {', '.join(splits)} together; name a split's folder to take one")
    return scenes + empty


def image_folder(labels: Path) -> Path:
    """Returns the folder of the images that belong to a folder of labels. It may be the same."""
    parts = list(labels.absolute().parts)
    for at in reversed(range(len(parts))):
        if parts[at].lower() == LABELS:
            for images in ("images", "Images", "JPEGImages"):
                if (found := Path(*parts[:at], images, *parts[at + 1 :])).is_dir():
                    return found
            break
    return labels


def _images_by_stem(labels: Path) -> dict[str, Path]:
    files = sorted(image_folder(labels).glob("[!.]*"))
    return {file.stem: file for file in files if file.suffix.lower() in IMAGE_ENDINGS}


def _scene(file: Path, objects: list[Annotation], image: Path | None) -> Scene:
    name, fields = image.name if image else file.stem, {"id": file.stem}
    scene = Scene(name, objects, PERCENT_SIZE, fields=fields, folder=file.parent, in_percent=True)
    return scene.in_pixels(upright_size(image)) if image else scene


def _rows(file: Path, tell: Tell) -> Iterator[tuple[int, list[str]]]:
    """Yields each line's number and fields. Commas may part the fields, or be decimal marks."""
    for lines in number_lines(Text(file, None, tell)) if file.stat().st_size else ():
        for number, line in lines:
            fields = re.sub(r",\s|;", " ", line.partition("#")[0]).split()
            if fields := fields[0].split(",") if len(fields) == 1 else fields:
                yield number, [each.replace(",", ".") for each in fields]


def _starts_with_box(file: Path) -> bool:
    try:
        _, fields = next(_rows(file, lambda line: None), (0, []))
        return len(list(map(float, fields))) > _BOX
    except ValueError:  # as is the InputError of a file that is no text
        return False


def _parse_object(fields: list[str], classes: _Classes, place: str) -> Annotation:
    number, *values = parse_numbers(fields, max(len(fields), _BOX + 1), place, _LINE)
    if classes.keypoints:
        values = values[:_BOX]
    score = parse_score({"score": values.pop()}, place) if len(values) % 2 else 1.0
    points = np.reshape(values, (-1, 2))
    if number < 0 or not number.is_integer() or np.abs(points - 1 / 2).max() > 1 / 2 + _OVERHANG:
        raise InputError(f"{place}: {_LINE}; got {' '.join(fields):.80}")
    if len(values) == _BOX:
        centre, sides = points
        if sides.min() < 0:
            raise InputError(f"{place}: its box has a negative width or height")
        points = np.array([centre - sides / 2, centre + sides / 2])
    if classes.file and int(number) not in classes.names:
        raise InputError(f"{place}: {classes.file} names no class {number:g}; they count from 0")
    corners = np.concatenate([points.min(axis=0), points.max(axis=0)]) * PERCENT_SIZE[0]
    category = classes.names.get(int(number), str(int(number)))
    return Annotation(tuple(corners.tolist()), {CATEGORY: category}, score)


def _find_classes(labels: Path, tell: Tell) -> _Classes:
    """Reads the nearest file of names, in the labels' folder or above it."""
    start = labels.resolve()
    for folder in [start, *start.parents][:_FOLDERS_SEARCHED]:
        settings = [file for ending in SETTINGS_ENDINGS for file in folder.glob(f"[!.]*{ending}")]
        for file in sorted(settings, key=lambda each: (each.stem not in _USUAL_SETTINGS, each)):
            if classes := _from_settings(file, tell):
                return classes
        for file in (folder / each for each in _NAME_LISTS):
            if file.is_file() and file.stat().st_size:
                lines = enumerate(Text(file, None, tell).whole().strip().splitlines())
                return _Classes({at: line.strip() for at, line in lines if line.strip()}, file)
    tell(f"{labels} has no data.yaml or classes.txt in or above it, so its classes are numbers")
    return _Classes()


def _from_settings(file: Path, tell: Tell) -> _Classes | None:
    text = "".join(Text(file, None, tell)) if file.stat().st_size else ""
    if not re.search(r"""(?m)(^|[{,])\s*["']?names["']?\s*:""", text):
        return None
    try:  # This loader builds only text, so a class called "no" keeps its name.
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not YAML: {' '.join(str(error).split()):.200}") from None
    if not isinstance(settings, dict) or "names" not in settings:
        return None
    names = settings["names"]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise InputError(f"{file}: names must be a list, or give each class's number a name")
    named = {int(number): name for number, name in names.items() if name}
    return _Classes(named, file, "kpt_shape" in settings)
