"""Three lamps, and how they light rubber, metal and the floor. All light is linear."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from nesyjax.data.datasets.scenes.raycasting.geometry import Vector, root, towards
from nesyjax.data.datasets.scenes.raycasting.solids import Frame, meet, normal_at


class Lamp(NamedTuple):
    """A distant lamp. Angles are in degrees, and `spread` is its angular radius."""

    azimuth: float
    elevation: float
    spread: float
    power: float

    @property
    def direction(self) -> Vector:
        return towards(self.azimuth, self.elevation)


KEY = Lamp(-140, 47, 5, 0.36)  # the only lamp that casts shadows on other solids
# Three-point lighting: key, fill and back.
LAMPS = (KEY, Lamp(-25, 50, 9, 0.13), Lamp(115, 52, 9, 0.14))
_AMBIENT = 0.13  # light from all sides, so that no shadow is black
# On the floor where nothing shades it.
_FLOOR_LIGHT = _AMBIENT + sum(lamp.power * lamp.direction.z for lamp in LAMPS)
_FLOOR_COLOUR = (0.42, 0.415, 0.405)  # grey, as in CLEVR
_SAMPLES = 4  # directions to each lamp, which soften the edges of shadows


class Body(NamedTuple):
    """A solid with its surface. `colour` is a tuple of red, green and blue."""

    frame: Frame
    present: Any
    colour: tuple[Any, ...]
    metal: Any


def floor_light(point: Vector) -> list[Any]:
    """Returns the red, green and blue of the bare floor, which is brightest near the key lamp."""
    pool = 0.72 + 0.6 / (1 + ((point.x + 18) ** 2 + (point.y + 22) ** 2) / 45**2)
    return [colour * _FLOOR_LIGHT * pool for colour in _FLOOR_COLOUR]


def shadow_on_floor(frame: Frame, point: Vector) -> Array:
    """Returns the share of the floor's light that a solid blocks."""
    lost = jnp.zeros(())
    for lamp in LAMPS:
        for sample in range(_SAMPLES):
            angle = 2 * math.pi * (sample + 0.5) / _SAMPLES
            around, up = lamp.spread * math.cos(angle), lamp.spread * math.sin(angle)
            direction = towards(lamp.azimuth + 1.5 * around, lamp.elevation + up)
            share = lamp.power * lamp.direction.z / _FLOOR_LIGHT / _SAMPLES
            lost += share * meet(frame, point, direction)[0]
    return lost


def sky_on_floor(frame: Frame, point: Vector) -> Array:
    """Returns the share of ambient light that is left near a solid's foot (ambient occlusion)."""
    p = frame.point(point)
    square = jnp.maximum(jnp.abs(p.x), jnp.abs(p.y)) - frame.half_width
    gap = jnp.maximum(square, jnp.sqrt(p.x**2 + p.y**2) - 1 + 0.5 * (frame.a > 0))
    return 1 - 0.5 * jnp.clip(1 - gap / 0.9, 0, 1) ** 3


def surface_light(body: Body, others: Sequence[Body], point: Vector, ray: Vector) -> list[Array]:
    """Returns the red, green and blue that a solid reflects along rays that meet it at `point`."""
    normal = normal_at(body.frame, point)
    mirrored = ray.moved(normal, -2 * ray.dot(normal))
    lit = jnp.ones(())
    for other in others:
        lit *= ~(other.present & meet(other.frame, point, KEY.direction)[0])

    diffuse = _AMBIENT * (0.7 + 0.3 * jnp.minimum(point.z / body.frame.radius, 1))
    glow = glint = jnp.zeros(())
    for lamp in LAMPS:
        power = lamp.power * (lit if lamp is KEY else 1)
        diffuse += power * jnp.maximum(normal.dot(lamp.direction), 0)
        alignment = jnp.maximum(mirrored.dot(lamp.direction), 0)
        glow += power * alignment**4
        glint += power * alignment**64

    # Metal mirrors a dark ceiling, the floor with its own shadow on it, and its neighbours.
    below = jnp.clip(0.3 - 3 * mirrored.z, 0, 1)
    reach = point.z / jnp.maximum(-mirrored.z, 0.05) / body.frame.radius
    floor = 0.1 + 0.26 * jnp.minimum(reach / 1.8, 1) * (1 - 0.45 * mirrored.x)
    mirror = [0.05 + below * floor + 0.9 * glow + 9 * glint] * 3
    for other in others:
        seen = other.present & meet(other.frame, point, mirrored)[0]
        pairs = zip(other.colour, mirror, strict=True)
        mirror = [jnp.where(seen, 0.02 + 0.3 * colour, behind) for colour, behind in pairs]
    return [
        jnp.where(body.metal, colour * light + 0.8 * glint, colour * diffuse + 0.04 * glow)
        for colour, light in zip(body.colour, mirror, strict=True)
    ]


def gamma_encode(light: Any) -> Any:
    """Maps linear light to the 0 to 1 of an image, at a gamma of 2."""
    return root(light.clip(0, 1))
