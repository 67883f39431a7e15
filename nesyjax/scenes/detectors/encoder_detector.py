"""A detector that is a small trained head on a frozen, pretrained image encoder."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from scipy.special import softmax

from nesyjax.core.percepts import Objects, Percepts
from nesyjax.core.records import Key, Progress
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.features.pretrained.maps import map_encoder
from nesyjax.scenes.detectors import head
from nesyjax.scenes.detectors.detector import (
    Detector,
    Images,
    cached_percepts,
    concatenate_percepts,
    digest_arrays,
)
from nesyjax.scenes.detectors.head import CellReadings, HeadConfig, Maps
from nesyjax.scenes.detectors.training import Pretraining, check_examples
from nesyjax.storage.cache import entry_name

CHANNELS = 384  # principal components of a map; more only slow the head's training
_SAMPLE = 48  # images that the components and the scale of the features come from
_BACKGROUND_WEIGHT = 0.1  # of a patch outside all boxes, in finding the components
_WHITENING = 0.25  # the power of a component's variance that it is divided by; 0.5 would whiten
_PART = 32  # images in an entry of the cache
_FEWEST = 4  # fewer are not worth a file
_FORMAT = 1  # raise it when the same weights and images give other percepts
_MID_GREY = 127.5
_COLOUR_UNIT = 48  # about the deviation of a pixel in a photograph
_READ_SHARE = 4  # a quarter of the cells are read; centre regions cover at most a ninth of a box
_FAINTEST = 0.02  # a cell with a lower score has no vote
_VOTING = 0.5  # of the best cell's size: cells that predict a centre this near saw its object
_ALIKE = np.log(2)  # unless they predict a size this different, as of a cup in front of a person


class Projection(NamedTuple):
    """Brings an encoder's maps and its features of whole images to about unit size."""

    map_mean: Float[np.ndarray, " map_channels"]
    components: Float[np.ndarray, "map_channels channels"]
    feature_mean: Float[np.ndarray, " features"]
    feature_scale: Float[np.ndarray, ""]


class HeadWeights(NamedTuple):
    params: Any
    projection: Projection


class EncoderDetector(Detector):
    """A detector whose features are its encoder's own, and the mean of the encoder's last map."""

    config_type = HeadConfig

    @staticmethod
    def weight_shapes(config: HeadConfig, arrays: Mapping[str, np.ndarray]) -> HeadWeights:
        projection = Projection(*(arrays[f"projection.{name}"] for name in Projection._fields))
        return HeadWeights(jax.eval_shape(head.init_head, jax.random.key(0), config), projection)

    def detect(self, images: Images) -> Percepts:
        """Goes part by part through the cache, since an image takes about a second of a CPU."""
        assert self.encoder is not None
        config, (params, projection) = self.config, self.weights
        encode = map_encoder(self.encoder, *config.image_shape[:2])
        encoder, weights = self.identity

        def detect_one(image: np.ndarray) -> Percepts:
            if image.shape != config.image_shape:
                raise InputError(f"images must have shape {config.image_shape}; got {image.shape}")
            whole, raw = encode(image)
            features = (whole - projection.feature_mean) / projection.feature_scale
            cells = _read_best_cells(config, params, _make_maps(config, projection, image, raw))
            objects = _suppress_duplicates(config, *jax.device_get(cells))
            return Percepts(features[None].astype(np.float16), objects)

        def detect_all(part: tuple[np.ndarray, ...]) -> Percepts:
            return concatenate_percepts([detect_one(image) for image in part])

        parts = []
        remaining = iter(images)
        while part := tuple(itertools.islice(remaining, _PART)):
            key = {"encoder": encoder, "head": weights, "images": digest_arrays(part)}
            name = entry_name("percepts", format=_FORMAT, **key)
            compute = functools.partial(detect_all, part)
            parts.append(cached_percepts(name, compute) if len(part) >= _FEWEST else compute())
        return concatenate_percepts(parts)


