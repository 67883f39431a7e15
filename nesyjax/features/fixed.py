"""The features of `density`. They have no parameters, so a fit of an old class stays valid."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.records import Kind

_LARGEST_SIDE = 32  # pixels; the cells below would average finer detail away
_DIRECTIONS = 12  # of signed gradients, 30° apart
_EDGE_CELLS = 7  # along each side: one for every 4 pixels of a digit
_TONE_CELLS = 14  # of a grey image. Colour takes `_EDGE_CELLS`, to stay under 1,000 features
_TONE_WEIGHT = 0.5  # tones vary more than edges within a class
_SOBEL_GAIN = 4  # the sum of the weights 1, 2, 1
_LONGEST = 128  # steps; the widest kernel then spans half of a series
_TAPS = 9  # of a kernel, as in MiniRocket
_DILATIONS = (1, 2, 4, 8)  # octaves of width
_KERNELS = 16  # for each dilation. With both signs and the segments, that makes 640 features
_SEGMENTS = 5  # enough to tell early from late, and to forgive a shift
_POOLING_NORM = 4  # between a mean and a maximum
_LEVELS = 32  # local means of each channel, to which the zero-mean kernels are blind
_WINDOW = 0.45  # the deviation of a pooling window, in spacings: as narrow as aliasing allows
_TINY = 1e-30  # the slope of a root of less could overflow


def fixed_features(x: Any, kind: Kind) -> Float[Array, "examples features"]:
    """Returns features of images or series of about unit range, and flattens any other input."""
    if is_flattened(x.shape[1:], kind):
        return x.reshape(x.shape[0], -1)
    if kind == "image":
        return _image_features(x.reshape(*x.shape[:3], -1))
    return _series_features(x.reshape(*x.shape[:2], -1))


def is_flattened(shape: tuple[int, ...], kind: Kind) -> bool:
    """Tells whether the features of an example of this shape are its own values."""
    return len(shape) not in {"image": (2, 3), "series": (1, 2)}.get(kind, ())


@functools.cache
def feature_count(shape: tuple[int, ...], kind: Kind) -> int:
    one = jax.ShapeDtypeStruct((1, *shape), np.float32)
    return jax.eval_shape(functools.partial(fixed_features, kind=kind), one).shape[1]


@jax.jit
def _image_features(x: Float[Array, "n height width channels"]) -> Float[Array, "n features"]:
    """Returns histograms of oriented gradients around each cell of a grid, and coarse tones."""
    sides = [min(side, _LARGEST_SIDE) for side in x.shape[1:3]]
    planes = jax.image.resize(x, (x.shape[0], *sides, x.shape[3]), "linear").transpose(0, 3, 1, 2)
    padded = jnp.pad(planes, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    across = padded[..., 2:] - padded[..., :-2]
    down = padded[..., 2:, :] - padded[..., :-2, :]
    dx = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    dy = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    dx, dy = dx[:, None] / _SOBEL_GAIN, dy[:, None] / _SOBEL_GAIN
    step = 2 * np.pi / _DIRECTIONS
    angles = step * np.arange(_DIRECTIONS, dtype=np.float32)[:, None, None, None]
    # An edge counts for the directions within one step of its own.
    excess = dx * np.cos(angles) + dy * np.sin(angles) - _root(dx**2 + dy**2) * math.cos(step)
    edges = jnp.maximum(excess, 0).mean(axis=2) / (1 - math.cos(step))

    def pool(planes: Array, cells: int) -> Array:
        rows, columns = (_pooling(side, cells) for side in sides)
        # The last axis goes first, so that the largest array is never transposed.
        narrow = jnp.matmul(planes, columns.T, precision="highest")
        found = jnp.einsum("yh,nphx->npyx", rows, narrow, precision="highest")
        return found.reshape(x.shape[0], -1)

    tones = pool(planes, _TONE_CELLS if x.shape[3] == 1 else _EDGE_CELLS)
    return jnp.hstack([_root(pool(edges, _EDGE_CELLS)), _TONE_WEIGHT * tones])


@jax.jit
def _series_features(x: Float[Array, "n length channels"]) -> Float[Array, "n features"]:
    """Returns random dilated convolutions, pooled over segments as in ROCKET, and coarse levels."""
    length = min(x.shape[1], _LONGEST)
    channels = x.shape[2]
    x = jax.image.resize(x, (x.shape[0], length, channels), "linear")
    rng = np.random.default_rng(0)
    parts = []
    for dilation in _DILATIONS:
        kernels = rng.standard_normal((_TAPS, channels, _KERNELS), np.float32)
        kernels -= kernels.mean(axis=0)
        kernels /= np.sqrt((kernels**2).sum(axis=(0, 1)))
        reach = dilation * (_TAPS // 2)
        padded = jnp.pad(x, [(0, 0), (reach, reach), (0, 0)], "edge")
        taps = jnp.stack([padded[:, i * dilation :][:, :length] for i in range(_TAPS)], axis=2)
        responses = jnp.einsum("nltc,tck->nlk", taps, kernels, precision="highest")
        peaks = jnp.maximum(jnp.concatenate([responses, -responses], axis=2), 0) ** _POOLING_NORM
        pooled = jnp.einsum("sl,nlk->nsk", _pooling(length, _SEGMENTS), peaks, precision="highest")
        parts.append(_root(pooled, _POOLING_NORM))
    parts.append(jnp.einsum("sl,nlc->nsc", _pooling(length, _LEVELS), x, precision="highest"))
    return jnp.hstack([part.reshape(x.shape[0], -1) for part in parts])


def _root(x: Array, degree: int = 2) -> Array:
    """Takes a root whose gradient at 0 is 0, or any flat stretch of input would make it NaN."""
    small = x < _TINY
    safe = jnp.where(small, 1, x)
    return jnp.where(small, 0, jnp.sqrt(safe) if degree == 2 else safe ** (1 / degree))


def _pooling(size: int, cells: int) -> Float[np.ndarray, "cells size"]:
    """Returns Gaussian windows at even spacings, just wide enough to avoid aliasing."""
    spacing = max(size / cells, 1)
    centres = spacing * (np.arange(min(cells, size)) + 0.5)
    weights = np.exp(-(((np.arange(size) + 0.5 - centres[:, None]) / (_WINDOW * spacing)) ** 2) / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
