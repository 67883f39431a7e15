"""Running a trained detector."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from nesyjax.core.compiling import quick_jit
from nesyjax.core.percepts import Objects, Percepts
from nesyjax.nets.backbone import STRIDE
from nesyjax.scenes.detectors.detector import (
    CELLS_PER_OBJECT,
    Detector,
    DetectorConfig,
    Readings,
    check_images,
)

CHUNK = 64  # images at once; fixed, so that the detector compiles once
_MERGE_DISTANCE = STRIDE  # cells whose predicted centres are closer than this saw one object


class Perception(NamedTuple):
    """A frozen backbone and its detector; a pytree of arrays.

    Attributes:
        feature_offset, feature_scale: for each channel; they bring features to about unit size.
    """

    config: DetectorConfig
    params: Any
    feature_offset: Float[Array | np.ndarray, " channels"]
    feature_scale: Float[Array | np.ndarray, " channels"]


def perceive(
    perception: Perception, images: UInt8[np.ndarray, "scenes height width colours"]
) -> Percepts:
    """The frozen features (float16) and the objects of each image.

    Objects are sorted by presence. One counts as found at a presence of 0.5 or more; the weaker
    peaks after those keep their probabilities. Images go through in chunks of one size, so this
    compiles once, and a scene's result does not depend on the others (beyond rounding).
    """
    images = np.asarray(images)
    check_images(perception.config, images)
    perception = jax.device_put(perception)
    results: list[np.ndarray] = []
    for start in range(0, max(len(images), 1), CHUNK):
        part = images[start : start + CHUNK]
        chunk = np.zeros((CHUNK, *images.shape[1:]), np.uint8)
        chunk[: len(part)] = part
        leaves = jax.tree.leaves(_perceive_chunk(perception, chunk))
        results = results or [np.empty((len(images), *x.shape[1:]), x.dtype) for x in leaves]
        for result, leaf in zip(results, leaves, strict=True):
            result[start : start + CHUNK] = np.asarray(leaf)[: len(part)]
    features, presence, centres, boxes, *attributes = results
    return Percepts(features, Objects(presence, centres, boxes, tuple(attributes)))


def pool(
    config: DetectorConfig, maps: Float[Array, "scenes rows columns channels"]
) -> Float[Array, "scenes fewer_rows fewer_columns channels"]:
    return nn.avg_pool(maps, (config.pool, config.pool), (config.pool, config.pool), "SAME")


@functools.partial(quick_jit, work="loop")
def _perceive_chunk(
    perception: Perception, images: UInt8[Array, "scenes height width colours"]
) -> tuple[Array, ...]:
    config = perception.config
    detector = Detector(config).bind(perception.params)
    # Accelerators multiply with fewer bits by default, which would blur sub-pixel centres.
    with jax.default_matmul_precision("highest"):
        maps = detector.encode(images)
        logits = detector.find(maps)
        logits, cells = jax.lax.top_k(logits, min(CELLS_PER_OBJECT * config.slots, logits.shape[1]))
        readings = detector.read(maps, cells)
        objects = jax.vmap(lambda *scene: _merge(config, *scene))(nn.sigmoid(logits), readings)
    features = (pool(config, maps) - perception.feature_offset) / perception.feature_scale
    return features.reshape(len(images), -1).astype(jnp.float16), *objects


def _merge(
    config: DetectorConfig, scores: Float[Array, " cells"], readings: Readings
) -> tuple[Array, ...]:
    """One scene's presence, centres, boxes and attributes, from its cells' readings.

    The best cell left takes all that agree with it on the centre, and they vote. Suppression by
    predicted centre, not by neighbouring cell, keeps objects that nearly touch.
    """
    near = jnp.linalg.norm(readings.centres[:, None] - readings.centres, axis=-1) < _MERGE_DISTANCE

    def take_best(left: Array, _: None) -> tuple[Array, Array]:
        votes = left * near[left.argmax()]
        return left - votes, votes

    _, votes = jax.lax.scan(take_best, scores, length=config.slots)
    presence = votes.max(axis=1)
    weights = votes / jnp.maximum(votes.sum(axis=1, keepdims=True), jnp.finfo(votes.dtype).tiny)
    height, width, _ = config.image_shape
    boxes = jnp.clip(weights @ readings.boxes, 0, np.array([width, height] * 2, np.float32))
    attributes = (nn.softmax(weights @ logits) for logits in readings.logits)
    return presence, weights @ readings.centres, boxes, *attributes
