"""A detector whose backbone is a pretrained encoder."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from nesyjax.core.percepts import Objects, Percepts
from nesyjax.core.records import Key, Progress
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.features.pretrained.maps import map_encoder
from nesyjax.scenes.detectors.head import HeadConfig, Maps, blank_maps, init_head
from nesyjax.scenes.detectors.head_training import train_head
from nesyjax.scenes.detectors.pretraining import Pretraining
from nesyjax.scenes.detectors.storage import named_arrays, stored_like
from nesyjax.scenes.detectors.voting import detect
from nesyjax.storage.cache import cached_arrays, entry_name

CHANNELS = 384  # principal components of a map; more only slow the head's training
_SAMPLE = 48  # images that the components and the scale of the features come from
_BACKGROUND_WEIGHT = 0.1  # of a patch outside all boxes, in finding the components
_WHITENING = 0.25  # the power of a component's variance that it is divided by; 0.5 would whiten
_PART = 32  # images in an entry of the cache
_FEWEST = 4  # fewer are not worth a file
_FORMAT = 1  # raise it when the same weights and images give other percepts
_MID_GREY = 127.5
_COLOUR_UNIT = 48  # about the deviation of a pixel in a photograph


class Projection(NamedTuple):
    """Brings an encoder's maps and its features of whole images to about unit size."""

    map_mean: Float[np.ndarray, " map_channels"]
    components: Float[np.ndarray, "map_channels channels"]
    feature_mean: Float[np.ndarray, " features"]
    feature_scale: Float[np.ndarray, ""]


class EncoderPerception(NamedTuple):
    """A frozen encoder and the head that was trained on it. `encoder` is no part of a file."""

    config: HeadConfig
    params: Any
    projection: Projection
    encoder: Encoder | None


def train_on_encoder(
    key: Key,
    encoder: Encoder,
    config: HeadConfig,
    images: Sequence[UInt8[np.ndarray, "height width 3"]],
    objects: Objects,
    schedule: Pretraining,
    progress: Progress,
) -> EncoderPerception:
    """`images` may load each when asked. Each is encoded once, and only its projection is kept."""
    encode = map_encoder(encoder, *config.image_shape[:2])
    count = len(images)
    sampled = np.unique(np.linspace(0, count - 1, _SAMPLE).astype(int)).tolist()
    sample = {row: encode(images[row]) for row in progress(sampled, "sampling features")}
    wholes, raw = map(np.stack, zip(*sample.values(), strict=True))
    projection = _projection(config, wholes, raw, objects.boxes[sampled])
    config = dataclasses.replace(config, channels=projection.components.shape[1])
    maps = Maps(*(np.empty((count, *each.shape[1:]), each.dtype) for each in blank_maps(config)))
    for row in progress(range(count), "encoding images"):
        image = images[row]
        own = _maps(config, projection, image, (sample.pop(row, None) or encode(image))[1])
        maps.features[row] = own.features[0]
        maps.colours[row] = own.colours[0]
    params = train_head(key, config, maps, objects, schedule, progress)
    return EncoderPerception(config, params, projection, encoder)


def perceive_on_encoder(
    perception: EncoderPerception, images: Iterable[UInt8[np.ndarray, "height width 3"]]
) -> Percepts:
    """Part by part through the cache, since an image takes about a second of a processor."""
    config, params, projection, encoder = perception
    assert encoder is not None
    encode = map_encoder(encoder, *config.image_shape[:2])
    weights = _digest(head_to_arrays(perception).values())

    def seen(image: np.ndarray) -> list[np.ndarray]:
        if image.shape != config.image_shape:
            raise InputError(f"images must have shape {config.image_shape}; got {image.shape}")
        whole, raw = encode(image)
        features = (whole - projection.feature_mean) / projection.feature_scale
        objects = detect(config, params, _maps(config, projection, image, raw))
        return [features[None].astype(np.float16), *jax.tree.leaves(objects)]

    def computed(part: tuple[np.ndarray, ...]) -> dict[str, np.ndarray]:
        fields = zip(*map(seen, part), strict=True)
        return {str(index): np.concatenate(each) for index, each in enumerate(fields)}

    parts = []
    remaining = iter(images)
    while part := tuple(itertools.islice(remaining, _PART)):
        key = {"encoder": encoder.digest, "head": weights, "images": _digest(part)}
        name = entry_name("percepts", format=_FORMAT, **key)
        build = functools.partial(computed, part)
        parts.append(cached_arrays(name, build) if len(part) >= _FEWEST else build())
    joined = (np.concatenate([each[str(i)] for each in parts]) for i in range(len(parts[0])))
    features, presence, centres, boxes, *attributes = joined
    return Percepts(features, Objects(presence, centres, boxes, tuple(attributes)))


def head_to_arrays(perception: EncoderPerception) -> dict[str, np.ndarray]:
    config = np.array(json.dumps(dataclasses.asdict(perception.config)))
    return {"config": config, **named_arrays(perception._replace(encoder=None))}


def head_from_arrays(
    arrays: Mapping[str, np.ndarray], encoder: Encoder | None
) -> EncoderPerception:
    fields: Any = json.loads(str(arrays["config"])).items()
    config = HeadConfig(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields})  # type: ignore[arg-type]
    params = jax.eval_shape(init_head, jax.random.key(0), config)
    projection = Projection(*(arrays[f"projection.{name}"] for name in Projection._fields))
    stored = stored_like(EncoderPerception(config, params, projection, None), arrays)
    return stored._replace(encoder=encoder)


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def _projection(
    config: HeadConfig, wholes: np.ndarray, maps: np.ndarray, boxes: np.ndarray
) -> Projection:
    middles = config.stride * (np.moveaxis(np.indices(maps.shape[1:3])[::-1], 0, -1) + 0.5)
    low, high = np.split(boxes[:, :, None, None], 2, axis=-1)
    inside = ((middles > low - config.stride / 2) & (middles < high + config.stride / 2)).all(-1)
    weights = np.where(inside.any(axis=1), 1, _BACKGROUND_WEIGHT).ravel().astype(np.float32)
    weights /= weights.sum()
    patches = maps.reshape(len(weights), -1).astype(np.float32)
    mean = weights @ patches
    patches -= mean
    patches *= np.sqrt(weights)[:, None]
    variances, axes = np.linalg.eigh(patches.T @ patches)
    variances, axes = variances[-CHANNELS:], axes[:, -CHANNELS:]
    variances = np.maximum(variances, np.finfo(np.float32).eps * max(variances[-1], 1))
    gains = variances**-_WHITENING
    components = axes * gains / np.sqrt((variances * gains**2).mean())
    scale = np.sqrt(wholes.var(axis=0).mean()) or np.float32(1)
    return Projection(mean, components, wholes.mean(axis=0), np.asarray(scale))


def _maps(config: HeadConfig, projection: Projection, image: np.ndarray, raw: np.ndarray) -> Maps:
    features = (raw - projection.map_mean) @ projection.components
    rows, columns = config.cells
    # A patch of an odd side has a pixel that belongs to no cell.
    side = int(config.cell_side)
    down, across = ((np.arange(n)[:, None] * config.cell_side).astype(int) for n in config.cells)
    pixels = image[(down + np.arange(side)).ravel()][:, (across + np.arange(side)).ravel()]
    cells = pixels.reshape(rows, side, columns, side, 3).astype(np.float32)
    moments = [cells.mean(axis=(1, 3)) - _MID_GREY, cells.std(axis=(1, 3))]
    colours = np.concatenate(moments, axis=-1) / _COLOUR_UNIT
    return Maps(features[None].astype(np.float16), colours[None].astype(np.float16))
