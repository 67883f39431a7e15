"""The one fixed camera: a pinhole to the south of the scene, which looks down on it."""

from typing import Any

import numpy as np
from jaxtyping import Float

from nesyjax.data.datasets.scenes.raycasting.vectors import Vector, towards

HEIGHT = 120  # pixels
WIDTH = 160  # pixels
ELEVATION = 40.0  # degrees by which the camera looks down
_DISTANCE = 120.0  # from the eye to the middle of the floor
_FOCAL_PIXELS = 232.0  # the longest lens that keeps every centre in view at the most noise
_FORWARD = towards(90, -ELEVATION)
_UP = towards(90, 90 - ELEVATION)
EYE = Vector(0.0, 0.0, 0.0).moved(_FORWARD, -_DISTANCE)


def project(points: Vector) -> Float[np.ndarray, "... 2"]:
    """Where points lie in the image: (x, y) in pixels from its top left corner."""
    seen = points.moved(EYE, -1)
    scale = _FOCAL_PIXELS / seen.dot(_FORWARD)
    return np.stack([WIDTH / 2 + scale * seen.x, HEIGHT / 2 - scale * seen.dot(_UP)], axis=-1)


def rays_through(x: Any, y: Any) -> Vector:
    """The unit directions from the eye through points of the image."""
    ahead = _FORWARD.scaled(_FOCAL_PIXELS).moved(_UP, HEIGHT / 2 - y)
    return ahead._replace(x=x - WIDTH / 2).unit()


def floor_at(x: Any, y: Any) -> Vector:
    """The points of the floor that these points of the image show."""
    rays = rays_through(x, y)
    return EYE.moved(rays, -EYE.z / rays.z)
