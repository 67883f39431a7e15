"""Sketch: small flat scenes whose class is the arrangement of a few coloured shapes."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from nesyjax.data.drawing import Figures, bounding_boxes, draw
from nesyjax.data.layouts import Curriculum, pretraining_layouts
from nesyjax.data.placement import RING_RADIUS, Placements, place, place_task
from nesyjax.errors import InputError
from nesyjax.percepts import Objects

_SIDES = {"square": 4, "triangle": 3, "circle": 0, "pentagon": 5}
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
IMAGE_SIZE = 64
MAX_NOISE = IMAGE_SIZE / 2 - RING_RADIUS

_RADII = (5.0, 6.5)
_OUTLINES = (1.0, 2.0)


@dataclasses.dataclass(frozen=True)
class Sketch:
    """The settings that fix every task and scene.

    Attributes:
        preset: `relational`, `shared_objects`, `independent` or `hidden_cue`.
        noise: the most that an object moves along each axis, in pixels; at most 14.
        seed: chooses the classes and their scenes.
        classes: classes in each task.
    """

    preset: str = "relational"
    noise: float = 8.0
    seed: int = 0
    classes: int = 10

    def __post_init__(self) -> None:
        if self.curriculum.noise > MAX_NOISE:  # making the curriculum checks everything else
            raise InputError(
                f"noise must be at most {MAX_NOISE:g}, or objects leave the image; got {self.noise}"
            )

    @property
    def curriculum(self) -> Curriculum:
        return Curriculum(**dataclasses.asdict(self), shapes=len(SHAPES), colours=len(COLOURS))

    @property
    def max_tasks(self) -> int:
        """How many distinct tasks there are."""
        return self.curriculum.max_tasks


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


def sample_scenes(sketch: Sketch, task: int, split: str, per_class: int) -> Scenes:
    """`per_class` scenes of each class of a task, from "train", "validation" or "test"."""
    placements, rng = place_task(sketch.curriculum, task, split, per_class)
    return _style(rng, placements)


def pretraining_scenes(rng: np.random.Generator, noise: float, per_class: int) -> Scenes:
    """Scenes of the 50 classes that are kept out of every task."""
    layouts = pretraining_layouts(len(SHAPES) * len(COLOURS))
    return _style(rng, place(rng, layouts, noise, per_class))


def render(scenes: Scenes) -> UInt8[np.ndarray, "scenes 64 64 3"]:
    """The scenes as antialiased RGB images."""
    return draw(_figures(scenes), IMAGE_SIZE)


def true_objects(scenes: Scenes) -> Objects:
    """What a perfect detector would find. Attributes are one-hot: shape, then colour."""
    boxes = np.clip(bounding_boxes(_figures(scenes)), 0, IMAGE_SIZE)

    def padded(values: np.ndarray) -> np.ndarray:
        return (values * scenes.present[..., None]).astype(np.float32)

    return Objects(
        presence=scenes.present.astype(np.float32),
        centres=padded(scenes.centres),
        boxes=padded(boxes),
        attributes=(
            padded(np.eye(len(SHAPES))[scenes.shapes]),
            padded(np.eye(len(COLOURS))[scenes.colours]),
        ),
    )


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
