"""Antialiased regular polygons and circles, drawn for a whole batch of images at once.

A figure has `sides` (0 for a circle), a circumradius, and a rotation: the angle of one corner,
clockwise from east. Pixel (row, column) covers x in [column, column + 1], y in [row, row + 1].
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

_CHUNK = 256  # images whose patches fit in the processor's cache


class Figures(NamedTuple):
    """Figures in drawing order. `strokes` is the outline's width, inward; infinite if filled."""

    present: Bool[np.ndarray, "images slots"]
    sides: Int[np.ndarray, "images slots"]
    centres: Float[np.ndarray, "images slots 2"]
    radii: Float[np.ndarray, "images slots"]
    rotations: Float[np.ndarray, "images slots"]
    strokes: Float[np.ndarray, "images slots"]
    colours: Float[np.ndarray, "images slots 3"]


def draw(figures: Figures, size: int) -> UInt8[np.ndarray, "images size size 3"]:
    """The figures on black."""
    images = np.empty((len(figures.present), size, size, 3), np.uint8)
    for start in range(0, len(images), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        images[chunk] = _draw_chunk(Figures(*(field[chunk] for field in figures)), size)
    return images


def bounding_boxes(figures: Figures) -> Float[np.ndarray, "images slots 4"]:
    """The tight (left, top, right, bottom) of each figure."""
    sides = figures.sides[..., None]
    step = 2 * np.pi / np.maximum(sides, 1)
    directions = np.array([np.pi, -np.pi / 2, 0, np.pi / 2])
    to_nearest_corner = (directions - figures.rotations[..., None] + step / 2) % step - step / 2
    reach = figures.radii[..., None] * np.where(sides > 0, np.cos(to_nearest_corner), 1)
    return np.tile(figures.centres, 2) + reach * np.array([-1, -1, 1, 1])


def _draw_chunk(figures: Figures, size: int) -> UInt8[np.ndarray, "images size size 3"]:
    """Only a small patch around each figure is computed."""
    half = min(math.ceil(figures.radii.max()) + 1, size // 2)
    images = np.zeros((len(figures.present), size, size, 3), np.uint8)
    windows = (2 * half, 2 * half, 3)
    patches = sliding_window_view(images, windows, (1, 2, 3), writeable=True)  # type: ignore[call-overload]
    for slot in range(figures.present.shape[1]):
        for sides in np.unique(figures.sides[:, slot]):
            rows = np.flatnonzero(figures.present[:, slot] & (figures.sides[:, slot] == sides))
            centres = figures.centres[rows, slot]
            corners = np.clip(np.rint(centres).astype(int) - half, 0, size - 2 * half)
            grid = ((corners - centres)[..., None] + np.arange(2 * half) + 0.5).astype(np.float32)
            radii, rotations, strokes = (
                field[rows, slot, None, None].astype(np.float32)
                for field in (figures.radii, figures.rotations, figures.strokes)
            )
            depths = _depths(int(sides), grid[:, 0, None, :], grid[:, 1, :, None], radii, rotations)
            opacity = (_coverage(depths) - _coverage(depths - strokes))[..., None]
            where = (rows, corners[:, 1], corners[:, 0], 0)
            below = patches[where]
            colours = figures.colours[rows, slot, None, None].astype(np.float32)
            patches[where] = np.rint(below + opacity * (colours - below))
    return images


def _depths(
    sides: int,
    x: Float[np.ndarray, "figures 1 patch"],
    y: Float[np.ndarray, "figures patch 1"],
    radii: Float[np.ndarray, "figures 1 1"],
    rotations: Float[np.ndarray, "figures 1 1"],
) -> Float[np.ndarray, "edges figures patch patch"]:
    """How far inside each edge the pixel centres lie."""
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
