"""Brings series and images to the shape that the first task fixed."""

import collections
from collections.abc import Iterable

import numpy as np
from PIL import Image

from nesyjax.errors import InputError

_GREY = np.array([0.299, 0.587, 0.114], np.float32)  # the luma weights of ITU-R BT.601


def trim_series(series: np.ndarray) -> np.ndarray:
    """Returns a series without the missing values that pad its end."""
    known = np.flatnonzero(~np.isnan(series).all(axis=1))
    return series[: known[-1] + 1 if len(known) else 0]


def resample_series(series: np.ndarray, shape: tuple[int, ...], place: str) -> np.ndarray:
    """Stretches a series to a length, interpolating linearly through gaps."""
    length, channels = shape
    series = trim_series(np.asarray(series, float))
    if series.shape[1] != channels:
        raise InputError(f"{place} has {series.shape[1]} channels; the model takes {channels}")
    if np.isinf(series).any() or not len(series) or np.isnan(series).all(axis=0).any():
        raise InputError(f"{place} has an infinite value, or a channel with no values")
    if len(series) == length and not np.isnan(series).any():
        return series
    times = np.linspace(0, len(series) - 1, length)
    known = ~np.isnan(series.T)
    lines = zip(series.T, known, strict=True)
    return np.stack([np.interp(times, np.flatnonzero(at), own[at]) for own, at in lines], axis=1)


def choose_image_shape(
    shapes: Iterable[tuple[int, ...]], largest_side: int
) -> tuple[int, int, int]:
    """Returns the commonest size, scaled down to fit `largest_side`, with the most channels."""
    counts = collections.Counter(shapes)
    height, width, _ = max(counts, key=lambda shape: (counts[shape], shape))
    scale = min(largest_side / max(height, width), 1)
    channels = max(shape[2] for shape in counts)
    return max(round(scale * height), 1), max(round(scale * width), 1), channels


def resample_image(image: np.ndarray, shape: tuple[int, ...], place: str) -> np.ndarray:
    """Stretches an image to a shape, in float32 and its own units, converting grey and colour."""
    height, width, channels = shape
    if image.shape[2] != channels and {image.shape[2], channels} != {1, 3}:
        raise InputError(f"{place} has {image.shape[2]} channels; the model takes {channels}")
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise InputError(f"{place} has a missing or infinite value")
    if image.shape[:2] != (height, width):
        planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, 2, 0))
        resized = (each.resize((width, height), Image.Resampling.BILINEAR) for each in planes)
        image = np.dstack([np.asarray(each) for each in resized])
    if image.shape[2] > channels:
        image = (image @ _GREY)[..., None]
    return np.broadcast_to(image.astype(np.float32), shape)
