"""What the scene domains share: Sketch and Clevr differ only in how a placement looks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from nesyjax.core.percepts import Objects
from nesyjax.data.datasets.scenes.layouts import Curriculum, pretraining_layouts
from nesyjax.data.datasets.scenes.placement import Placements, place, place_task
from nesyjax.errors import InputError

MAX_NOISE = 14.0  # more would move centres out of the image

Scenes = Any  # a domain's record: labels, present, shapes, colours, its look, and `placements`


@dataclasses.dataclass(frozen=True, kw_only=True)
class Domain:
    """A way to show placements.

    Attributes:
        name: as flags and results have it.
        shapes, colours: the names of each attribute's values.
        image_shape: (height, width, channels).
        style: `(rng, placements) -> scenes` draws all that does not depend on the class.
        render: `(scenes) -> images`.
        geometry: `(scenes) -> (centres, boxes)` in the image, of whole objects even if hidden.
        backdrop: `() -> image` of an empty scene, for a domain whose images are worth caching.
    """

    name: str
    shapes: tuple[str, ...]
    colours: tuple[str, ...]
    image_shape: tuple[int, int, int]
    style: Callable[[np.random.Generator, Placements], Scenes]
    render: Callable[[Scenes], UInt8[np.ndarray, "scenes height width 3"]]
    geometry: Callable[[Scenes], tuple[Float[np.ndarray, "..."], Float[np.ndarray, "..."]]]
    backdrop: Callable[[], UInt8[np.ndarray, "height width 3"]] | None = None

    def true_objects(self, scenes: Scenes) -> Objects:
        """What a perfect detector would find. Attributes are one-hot: shape, then colour."""
        centres, boxes = self.geometry(scenes)

        def padded(values: np.ndarray) -> np.ndarray:
            return (values * scenes.present[..., None]).astype(np.float32)

        return Objects(
            presence=scenes.present.astype(np.float32),
            centres=padded(centres),
            boxes=padded(np.clip(boxes, 0, self.image_shape[1::-1] * 2)),
            attributes=(
                padded(np.eye(len(self.shapes))[scenes.shapes]),
                padded(np.eye(len(self.colours))[scenes.colours]),
            ),
        )

    def pretraining_scenes(self, rng: np.random.Generator, noise: float, per_class: int) -> Scenes:
        """Scenes of the 50 classes that are kept out of every task."""
        layouts = pretraining_layouts(len(self.shapes) * len(self.colours))
        return self.style(rng, place(rng, layouts, noise, per_class))


@dataclasses.dataclass(frozen=True)
class World:
    """The settings that fix every task and scene.

    Attributes:
        domain: how scenes look.
        preset: `relational`, `shared_objects`, `independent` or `hidden_cue`.
        noise: the most that an object moves along each axis, in Sketch pixels; at most 14.
        seed: chooses the classes and their scenes.
        classes: classes in each task.
    """

    domain: Domain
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
        return Curriculum(
            preset=self.preset,
            noise=self.noise,
            seed=self.seed,
            classes=self.classes,
            shapes=len(self.domain.shapes),
            colours=len(self.domain.colours),
        )

    @property
    def max_tasks(self) -> int:
        """How many distinct tasks there are."""
        return self.curriculum.max_tasks


def sample_scenes(world: World, task: int, split: str, per_class: int) -> Scenes:
    """`per_class` scenes of each class of a task, from "train", "validation" or "test"."""
    placements, rng = place_task(world.curriculum, task, split, per_class)
    return world.domain.style(rng, placements)
