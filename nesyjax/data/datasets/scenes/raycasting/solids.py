"""Cones, spheres, cubes and cylinders that stand on the floor, and where rays meet them.

In a solid's own frame its footprint has radius 1, and it is the part of a box in which
x² + y² + a·z² + b·z + c ≤ 0. So one formula, with no branch, serves all four shapes.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from nesyjax.data.datasets.scenes.raycasting.geometry import EYE, Vector

_FORMS = {  # a, b, c, the box's half width, its height
    "cone": (-0.25, 1.0, -1.0, 1.0, 2.0),
    "sphere": (1.0, -2.0, 0.0, 1.0, 2.0),
    "cube": (0.0, 0.0, -1.0, math.sqrt(0.5), math.sqrt(2)),
    "cylinder": (0.0, 0.0, -1.0, 1.0, 2.0),
}
SHAPES = tuple(_FORMS)
_TABLE = np.array(list(_FORMS.values()), np.float32)  # `_FORMS`, to index by shape
_BEVEL = 0.12  # edges are sharp, but are shaded as if rounded over this distance
_OUTLINE_POINTS = 64  # on a solid, projected to find its box


class Solids(NamedTuple):
    """Arrays of one shape, such as `[images, slots]`; `colours` has RGB from 0 to 1 besides.

    Attributes:
        shapes: indices into `SHAPES`.
        x, y: the middle of the footprint.
        radii: of the circle around the footprint. The circles of one image must not overlap.
        rotations: in radians about the vertical.
    """

    present: Any
    shapes: Any
    x: Any
    y: Any
    radii: Any
    rotations: Any
    colours: Any
    metal: Any


class Frame(NamedTuple):
    """A solid's own coordinate frame, with the coefficients of its quadric and its box."""

    x: Any
    y: Any
    radius: Any
    cos: Any
    sin: Any
    a: Any
    b: Any
    c: Any
    half_width: Any
    height: Any

    def point(self, point: Vector) -> Vector:
        return self.direction(Vector(point.x - self.x, point.y - self.y, point.z))

    def direction(self, direction: Vector) -> Vector:
        return direction.turned(self.cos, -self.sin).scaled(1 / self.radius)


def frames_of(solids: Solids) -> Frame:
    turn = np.cos(solids.rotations), np.sin(solids.rotations)
    form = np.moveaxis(_TABLE[solids.shapes], -1, 0)
    fields = (solids.x, solids.y, solids.radii, *turn, *form)
    return Frame(*(np.asarray(field, np.float32) for field in fields))


def meet(
    frame: Frame, origin: Vector, direction: Vector
) -> tuple[Bool[Array, "..."], Float[Array, "..."]]:
    """Returns whether each ray meets the solid ahead of its origin, and how far along it enters."""
    o, d = frame.point(origin), frame.direction(direction)
    square = d.x**2 + d.y**2 + frame.a * d.z**2
    half = o.x * d.x + o.y * d.y + (frame.a * o.z + frame.b / 2) * d.z
    discriminant = half**2 - square * _quadric(frame, o)
    root = jnp.sqrt(jnp.maximum(discriminant, 0))
    inverse = _reciprocal(square)
    # A ray steeper than a cone's side also meets its mirror image above the tip, which is no part.
    enters = jnp.where((square < 0) & (d.z > 0), -jnp.inf, (-half - root) * inverse)
    leaves = jnp.where((square < 0) & (d.z < 0), jnp.inf, (-half + root) * inverse)
    for start, step, reach in zip(_from_middle(frame, o), d, _reaches(frame), strict=True):
        rate = _reciprocal(step)
        enters = jnp.maximum(enters, -start * rate - reach * jnp.abs(rate))
        leaves = jnp.minimum(leaves, -start * rate + reach * jnp.abs(rate))
    return (discriminant >= 0) & (enters <= leaves) & (leaves > 0), enters


def normal_at(frame: Frame, point: Vector) -> Vector:
    """Returns the outward unit normal at points of the surface, blended from the faces nearby."""
    p = frame.point(point)
    slope = Vector(p.x, p.y, frame.a * p.z + frame.b / 2)
    inverse = 1 / jnp.sqrt(slope.dot(slope) + 1e-12)
    flat = (
        jnp.sign(along) * _nearness(jnp.abs(along) - reach)
        for along, reach in zip(_from_middle(frame, p), _reaches(frame), strict=True)
    )
    curved = inverse * _nearness(_quadric(frame, p) * inverse / 2)
    return Vector(*flat).moved(slope, curved).unit().turned(frame.cos, frame.sin)


def middles(solids: Solids) -> Vector:
    """Returns the point at half of each solid's height."""
    return Vector(solids.x, solids.y, solids.radii * _TABLE[solids.shapes, -1] / 2)


def outline_points(solids: Solids) -> Vector:
    """Returns points of each solid, along a new last axis, that span its picture."""
    shape, x, y, radius, rotation = (field[..., None] for field in solids[1:6])
    cone, sphere, cube = (shape == SHAPES.index(name) for name in ("cone", "sphere", "cube"))
    index = np.arange(_OUTLINE_POINTS)
    top = index % 2
    angle = 2 * np.pi * index / _OUTLINE_POINTS
    around = np.where(cube, rotation + np.pi / 4 + np.pi / 2 * (index // 2), angle)
    reach = radius * (1 - cone * top)
    height = radius * top * _TABLE[shape, -1]
    rims = Vector(x + reach * np.cos(around), y + reach * np.sin(around), height)

    centre = Vector(x, y, radius)
    view = centre.moved(EYE, -1).unit()
    across = Vector(view.y, -view.x, 0.0).unit()
    up = Vector(0.0, 0.0, 1.0).moved(view, -view.z).unit()
    circle = centre.moved(across, radius * np.cos(angle)).moved(up, radius * np.sin(angle))
    return Vector(*(np.where(sphere, *pair) for pair in zip(circle, rims, strict=True)))


def _quadric(frame: Frame, p: Vector) -> Array:
    return p.x**2 + p.y**2 + (frame.a * p.z + frame.b) * p.z + frame.c


def _from_middle(frame: Frame, p: Vector) -> Vector:
    return p._replace(z=p.z - frame.height / 2)


def _reaches(frame: Frame) -> Vector:
    return Vector(frame.half_width, frame.half_width, frame.height / 2)


def _nearness(outside: Array) -> Array:
    return jnp.maximum(1 + outside / _BEVEL, 0)


def _reciprocal(value: Array) -> Array:
    return 1 / jnp.where(jnp.abs(value) < 1e-9, 1e-9, value)
