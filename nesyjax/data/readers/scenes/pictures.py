"""Finds the image of each annotated scene."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nesyjax.data.readers.folders import files_under
from nesyjax.data.readers.images import ENDINGS
from nesyjax.data.readers.scenes.records import Scene
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError

_USUAL_FOLDERS = (".", "images", "data", "JPEGImages", "../JPEGImages", "../images")


def with_images(
    scenes: Sequence[Scene], images: Path | None, name: str, tell: Tell
) -> list[tuple[Scene, Path]]:
    """By its path, or else by its base name if that is unique. Scenes with none are left out."""
    if images and not images.is_dir():
        raise InputError(f"{images} is not a folder")

    @functools.cache
    def by_stem(folder: Path) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for file in files_under(folder) if folder.is_dir() else ():
            if file.suffix.lower() in ENDINGS:
                found[stem_of(file.name)].append(file)
        return found

    def find(scene: Scene) -> Path | None:
        stated = PurePosixPath(scene.name.replace("\\", "/"))
        folders = [images] if images else [scene.folder / each for each in _USUAL_FOLDERS]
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
            raise InputError(f"{absent}; --images names its folder")
        tell(f"{absent}; left out the {len(missing):,} of {len(scenes):,} scenes with no image")
    return [(scene, path) for scene, path in zip(scenes, paths, strict=True) if path]


def stem_of(name: str) -> str:
    """COCO's files are named by their ids, with zeros in front."""
    path = PurePosixPath(name.replace("\\", "/"))
    stem = path.stem if path.suffix.lower() in ENDINGS else path.name
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem
