"""Annotated images, checked and brought to a detector's size."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nesyjax.core.inputs import take
from nesyjax.core.percepts import CATEGORY, NamedObjects, Vocabulary
from nesyjax.data.encoding.resampling import resample_image
from nesyjax.data.readers.images import read_image
from nesyjax.data.readers.scenes.files import find_images, read_annotations
from nesyjax.data.readers.scenes.records import Scene, as_objects, vocabulary_of
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError

_SURE = 0.5  # the score from which another detector's result is taken for an object
_FRACTIONS = 1.5  # pixels; boxes that all end before this are shares of the image's sides
_CROWDED = 0.1  # the quantile of the distances to the nearest point that stands for their size
_LONE_SIDE = 1 / 8  # of the image, for the size of points that have no neighbours


class Annotated(NamedTuple):
    """Images with their objects, in the pixels of each upright image.

    Attributes:
        points: the annotations were centres, so all boxes have one size, which is a guess.
    """

    paths: list[Path]
    shapes: Int[np.ndarray, "images 3"]
    objects: NamedObjects
    points: bool

    @property
    def shares(self) -> Float[np.ndarray, " objects"]:
        """The longer side of each object, as a share of its image's longer side."""
        boxes = self.objects.boxes
        sides = (boxes[..., 2:] - boxes[..., :2]).max(axis=-1)
        return (sides / self.shapes[:, :2].max(axis=1, keepdims=True))[self.objects.presence > 0]

    def select(self, rows: np.ndarray) -> "Annotated":
        paths = [self.paths[row] for row in rows]
        return Annotated(paths, self.shapes[rows], take(self.objects, rows), self.points)

    def objects_at(self, shape: tuple[int, ...]) -> NamedObjects:
        """Returns the objects as they lie once each image is resized to `shape`."""
        scale = (np.array(shape[1::-1]) / self.shapes[:, None, 1::-1]).astype(np.float32)
        boxes = (self.objects.boxes * np.tile(scale, 2)).clip(
            0, np.array(shape[1::-1] * 2, np.float32)
        )
        centres = self.objects.centres * scale
        if not self.points:  # a box that the edge cuts has its centre in the visible part
            centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        sizes = np.tile(np.array(shape[1::-1], np.float32), (len(boxes), 1))
        return self.objects._replace(centres=centres, boxes=boxes, image_sizes=sizes)


@dataclasses.dataclass(frozen=True)
class ResizedImages(Sequence[np.ndarray]):
    """Image files as a sequence of uint8 arrays of one shape. Each is read on demand."""

    paths: Sequence[Path]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        path = self.paths[index]
        return np.rint(resample_image(read_image(path), self.shape, str(path))).astype(np.uint8)


def read_annotated(
    path: Path, images: Path | None, crowds: bool, tell: Tell, like: Vocabulary | None = None
) -> Annotated:
    """Reads annotations and finds their images.

    Given the vocabulary `like`, objects have only its attributes, and its values come first.
    """
    name = str(path)
    found = find_images(read_annotations(path, tell, crowds)[0], images, name, tell)
    every = [each for scene, _ in found for each in scene.objects if each.score >= _SURE]
    if not every:
        raise InputError(f"{name} has no objects in its images")
    points = all(each.is_point for each in every)
    if not points and (stray := sum(each.is_point for each in every)):
        tell(f"{name}: skipped {stray:,} points among its boxes")
    scenes = []
    shapes = []
    for scene, image in found:
        kept = [i for i, o in enumerate(scene.objects) if o.score >= _SURE and o.is_point == points]
        shapes.append(read_image(image).shape)
        scenes.append(scene.select(kept).in_pixels(shapes[-1][:2]))
        _check_boxes(scenes[-1], image, shapes[-1], name, tell)
    vocabulary = vocabulary_of(scenes, name, unstated=False)
    if like:
        vocabulary = {
            k: tuple(dict.fromkeys(own + vocabulary.get(k, ()))) for k, own in like.items()
        }
    else:
        vocabulary = {k: own for k, own in vocabulary.items() if len(own) > 1 or k == CATEGORY}
    objects = as_objects(scenes, vocabulary or {CATEGORY: ("object",)}, name)
    objects = objects._replace(presence=np.float32(objects.presence > 0), relations={})
    annotated = Annotated([image for _, image in found], np.array(shapes), objects, points)
    return _guess_boxes(annotated) if points else annotated


def _check_boxes(scene: Scene, image: Path, shape: tuple[int, ...], name: str, tell: Tell) -> None:
    """Checks boxes on the upright image, which tools show even if they state the stored size."""
    if all(scene.size) and scene.size != shape[:2]:
        if scene.size[::-1] != shape[:2]:
            raise InputError(
                f"{name} says that {image} is {scene.size[1]:g} × {scene.size[0]:g} pixels, but "
                f"upright it is {shape[1]} × {shape[0]}"
            )
        tell(f"{name} states sizes before EXIF rotation; its boxes were read on upright images")
    boxes = np.reshape([each.box for each in scene.objects], (-1, 4))
    sized = (boxes[:, 2:] > boxes[:, :2]).all(axis=1, keepdims=True)
    before = np.where(sized, boxes[:, 2:] <= 0, boxes[:, 2:] < 0)
    if before.any() or (boxes[:, :2] >= shape[1::-1]).any():
        raise InputError(f"{name}: a box of {image} lies outside it")
    if len(boxes) and boxes.max() <= _FRACTIONS:
        raise InputError(f"{name}: the objects of {image} need places in pixels, not fractions")


def _guess_boxes(annotated: Annotated) -> Annotated:
    """Gives every point a box as large as the distance between points that are close together."""
    objects = annotated.objects
    sides = annotated.shapes[:, :2].max(axis=1)[:, None]
    nearest = []
    for centres, presence in zip(objects.centres / sides[..., None], objects.presence, strict=True):
        own = centres[presence > 0]
        distances = np.linalg.norm(own[:, None] - own, axis=-1)
        nearest += np.min(distances, axis=1, where=distances > 0, initial=np.inf).tolist()
    share = min(float(np.quantile(nearest, _CROWDED, method="lower")), _LONE_SIDE)
    corners = np.float32(share * sides[..., None] / 2 * np.array([-1, -1, 1, 1]))
    boxes = (np.tile(objects.centres, 2) + corners) * objects.presence[..., None]
    return annotated._replace(objects=objects._replace(boxes=boxes))
