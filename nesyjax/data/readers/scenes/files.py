"""Reads a file or folder of annotated scenes in any format, and finds their images."""

import collections
import functools
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from nesyjax.data.readers.folders import files_under
from nesyjax.data.readers.images import ENDINGS as IMAGE_ENDINGS
from nesyjax.data.readers.scenes.formats import from_json, voc_scene
from nesyjax.data.readers.scenes.records import MAX_OBJECTS, Scene
from nesyjax.data.readers.scenes.yolo import (
    SETTINGS_ENDINGS,
    image_folder,
    label_files,
    yolo_scenes,
)
from nesyjax.data.readers.source import Tell
from nesyjax.data.readers.text import Text, ending_of, read_json
from nesyjax.errors import InputError, option

ENDINGS = (".json", ".xml")
_BESIDE_YOLO = "notes.json"  # Label Studio adds it to YOLO's files
_USUAL_FOLDERS = (".", "images", "data", "JPEGImages", "../JPEGImages", "../images")


def read_annotations(
    path: Path, tell: Tell, crowds: bool = False, categories: Mapping[str, str] | None = None
) -> tuple[list[Scene], dict[str, str]]:
    """Reads a file, or all under a folder, into scenes and the names of COCO's category ids.

    `categories` gives such names from elsewhere, since detection results hold only ids.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    known = dict(categories or {})
    files, labels = _annotation_files(path)
    if labels:
        scenes = yolo_scenes(labels, str(path), tell, whole_folders=labels != [path])
        return filter_objects(scenes, str(path), tell), known
    if not files:
        raise InputError(f"{path} holds no annotations in JSON, XML or YOLO's text files")
    scenes = []
    for file in files:
        if ending_of(file) == ".xml":
            scenes.append(voc_scene(file))
            continue
        found, named = from_json(read_json(Text(file, None, tell)), str(file), tell, crowds, known)
        scenes += [scene._replace(folder=file.parent) for scene in found]
        known |= named
    return filter_objects(scenes, str(path), tell), known


def is_annotations(path: Path, kind: str | None) -> bool:
    """Says whether it is XML, YOLO's settings, or a folder of annotations with no images.

    With `kind` "percepts", or beside `labels` as YOLO has them, it may hold `images` too. With that
    kind, a text file is YOLO's.
    """
    if not path.is_dir():
        ending = path.suffix.lower()
        return ending in (".xml", *SETTINGS_ENDINGS) or (ending, kind) == (".txt", "percepts")
    files = files_under(path) if kind in (None, "percepts") else []
    endings = set(map(ending_of, files))
    is_yolo = (path / "images").is_dir() and (path / "labels").is_dir()
    if not (kind or is_yolo or endings.isdisjoint(IMAGE_ENDINGS)):
        return False
    return not endings.isdisjoint(ENDINGS) or bool(label_files(files))


def _annotation_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files in JSON or XML, and YOLO's. A folder with both gives the former."""
    if path.is_dir():
        every = files_under(path)
        files = [file for file in every if ending_of(file) in ENDINGS]
        return files, label_files(every) if all(f.name == _BESIDE_YOLO for f in files) else []
    if path.suffix.lower() in SETTINGS_ENDINGS:
        return [], label_files(files_under(path.parent))
    if path.suffix.lower() == ".txt" and (label_files([path]) or not path.stat().st_size):
        return [], [path]
    return [path], []


def filter_objects(scenes: list[Scene], name: str, tell: Tell) -> list[Scene]:
    """Drops boxes with no width or no height, and all but a scene's surest `MAX_OBJECTS`."""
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
        checked.append(scene.select(kept[:MAX_OBJECTS]))
    if flat:
        tell(f"{name}: skipped {len(flat):,} with no width or no height, as a box of {flat[0]}")
    return _merge_spellings(checked, name, tell)


def _merge_spellings(scenes: list[Scene], name: str, tell: Tell) -> list[Scene]:
    """Gives values that differ only in spaces or Unicode's form their commonest spelling."""
    every = [each.attributes for scene in scenes for each in scene.objects]
    counts = collections.Counter(pair for own in every for pair in own.items())
    usual: dict[tuple[str, str], str] = {}
    alike: dict[tuple[str, str], str] = {}
    merged, twins = {}, []
    for (field, value), _ in counts.most_common():
        key = " ".join(unicodedata.normalize("NFC", value).split())
        loose = unicodedata.normalize("NFKC", key).casefold().rstrip(".")
        if (first := usual.setdefault((field, key), value)) != value:
            merged[field, value] = first
        elif (first := alike.setdefault((field, loose), value)) != value:
            twins.append(f"{first!r} and {value!r}")
    if twins:  # case may matter, as it does for letters
        tell(f"{name}: {len(twins):,} pairs of values look alike and stay apart, as {twins[0]} do")
    if merged:
        tell(f"{name}: read {len(merged):,} spellings, such as {min(merged)[1]!r}, as others")
        for own in every:
            own |= {field: merged.get((field, value), value) for field, value in own.items()}
    return scenes


def find_images(
    scenes: Sequence[Scene], images: Path | None, name: str, tell: Tell
) -> list[tuple[Scene, Path]]:
    """Pairs scenes with images, by path or else by unique base name. Others are left out."""
    if images and not images.is_dir():
        raise InputError(f"{images} is not a folder")

    @functools.cache
    def by_stem(folder: Path) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for file in files_under(folder) if folder.is_dir() else ():
            if file.suffix.lower() in IMAGE_ENDINGS:
                found[stem_of(file.name)].append(file)
        return found

    def find(scene: Scene) -> Path | None:
        stated = PurePosixPath(scene.name.replace("\\", "/"))
        usual = [image_folder(scene.folder), *(scene.folder / each for each in _USUAL_FOLDERS)]
        folders = [images] if images else usual
        if exact := next((f / stated for f in folders if (f / stated).is_file()), None):
            return exact
        for folder in folders:
            alike = by_stem(folder).get(stem_of(scene.name), [])
            alike = [file for file in alike if file.name == stated.name] or alike
            if len(alike) > 1:
                raise InputError(
                    f"{name} lists {scene.name}, which may be {alike[0]} or {alike[1]}"
                )
            if alike:
                return alike[0]
        return None

    paths = list(map(find, scenes))
    if missing := [scene for scene, path in zip(scenes, paths, strict=True) if path is None]:
        absent = f"{name} lists {missing[0].name}, which is not in {images or missing[0].folder}"
        # Annotations often cover more than was downloaded; without a named folder, it is a slip.
        if not images or len(missing) == len(scenes):
            raise InputError(f"{absent}; " + option("images") + " names its folder")
        tell(f"{absent}; left out the {len(missing):,} of {len(scenes):,} scenes with no image")
    return [(scene, path) for scene, path in zip(scenes, paths, strict=True) if path]


def stem_of(name: str) -> str:
    """Returns an image's base name, without the zeros that COCO puts in front of an id."""
    path = PurePosixPath(name.replace("\\", "/"))
    stem = path.stem if path.suffix.lower() in IMAGE_ENDINGS else path.name
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem
