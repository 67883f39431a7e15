"""Clevr-style scenes: Sketch's layouts as solids on a floor, seen by a raised camera.

The look and the colours follow Johnson et al., "CLEVR: A Diagnostic Dataset for Compositional
Language and Elementary Visual Reasoning".
"""

import numpy as np

from nesyjax.data.datasets.scenes.domain import Domain, Scenes
from nesyjax.data.datasets.scenes.placement import MIN_DISTANCE
from nesyjax.data.datasets.scenes.raycasting import pictures
from nesyjax.data.datasets.scenes.raycasting.geometry import HEIGHT, WIDTH, project
from nesyjax.data.datasets.scenes.raycasting.solids import SHAPES, Solids, middles, outline_points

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


def as_solids(scenes: Scenes) -> Solids:
    east, south = np.moveaxis(scenes.positions, -1, 0)
    colours = np.array(list(_RGB.values()))[scenes.colours] / 255
    look = (scenes.radii, scenes.rotations, colours, scenes.cues)
    return Solids(scenes.present, scenes.shapes, east, -south, *look)


def _geometry(scenes: Scenes) -> tuple[np.ndarray, np.ndarray]:
    solids = as_solids(scenes)
    outline = project(outline_points(solids))
    boxes = np.concatenate([outline.min(axis=-2), outline.max(axis=-2)], axis=-1)
    return project(middles(solids)), boxes


CLEVR = Domain(
    name="clevr",
    shapes=SHAPES,
    colours=tuple(_RGB),
    image_shape=(HEIGHT, WIDTH, 3),
    radii=(3.4, MIN_DISTANCE / 2),  # so that no two solids intersect
    render=lambda scenes: pictures.photograph(as_solids(scenes)),
    geometry=_geometry,
    backdrop=pictures.empty_floor,
)
