"""Renders pictures. Rays are cast only in a patch around each solid, as the floor never changes.

Each patch sees the other solids too, for their shadows and reflections.
"""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from nesyjax.core.batching import map_chunks
from nesyjax.core.inputs import take
from nesyjax.data.datasets.scenes.raycasting import lighting
from nesyjax.data.datasets.scenes.raycasting.geometry import (
    EYE,
    HEIGHT,
    WIDTH,
    floor_at,
    project,
    rays_through,
)
from nesyjax.data.datasets.scenes.raycasting.lighting import Body, gamma_encode
from nesyjax.data.datasets.scenes.raycasting.solids import (
    Solids,
    frames_of,
    meet,
    middles,
    outline_points,
)
from nesyjax.errors import InputError

_SOLID_PATCH = np.array([28, 34])  # width and height in pixels; it holds any solid
_SHADOW_PATCH = np.array([72, 56])  # the same, for a solid's shadows
_MARGIN = 48  # around the image, so that no patch is cut
_PATCHES_AT_ONCE = 16  # fixed, so that the ray caster compiles once
_IMAGES_AT_ONCE = 256  # bounds memory


def empty_floor() -> UInt8[np.ndarray, "height width 3"]:
    light = lighting.floor_light(floor_at(np.arange(WIDTH) + 0.5, np.arange(HEIGHT)[:, None] + 0.5))
    return np.rint(255 * gamma_encode(np.stack(light, axis=-1))).astype(np.uint8)


def photograph(solids: Solids) -> UInt8[np.ndarray, "images height width 3"]:
    """Returns the pictures of `[images, slots]` solids, with four rays for each of their pixels."""
    images = np.empty((len(solids.present), HEIGHT, WIDTH, 3), np.uint8)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        chunk = slice(start, start + _IMAGES_AT_ONCE)
        images[chunk] = _photograph_chunk(take(solids, chunk))
    return images


