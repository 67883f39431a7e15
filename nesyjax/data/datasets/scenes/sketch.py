"""Sketch: small flat scenes whose class is the arrangement of a few coloured shapes.

Shapes are antialiased regular polygons and circles on black. A shape's rotation is the angle of one
corner, clockwise from east. Pixel (row, column) covers x in [column, column + 1] and y likewise.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from nesyjax.core.inputs import take
from nesyjax.data.datasets.scenes.domain import Domain, Scenes

_SIDES = {"square": 4, "triangle": 3, "circle": 0, "pentagon": 5}  # 0 draws a circle
_RGB = {
    "blue": (40, 90, 255),
    "red": (235, 40, 40),
    "purple": (160, 60, 220),
    "green": (40, 190, 70),
    "yellow": (245, 230, 50),
    "orange": (255, 140, 20),
    "white": (255, 255, 255),
}
SHAPES = tuple(_SIDES)
COLOURS = tuple(_RGB)
IMAGE_SIZE = 64  # pixels a side
_CHUNK = 256  # images whose patches fit in the processor's cache


def _render(scenes: Scenes) -> UInt8[np.ndarray, "scenes side side 3"]:
    images = np.zeros((len(scenes.present), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    for start in range(0, len(images), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        _paint(images[chunk], take(scenes, chunk))
    return images


def _geometry(scenes: Scenes) -> tuple[np.ndarray, np.ndarray]:
    """Returns each shape's centre, and its tight (left, top, right, bottom)."""
    centres = scenes.positions + IMAGE_SIZE / 2
    sides = np.array(list(_SIDES.values()))[scenes.shapes, None]
    step = 2 * np.pi / np.maximum(sides, 1)
    directions = np.array([np.pi, -np.pi / 2, 0, np.pi / 2])
    to_nearest_corner = (directions - scenes.rotations[..., None] + step / 2) % step - step / 2
    reach = scenes.radii[..., None] * np.where(sides > 0, np.cos(to_nearest_corner), 1)
    return centres, np.tile(centres, 2) + reach * np.array([-1, -1, 1, 1])


def _paint(images: UInt8[np.ndarray, "scenes side side 3"], scenes: Any) -> None:
    """Paints the shapes onto the images. Only a small patch around each shape is computed."""
    half = min(math.ceil(scenes.radii.max()) + 1, IMAGE_SIZE // 2)
    windows = (2 * half, 2 * half, 3)
    patches = sliding_window_view(images, windows, (1, 2, 3), writeable=True)  # type: ignore[call-overload]
    palette = np.array(list(_RGB.values()), np.float32)
    looks = scenes.radii, scenes.rotations, np.where(scenes.cues, np.inf, scenes.outlines)
    for slot in range(scenes.present.shape[1]):
        for shape, sides in enumerate(_SIDES.values()):
            rows = np.flatnonzero(scenes.present[:, slot] & (scenes.shapes[:, slot] == shape))
            centres = scenes.positions[rows, slot] + IMAGE_SIZE / 2
            corners = np.clip(np.rint(centres).astype(int) - half, 0, IMAGE_SIZE - 2 * half)
            grid = ((corners - centres)[..., None] + np.arange(2 * half) + 0.5).astype(np.float32)
            radii, turns, strokes = (x[rows, slot, None, None].astype(np.float32) for x in looks)
            depths = _depths(sides, grid[:, 0, None, :], grid[:, 1, :, None], radii, turns)
            opacity = (_coverage(depths) - _coverage(depths - strokes))[..., None]
            where = (rows, corners[:, 1], corners[:, 0], 0)
            below = patches[where]
            colours = palette[scenes.colours[rows, slot], None, None]
            patches[where] = np.rint(below + opacity * (colours - below))


def _depths(
    sides: int,
    x: Float[np.ndarray, "figures 1 patch"],
    y: Float[np.ndarray, "figures patch 1"],
    radii: Float[np.ndarray, "figures 1 1"],
    rotations: Float[np.ndarray, "figures 1 1"],
) -> Float[np.ndarray, "edges figures patch patch"]:
    """Returns how far inside each edge the pixel centres lie."""
    if sides == 0:
        return (radii - np.sqrt(x**2 + y**2))[None]
    turns = (np.arange(sides, dtype=np.float32)[:, None, None, None] + 0.5) / sides
    normals = rotations + 2 * math.pi * turns
    return radii * math.cos(math.pi / sides) - x * np.cos(normals) - y * np.sin(normals)


def _coverage(
    depths: Float[np.ndarray, "edges figures patch patch"],
) -> Float[np.ndarray, "figures patch patch"]:
    # A product over edges, because the usual minimum makes corners too bright.
    return np.clip(depths + 0.5, 0, 1).prod(axis=0)


SKETCH = Domain(
    name="sketch",
    shapes=SHAPES,
    colours=COLOURS,
    image_shape=(IMAGE_SIZE, IMAGE_SIZE, 3),
    radii=(5.0, 6.5),
    outlines=(1.0, 2.0),
    render=_render,
    geometry=_geometry,
)