def train_encoder_detector(
    key: Key,
    config: HeadConfig,
    images: Sequence[UInt8[np.ndarray, "height width 3"]],
    objects: Objects,
    schedule: Pretraining,
    progress: Progress,
    encoder: Encoder,
) -> EncoderDetector:
    """Trains a head on an encoder. Each image is encoded once, and only its projection is kept."""
    count = len(images)
    patches = math.prod(config.image_shape[:2]) // config.stride**2
    check_examples(config, count, objects, np.float16().nbytes * config.channels * patches)
    encode = map_encoder(encoder, *config.image_shape[:2])
    sampled = np.unique(np.linspace(0, count - 1, _SAMPLE).astype(int)).tolist()
    sample = {row: encode(images[row]) for row in progress(sampled, "sampling features")}
    wholes, raw = map(np.stack, zip(*sample.values(), strict=True))
    projection = _fit_projection(config, wholes, raw, objects.boxes[sampled])
    config = dataclasses.replace(config, channels=projection.components.shape[1])
    maps = head.empty_maps(config, count)
    for row in progress(range(count), "encoding images"):
        image = images[row]
        own = _make_maps(config, projection, image, (sample.pop(row, None) or encode(image))[1])
        maps.features[row], maps.colours[row] = own.features[0], own.colours[0]
    params = head.train_head(key, config, maps, objects, schedule, progress)
    return EncoderDetector(config, HeadWeights(params, projection), encoder=encoder)


def _fit_projection(
    config: HeadConfig, wholes: np.ndarray, maps: np.ndarray, boxes: np.ndarray
) -> Projection:
    """Finds the maps' principal components, with most weight on the patches inside boxes."""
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


def _make_maps(
    config: HeadConfig, projection: Projection, image: np.ndarray, raw: np.ndarray
) -> Maps:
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


@jax.jit
def _read_best_cells(
    config: HeadConfig, params: Any, maps: Maps
) -> tuple[Float[Array, " cells"], Array, CellReadings]:
    network = head.Head(config).bind(params)
    with jax.default_matmul_precision("highest"):
        x = network.encode(maps)
        logits = network.find(x)
        best, places = jax.lax.top_k(logits.ravel(), logits.size // _READ_SHARE)
        cells = jnp.stack(jnp.unravel_index(places, logits.shape), axis=1)
        return nn.sigmoid(best), cells, network.read(x, maps, cells)


def _suppress_duplicates(config: HeadConfig, scores: Any, cells: Any, readings: Any) -> Objects:
    """Turns one image's cells into a batch of one, by non-maximum suppression with box voting."""
    sizes = np.exp(np.minimum(readings.log_sizes, np.log(max(config.cells))))
    centres = cells[:, :0:-1] + 0.5 + readings.offsets * head.centre_radii(sizes)
    left = np.where(scores >= _FAINTEST, scores, 0)
    votes = np.zeros((config.slots, len(left)), np.float32)
    for slot in range(config.slots):
        best = left.argmax()
        reach = np.maximum(_VOTING * np.minimum(sizes, sizes[best]), head.centre_radii(sizes[best]))
        near = np.linalg.norm((centres - centres[best]) / reach, axis=1) < 1
        near &= np.abs(np.log(sizes / sizes[best]).mean(axis=1)) < _ALIKE
        votes[slot] = left * near
        left = left * ~near
    weights = votes**2 / np.maximum((votes**2).sum(axis=1, keepdims=True), _FAINTEST**2)
    middles, halves = (config.cell_side * weights @ each for each in (centres, sizes / 2))
    boxes = np.hstack([middles - halves, middles + halves]).clip(0, config.image_shape[1::-1] * 2)
    attributes = tuple(softmax(weights @ logits, axis=1) for logits in readings.logits)
    found = Objects(votes.max(axis=1), middles, boxes, attributes)
    return jax.tree.map(lambda array: array[None].astype(np.float32), found)
