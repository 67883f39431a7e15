"""Pictures of simple solids on a floor, cast ray by ray in JAX."""

from nesyjax.data.datasets.scenes.raycasting.camera import HEIGHT, WIDTH, project
from nesyjax.data.datasets.scenes.raycasting.pictures import empty_floor, photograph
from nesyjax.data.datasets.scenes.raycasting.solids import SHAPES, Solids, middles, outline_points

__all__ = [
    "HEIGHT",
    "SHAPES",
    "WIDTH",
    "Solids",
    "empty_floor",
    "middles",
    "outline_points",
    "photograph",
    "project",
]
