"""Photographs with annotations or with class folders, and what networks see in them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import nesyjax
from experiments._photos.concepts import NAMES
from nesyjax.core.batching import resize
from nesyjax.core.percepts import CATEGORY, NamedObjects, Percepts
from nesyjax.data.readers.images import read_image
from nesyjax.data.readers.source import Tell
from nesyjax.features.pretrained.repository import Repository
from nesyjax.model.annotated import read_annotated
from nesyjax.scenes.detectors.pretrained_detector import needs_objects

_SUFFIXES = (".jpg", ".jpeg", ".png")


class Album(NamedTuple):
    """Photographs with their true objects, or else in folders that name their classes."""

    paths: list[Path]
    annotated: NamedObjects | None

    @property
    def labels(self) -> np.ndarray:
        return np.array([path.parent.name for path in self.paths])


@dataclasses.dataclass(frozen=True)
class _Files(Sequence[np.ndarray]):
    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        return read_image(self.paths[index])


def read_album(sources: list[Path], tell: Tell) -> Album:
    """Joins the sources of annotations. A photograph that comes again counts once."""
    in_folders = [path for path in sources[0].glob("*/*") if path.suffix.lower() in _SUFFIXES]
    if len(sources) == 1 and len({path.parent for path in in_folders}) > 1:
        return Album(sorted(in_folders), None)
    names: tuple[str, ...] = NAMES
    parts = []
    for source in sources:
        beside = source.parents[1] / source.stem.rpartition("_")[2]  # as COCO lays them out
        images = beside if source.is_file() and beside.is_dir() else None
        parts.append(read_annotated(source, images, False, tell, {CATEGORY: names}))
        names = parts[-1].objects.vocabulary[CATEGORY]
    slots = max(part.objects.presence.shape[1] for part in parts)
    padded = [_pad_objects(part.objects, slots, names, part.shapes) for part in parts]
    paths = [path for part in parts for path in part.paths]
    rows = np.sort(np.unique([path.name for path in paths], return_index=True)[1])
    objects = jax.tree.map(lambda *each: np.concatenate(each)[rows], *padded)
    return Album([paths[row] for row in rows], objects)


def perceive(album: Album, detector: str | None, objects: Any, encoder: str) -> Percepts:
    """Returns the encoder's features, beside the detector's objects or else the true ones."""
    files, found = _Files(album.paths), album.annotated
    features = nesyjax.cached_features(nesyjax.load_encoder(encoder), files)
    if detector is not None:
        if found is not None and objects is None and needs_objects(Repository(detector, None)):
            objects = found.vocabulary[CATEGORY]
        loaded: Any = nesyjax.load_detector(detector, objects=objects)
        return loaded.perceive(files)._replace(features=features)
    assert found is not None
    return Percepts(features, found)


def _pad_objects(
    objects: NamedObjects, slots: int, names: tuple[str, ...], shapes: np.ndarray
) -> NamedObjects:
    def widen(array: np.ndarray, axis: int, length: int) -> np.ndarray:
        return resize(array.swapaxes(0, axis), length).swapaxes(0, axis)

    categories = widen(objects.attributes[0], 2, len(names))
    *parts, categories = (widen(each, 1, slots) for each in (*objects[:3], categories))
    presence, centres, boxes = parts
    named: Any = {"vocabulary": {CATEGORY: names}, "image_sizes": np.float32(shapes[:, 1::-1])}
    return NamedObjects(presence, centres, boxes, (categories,), **named)
