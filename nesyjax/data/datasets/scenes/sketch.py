"""Sketch: small flat scenes whose class is the arrangement of a few coloured shapes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nesyjax.data.datasets.scenes.domain import Domain
from nesyjax.data.datasets.scenes.drawing import Figures, bounding_boxes, draw
from nesyjax.data.datasets.scenes.placement import Placements

_SIDES = {"square": 4, "triangle": 3, "circle": 0, "pentagon": 5}  # 0 draws a circle
_RGB = {
    "blue": (40, 90, 255),
    "red": (235, 40, 40),
    "purple": (160, 60, 220),
    "green": (40, 190, 70),
    "yellow": (245, 230, 50),
    "orange": (255, 140, 20),
    "white": (255, 255, 255),
}
SHAPES = tuple(_SIDES)
COLOURS = tuple(_RGB)
IMAGE_SIZE = 64  # pixels a side

_RADII = (5.0, 6.5)  # least and most circumradius, in pixels
_OUTLINES = (1.0, 2.0)  # least and most width of a hollow shape's outline, in pixels


class Scenes(NamedTuple):
    """All that is true of some scenes. Slots are in drawing order, with padding last.

    Attributes:
        labels: the class within the task.
        shapes, colours: indices into `SHAPES` and `COLOURS`.
        centres: (x, y) in pixels, from the top left corner.
        radii: of the circle through the corners.
        rotations: the angle of one corner, in radians clockwise from east.
        outlines: the width of the line, which runs inside the shape's edge.
    """

    labels: Int[np.ndarray, " scenes"]
    present: Bool[np.ndarray, "scenes slots"]
    shapes: Int[np.ndarray, "scenes slots"]
    colours: Int[np.ndarray, "scenes slots"]
    centres: Float[np.ndarray, "scenes slots 2"]
    radii: Float[np.ndarray, "scenes slots"]
    rotations: Float[np.ndarray, "scenes slots"]
    outlines: Float[np.ndarray, "scenes slots"]
    filled: Bool[np.ndarray, "scenes slots"]

    @property
    def placements(self) -> Placements:
        """The part of the scenes that can depend on the class."""
        kinds = self.shapes * len(COLOURS) + self.colours
        positions = self.centres - IMAGE_SIZE / 2
        return Placements(self.labels, self.present, kinds, positions, self.filled)


def _style(rng: np.random.Generator, placements: Placements) -> Scenes:
    shapes, colours = np.divmod(placements.kinds, len(COLOURS))
    return Scenes(
        labels=placements.labels,
        present=placements.present,
        shapes=shapes,
        colours=colours,
        centres=placements.positions + IMAGE_SIZE / 2,
        radii=rng.uniform(*_RADII, shapes.shape),
        rotations=rng.uniform(0, 2 * np.pi, shapes.shape),
        outlines=rng.uniform(*_OUTLINES, shapes.shape),
        filled=placements.cues,
    )


def _figures(scenes: Scenes) -> Figures:
    return Figures(
        present=scenes.present,
        sides=np.array(list(_SIDES.values()))[scenes.shapes],
        centres=scenes.centres,
        radii=scenes.radii,
        rotations=scenes.rotations,
        strokes=np.where(scenes.filled, np.inf, scenes.outlines),
        colours=np.array(list(_RGB.values()), np.float32)[scenes.colours],
    )


SKETCH = Domain(
    name="sketch",
    shapes=SHAPES,
    colours=COLOURS,
    image_shape=(IMAGE_SIZE, IMAGE_SIZE, 3),
    style=_style,
    render=lambda scenes: draw(_figures(scenes), IMAGE_SIZE),
    geometry=lambda scenes: (scenes.centres, bounding_boxes(_figures(scenes))),
)
