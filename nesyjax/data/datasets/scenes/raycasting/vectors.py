"""Vectors in space. x points east, y north and z up, and the floor is z = 0."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Vector(NamedTuple):
    """Three numbers, or three arrays that broadcast. Apart, they vectorise far better than as
    the last axis of one array.
    """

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
        """Anticlockwise about the vertical, as seen from above."""
        return Vector(cos * self.x - sin * self.y, sin * self.x + cos * self.y, self.z)


def root(value: Any) -> Any:
    """On the host or in JAX, where a power of one half would be many times slower."""
    return jnp.sqrt(value) if isinstance(value, jax.Array) else np.sqrt(value)


def towards(azimuth: float, elevation: float) -> Vector:
    """The unit vector at these degrees anticlockwise from east and above the floor."""
    around, up = math.radians(azimuth), math.radians(elevation)
    return Vector(math.cos(around) * math.cos(up), math.sin(around) * math.cos(up), math.sin(up))
