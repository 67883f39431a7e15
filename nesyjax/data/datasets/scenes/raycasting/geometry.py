"""Vectors in space, and the one fixed pinhole camera, which looks down from the south.

x points east, y north and z up, and the floor is z = 0.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float


class Vector(NamedTuple):
    """Three numbers or arrays that broadcast. Apart, they vectorise better than as one array."""

    x: Any
    y: Any
    z: Any

    def dot(self, other: "Vector") -> Any:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def moved(self, direction: "Vector", distance: Any) -> "Vector":
        return Vector(*(a + distance * b for a, b in zip(self, direction, strict=True)))

    def scaled(self, factor: Any) -> "Vector":
        return Vector(*(factor * each for each in self))

    def unit(self) -> "Vector":
        return self.scaled(1 / root(self.dot(self) + 1e-12))

    def turned(self, cos: Any, sin: Any) -> "Vector":
        """Turns the vector anticlockwise about the vertical, as seen from above."""
        return Vector(cos * self.x - sin * self.y, sin * self.x + cos * self.y, self.z)


def root(value: Any) -> Any:
    """Returns the square root on the host or in JAX, where a power of ½ is many times slower."""
    return jnp.sqrt(value) if isinstance(value, jax.Array) else np.sqrt(value)


def towards(azimuth: float, elevation: float) -> Vector:
    """Returns the unit vector at these degrees anticlockwise from east and above the floor."""
    around, up = math.radians(azimuth), math.radians(elevation)
    return Vector(math.cos(around) * math.cos(up), math.sin(around) * math.cos(up), math.sin(up))


HEIGHT = 120  # pixels
WIDTH = 160  # pixels
ELEVATION = 40.0  # degrees by which the camera looks down
_DISTANCE = 120.0  # from the eye to the middle of the floor
_FOCAL_PIXELS = 232.0  # the longest lens that keeps every centre in view at the most noise
_FORWARD = towards(90, -ELEVATION)
_UP = towards(90, 90 - ELEVATION)
EYE = Vector(0.0, 0.0, 0.0).moved(_FORWARD, -_DISTANCE)


def project(points: Vector) -> Float[np.ndarray, "... 2"]:
    """Returns where points lie in the image: (x, y) in pixels from its top left corner."""
    seen = points.moved(EYE, -1)
    scale = _FOCAL_PIXELS / seen.dot(_FORWARD)
    return np.stack([WIDTH / 2 + scale * seen.x, HEIGHT / 2 - scale * seen.dot(_UP)], axis=-1)


def rays_through(x: Any, y: Any) -> Vector:
    """Returns the unit directions from the eye through points of the image."""
    ahead = _FORWARD.scaled(_FOCAL_PIXELS).moved(_UP, HEIGHT / 2 - y)
    return ahead._replace(x=x - WIDTH / 2).unit()


def floor_at(x: Any, y: Any) -> Vector:
    """Returns the points of the floor that these points of the image show."""
    rays = rays_through(x, y)
    return EYE.moved(rays, -EYE.z / rays.z)
