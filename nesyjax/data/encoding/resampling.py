"""Brings series and images to the shape that the first task fixed."""

from typing import Any

import numpy as np
from PIL import Image

from nesyjax.data.readers.source import Source
from nesyjax.data.schema.records import Schema
from nesyjax.errors import InputError

_GREY = np.array([0.299, 0.587, 0.114], np.float32)  # the luma weights of ITU-R BT.601


_FAR_BEYOND_WHITE = 32  # floats of this size are not meant to run to 1


def encode_series(schema: Schema, source: Source, series: np.ndarray, at: Any) -> np.ndarray:
    """Stretches a series to the schema's length, without its padding, and interpolates gaps."""
    (length, channels), place = schema.shape, source.at(at)
    series = np.asarray(series, float)
    series = series[: np.flatnonzero(~np.isnan(series).all(axis=1)).max(initial=-1) + 1]
    if series.shape[1] != channels:
        raise InputError(f"{place} has {series.shape[1]} channels; the model takes {channels}")
    if np.isinf(series).any() or not len(series) or np.isnan(series).all(axis=0).any():
        raise InputError(f"{place} has an infinite value, or a channel with no values")
    source.audit.count("interpolated", np.isnan(series).any(), example=f", first in {place}")
    _count_stretching(schema, source, series.shape[:1], at)
    if len(series) == length and not np.isnan(series).any():
        return series
    times = np.linspace(0, len(series) - 1, length)
    known = ~np.isnan(series.T)
    lines = zip(series.T, known, strict=True)
    return np.stack([np.interp(times, np.flatnonzero(at), own[at]) for own, at in lines], axis=1)


def encode_image(schema: Schema, source: Source, image: np.ndarray, at: Any) -> np.ndarray:
    """Brings an image to the schema's shape and scale, laid on white if it is transparent."""
    black, white = _range_of(schema, image, at)
    if white == 1 and image.max() > _FAR_BEYOND_WHITE:
        raise InputError(f"{source.at(at)} reaches {image.max():g}; floats must run from 0 to 1")
    if image.shape[2] == 4 != schema.shape[2]:
        image = white + (image[..., :3] - float(white)) * (image[..., 3:] / white)
    source.audit.count("grey", image.shape[2] > schema.shape[2])
    _count_stretching(schema, source, image.shape[:2], at)
    pixels = resample_image(image, schema.shape, source.at(at))
    return (pixels - np.float32(black) if black else pixels) / np.float32(white - black)


def scale_for_encoder(schema: Schema, source: Source, image: np.ndarray, at: Any) -> np.ndarray:
    """Takes an image of floats or of 16 bits to floats from 0 to 1, with no rounding."""
    if image.dtype.kind != "f" and image.dtype != np.uint16:
        return image
    black, white = _range_of(schema, image, at)
    scaled = (image.astype(np.float32) - np.float32(black)) / np.float32(white - black)
    if white == 1 and scaled.max() > _FAR_BEYOND_WHITE:
        raise InputError(f"{source.at(at)} reaches {image.max():g}; floats must run from 0 to 1")
    source.audit.count("clipped", scaled.min() < 0 or scaled.max() > 1)
    return scaled.clip(0, 1)


def _range_of(schema: Schema, image: np.ndarray, at: Any) -> tuple[float, float]:
    """Returns the values of black and white in an image."""
    if image.dtype.kind != "f":
        return 0, schema.white_16 if image.dtype == np.uint16 else 1 if image.dtype == bool else 255
    if isinstance(at, str) and schema.own_white:  # a file
        return 0, 1 if image.max() <= schema.own_white else 255
    return schema.black, schema.white


def _count_stretching(schema: Schema, source: Source, size: tuple[int, ...], at: Any) -> None:
    if schema.sizes and not list(schema.sizes[0]) <= list(size) <= list(schema.sizes[1]):
        sizes = (" × ".join(map(str, each)) for each in (size, schema.shape[: len(size)]))
        source.audit.count("stretched", 1, example=", from {} to {}".format(*sizes))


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
