"""Clevr-style scenes: Sketch's layouts as solids on a floor, seen by a raised camera.

The look and the colours follow Johnson et al., "CLEVR: A Diagnostic Dataset for Compositional
Language and Elementary Visual Reasoning".
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nesyjax.data.datasets.scenes import raycasting
from nesyjax.data.datasets.scenes.domain import Domain
from nesyjax.data.datasets.scenes.placement import MIN_DISTANCE, Placements

# CLEVR's eight colours.
_RGB = {
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
_RADII = (3.4, MIN_DISTANCE / 2)  # so that no two solids intersect


class Scenes(NamedTuple):
    """All that is true of some scenes. Padding comes last.

    Attributes:
        labels: the class within the task.
        shapes, colours: indices into the domain's names.
        positions: on the floor, east and south of the scene's middle.
        radii: of the circle around each footprint.
        rotations: in radians about the vertical.
        metal: or else rubber. It is the cue of `hidden_cue`.
    """

    labels: Int[np.ndarray, " scenes"]
    present: Bool[np.ndarray, "scenes slots"]
    shapes: Int[np.ndarray, "scenes slots"]
    colours: Int[np.ndarray, "scenes slots"]
    positions: Float[np.ndarray, "scenes slots 2"]
    radii: Float[np.ndarray, "scenes slots"]
    rotations: Float[np.ndarray, "scenes slots"]
    metal: Bool[np.ndarray, "scenes slots"]

    @property
    def placements(self) -> Placements:
        """The part of the scenes that can depend on the class."""
        kinds = self.shapes * len(_RGB) + self.colours
        return Placements(self.labels, self.present, kinds, self.positions, self.metal)

    @property
    def solids(self) -> raycasting.Solids:
        east, south = np.moveaxis(self.positions, -1, 0)
        colours = np.array(list(_RGB.values()))[self.colours] / 255
        look = (self.radii, self.rotations, colours, self.metal)
        return raycasting.Solids(self.present, self.shapes, east, -south, *look)


def _style(rng: np.random.Generator, placements: Placements) -> Scenes:
    shapes, colours = np.divmod(placements.kinds, len(_RGB))
    return Scenes(
        labels=placements.labels,
        present=placements.present,
        shapes=shapes,
        colours=colours,
        positions=placements.positions,
        radii=rng.uniform(*_RADII, shapes.shape),
        rotations=rng.uniform(0, 2 * np.pi, shapes.shape),
        metal=placements.cues,
    )


def _geometry(scenes: Scenes) -> tuple[np.ndarray, np.ndarray]:
    solids = scenes.solids
    outline = raycasting.project(raycasting.outline_points(solids))
    boxes = np.concatenate([outline.min(axis=-2), outline.max(axis=-2)], axis=-1)
    return raycasting.project(raycasting.middles(solids)), boxes


CLEVR = Domain(
    name="clevr",
    shapes=raycasting.SHAPES,
    colours=tuple(_RGB),
    image_shape=(raycasting.HEIGHT, raycasting.WIDTH, 3),
    style=_style,
    render=lambda scenes: raycasting.photograph(scenes.solids),
    geometry=_geometry,
    backdrop=raycasting.empty_floor,
)
