"""The record of generated scenes, and `Domain`, which says how they look as Sketch or as Clevr."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from nesyjax.core.percepts import Objects


class Scenes(NamedTuple):
    """The ground truth of generated scenes. Objects are in drawing order, and padding comes last.

    Attributes:
        labels: the class within the task.
        shapes, colours: indices into the domain's names.
        positions: east and south of the scene's centre. One unit is a Sketch pixel.
        radii: of the circle around each object.
        rotations: in radians.
        cues: whether an object is filled in Sketch, or metal in Clevr. Each is a fair coin, except
            that a `hidden_cue` class sets that of its centre object.
        outlines: the width of the line inside a hollow shape's edge, if the domain has such shapes.
    """

    labels: Int[np.ndarray, " scenes"]
    present: Bool[np.ndarray, "scenes slots"]
    shapes: Int[np.ndarray, "scenes slots"]
    colours: Int[np.ndarray, "scenes slots"]
    positions: Float[np.ndarray, "scenes slots 2"]
    radii: Float[np.ndarray, "scenes slots"]
    rotations: Float[np.ndarray, "scenes slots"]
    cues: Bool[np.ndarray, "scenes slots"]
    outlines: Float[np.ndarray, "scenes slots"] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Domain:
    """The objects of a family of scenes, and how they are drawn.

    Attributes:
        name: as flags and results have it.
        shapes, colours: the names of each attribute's values.
        image_shape: (height, width, channels).
        radii, outlines: the ranges from which those of `Scenes` are drawn uniformly.
        render: `(scenes) -> images`.
        geometry: `(scenes) -> (centres, boxes)` in the image, of whole objects even if hidden.
        backdrop: `() -> image` of an empty scene, for a domain whose images are worth caching.
    """

    name: str
    shapes: tuple[str, ...]
    colours: tuple[str, ...]
    image_shape: tuple[int, int, int]
    radii: tuple[float, float]
    outlines: tuple[float, float] | None = None
    render: Callable[[Scenes], UInt8[np.ndarray, "scenes height width 3"]]
    geometry: Callable[[Scenes], tuple[Float[np.ndarray, "..."], Float[np.ndarray, "..."]]]
    backdrop: Callable[[], UInt8[np.ndarray, "height width 3"]] | None = None

    @property
    def kinds(self) -> int:
        """The number of pairs of a shape and a colour."""
        return len(self.shapes) * len(self.colours)

    def true_objects(self, scenes: Scenes) -> Objects:
        """Returns what a perfect detector would find, with one-hot shapes and colours."""
        centres, boxes = self.geometry(scenes)

        def mask(values: np.ndarray) -> np.ndarray:
            return (values * scenes.present[..., None]).astype(np.float32)

        return Objects(
            presence=scenes.present.astype(np.float32),
            centres=mask(centres),
            boxes=mask(np.clip(boxes, 0, self.image_shape[1::-1] * 2)),
            attributes=(
                mask(np.eye(len(self.shapes))[scenes.shapes]),
                mask(np.eye(len(self.colours))[scenes.colours]),
            ),
        )