def _photograph_chunk(solids: Solids) -> UInt8[np.ndarray, "images height width 3"]:
    count, slots = solids.present.shape
    floor = np.pad(empty_floor(), [(_MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0)])
    canvas = np.repeat(floor[None], count, axis=0)
    # Far to near. Circles that do not overlap are sorted exactly by their tangents from the eye.
    tangents = (solids.x - EYE.x) ** 2 + (solids.y - EYE.y) ** 2 - solids.radii**2
    image, slot = np.nonzero(solids.present)
    order = np.argsort(-tangents[image, slot], kind="stable")
    image, slot = image[order], slot[order]
    if len(image):
        bodies = Body(frames_of(solids), solids.present, _channels(solids.colours), solids.metal)
        own_first = take(bodies, (image[:, None], (slot[:, None] + np.arange(slots)) % slots))
        near, around = _corners(take(solids, (image, slot)))
        shade = map_chunks(_shadows, (take(own_first, np.s_[:, 0]), around), _PATCHES_AT_ONCE)
        colour, behind = map_chunks(_solids, (own_first, near), _PATCHES_AT_ONCE)
        for index, corner, left in zip(image, around, shade, strict=True):
            _composite(canvas[index], corner, left, 0)
        for index, corner, left, added in zip(image, near, behind, colour, strict=True):
            _composite(canvas[index], corner, left, added)
    return canvas[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _corners(solids: Solids) -> tuple[Int[np.ndarray, "solids 2"], Int[np.ndarray, "solids 2"]]:
    """Returns the top left pixel of each solid's patch, and of its shadows' patch."""
    outline = project(outline_points(solids))
    low, high = outline.min(axis=1), outline.max(axis=1)
    near = np.rint((low + high - _SOLID_PATCH) / 2)
    around = np.rint(project(middles(solids)._replace(z=0.0)) - _SHADOW_PATCH / 2)
    far_side = around + _SHADOW_PATCH - np.array([WIDTH, HEIGHT])
    if (high - low > _SOLID_PATCH - 1).any() or max(-around.min(), far_side.max()) > _MARGIN:
        raise InputError("a solid is too large for the renderer, or too far outside the picture")
    return near.astype(np.int32), around.astype(np.int32)


def _composite(canvas: np.ndarray, corner: np.ndarray, left: np.ndarray, added: Any) -> None:
    """Keeps `left` / 256 of what is below a patch, and adds `added` / 256."""
    x, y = corner + _MARGIN
    below = canvas[y : y + left.shape[0], x : x + left.shape[1]]
    below[:] = (below * left + added + 128) >> 8


def _channels(colours: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.moveaxis(colours.astype(np.float32), -1, 0))


def _grid(corner: Array, patch: np.ndarray, step: float) -> tuple[Array, Array]:
    """Returns the x and y of points `step` pixels apart that cover a patch, flattened."""
    x, y = np.meshgrid(*(np.arange(step / 2, size, step, dtype=np.float32) for size in patch))
    return corner[0] + x.ravel(), corner[1] + y.ravel()


def _solids(patches: tuple[Body, Array]) -> tuple[Array, Array]:
    """Returns each solid's colour and transparency in its patch, in 256ths."""
    # Two programs: in one, XLA would shade inside the strided sums, without vector instructions.
    return _pixels(*_samples(patches))


@jax.jit
@jax.vmap
def _samples(patch: tuple[Body, Array]) -> tuple[list[Array], Array]:
    bodies, corner = patch
    own, *others = (take(bodies, slot) for slot in range(len(bodies.present)))
    rays = rays_through(*_grid(corner, _SOLID_PATCH, 0.5))
    # Starting near the solid keeps the precision of float32 for where it matters.
    start = EYE.moved(rays, (own.frame.y - 3 * own.frame.radius - EYE.y) / rays.y)
    hit, distance = meet(own.frame, start, rays)
    light = lighting.surface_light(
        own, others, start.moved(rays, jnp.where(hit, distance, 0)), rays
    )

    return [jnp.where(hit, gamma_encode(each), 0) for each in light], hit


@jax.jit
@jax.vmap
def _pixels(channels: list[Array], hit: Array) -> tuple[Array, Array]:
    def pixels(samples: Array) -> Array:
        grid = samples.reshape(2 * _SOLID_PATCH[1], 2 * _SOLID_PATCH[0])
        return functools.reduce(operator.add, (grid[i::2, j::2] for i, j in np.ndindex(2, 2))) / 4

    colour = jnp.stack([pixels(each) for each in channels], axis=-1)
    return (colour * 255 * 256).astype(jnp.uint16), _in_256ths(1 - pixels(hit.astype(jnp.float32)))


@jax.jit
@jax.vmap
def _shadows(patch: tuple[Body, Array]) -> Array:
    """Returns the share of the floor's brightness that a solid's shadows leave, in 256ths."""
    (frame, *_), corner = patch
    width, height = _SHADOW_PATCH
    lost = lighting.shadow_on_floor(frame, floor_at(*_grid(corner, _SHADOW_PATCH, 2)))
    lost = lost.reshape(height // 2, width // 2)
    blurred = jnp.einsum("ij,jk,lk->il", _spread(height), lost, _spread(width), precision="highest")
    sky = lighting.sky_on_floor(frame, floor_at(*_grid(corner, _SHADOW_PATCH, 1))).reshape(
        height, width
    )
    return _in_256ths(gamma_encode((1 - blurred) * sky))


def _spread(size: int) -> Float[np.ndarray, "size half"]:
    """Returns the matrix that blurs values that are two pixels apart onto every pixel."""
    weights = np.exp(-((np.arange(size)[:, None] - np.arange(0.5, size, 2)) ** 2) / 3)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _in_256ths(share: Array) -> Array:
    return jnp.repeat(jnp.rint(256 * share).astype(jnp.uint16)[..., None], 3, axis=-1)
