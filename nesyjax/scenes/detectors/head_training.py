"""Training a head on the maps of images whose objects are known."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from nesyjax.core.batching import host_rng
from nesyjax.core.inputs import take
from nesyjax.core.percepts import Objects
from nesyjax.core.records import Key, Progress
from nesyjax.errors import InputError
from nesyjax.scenes.detectors.head import Head, HeadConfig, Maps, init_head, middle_radii
from nesyjax.scenes.detectors.pretraining import Pretraining, batch_indices

_CORE = 0.7  # of the middle's radius: a cell's target is 1 up to here, and falls to 0 at the edge
_READ_CELLS = 32  # of an image in a step, drawn from the middles of its objects
_BOX_WEIGHT = 2.0
_MIDDLE_WEIGHT = 2.0  # against the background, since a missed object cannot be made up for later
_SMOOTHING = 0.03  # of attributes' targets, so that a few hundred images leave room for doubt
_WEIGHT_DECAY = 0.1
_WARM_UP = 0.05  # of the steps


class _Targets(NamedTuple):
    """For each cell: how much it lies in a middle, whose that is, and its share of that middle."""

    middle: Float[np.ndarray, "images rows columns"]
    owner: Int[np.ndarray, "images rows columns"]
    share: Float[np.ndarray, "images rows columns"]


class _Batch(NamedTuple):
    maps: Maps
    middle: Float[Array, "images rows columns"]
    cells: Int[Array, "cells 3"]
    real: Float[Array, " cells"]
    offsets: Float[Array, "cells 2"]
    log_sizes: Float[Array, "cells 2"]
    attributes: tuple[Float[Array, "cells _values"], ...]


def train_head(
    key: Key,
    config: HeadConfig,
    maps: Maps,
    objects: Objects,
    schedule: Pretraining,
    progress: Progress,
) -> Any:
    """The loss is cross-entropy on middles and attributes, plus the absolute error of boxes.

    An attribute that is all zeros takes no part in it.
    """
    init_key, order_key, cell_key, dropout_key = jax.random.split(key, 4)
    centres = objects.centres / config.cell_side
    sizes = np.maximum(objects.boxes[..., 2:] - objects.boxes[..., :2], 1) / config.cell_side
    scenes = zip(objects.presence, centres, sizes, strict=True)
    targets = jax.tree.map(lambda *each: np.stack(each), *(_targets(config, *s) for s in scenes))
    rng = host_rng(cell_key)

    def batch(rows: np.ndarray) -> _Batch:
        own = take(targets, rows)
        cells, real = _drawn_cells(rng, own.share)
        slots = rows[cells[:, 0]], own.owner[tuple(cells.T)]
        offsets = (centres[slots] - (cells[:, :0:-1] + 0.5)) / middle_radii(sizes[slots])
        described = tuple(each[slots] for each in objects.attributes)
        log_sizes = np.log(sizes[slots])
        return _Batch(take(maps, rows), own.middle, cells, real, offsets, log_sizes, described)

    params = init_head(init_key, config)
    state = _optimiser(schedule).init(params)
    order: Iterable[np.ndarray] = batch_indices(order_key, len(centres), schedule)
    for rows in progress(order, "training the detector"):
        params, state, dropout_key = _step(
            config, schedule, params, state, dropout_key, batch(rows)
        )
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise InputError("the detector's training diverged")
    return params


def _targets(
    config: HeadConfig, presence: np.ndarray, centres: np.ndarray, sizes: np.ndarray
) -> _Targets:
    """Of one image. A cell in two middles belongs to the object whose centre is nearer."""
    cells = np.moveaxis(np.indices(config.cells)[::-1], 0, -1)[:, :, None] + 0.5
    distances = np.linalg.norm(cells - centres, axis=-1)
    middles = np.linalg.norm((cells - centres) / middle_radii(sizes), axis=-1)
    middles = np.clip((1 - middles) / (1 - _CORE), 0, 1) * (presence > 0)
    owner = np.where(middles > 0, distances, np.inf).argmin(axis=-1)
    middle = np.take_along_axis(middles, owner[..., None], axis=-1)[..., 0]
    areas = np.bincount(owner.ravel(), middle.ravel())
    share = np.divide(middle, areas[owner], out=np.zeros_like(middle), where=middle > 0)
    return _Targets(middle.astype(np.float16), owner.astype(np.int16), share.astype(np.float32))


def _drawn_cells(rng: np.random.Generator, shares: np.ndarray) -> tuple[Any, Any]:
    """Every object is as likely as any other. Where there is none, no cell is real."""
    count = _READ_CELLS * len(shares)
    totals = shares.cumsum(dtype=float)
    drawn = np.searchsorted(totals, (np.arange(count) + rng.random(count)) / count * totals[-1])
    cells = np.stack(np.unravel_index(drawn, shares.shape), axis=1).astype(np.int32)
    return cells, np.full(count, totals[-1] > 0, np.float32)


def _optimiser(schedule: Pretraining) -> optax.GradientTransformation:
    def rate(step: Any) -> Array:
        done = (step + 0.5) / schedule.steps
        return schedule.learning_rate * jnp.minimum(done / _WARM_UP, 1 - done)

    return optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate, weight_decay=_WEIGHT_DECAY))


@functools.partial(jax.jit, static_argnames="schedule")
def _step(
    config: HeadConfig, schedule: Pretraining, params: Any, state: Any, key: Key, batch: _Batch
) -> tuple[Any, Any, Key]:
    key, own = jax.random.split(key)
    gradients = jax.grad(_loss)(params, config, own, batch)
    updates, state = _optimiser(schedule).update(gradients, state, params)
    return optax.apply_updates(params, updates), state, key


def _loss(params: Any, config: HeadConfig, key: Key, batch: _Batch) -> Float[Array, ""]:
    head = Head(config).bind(params, rngs={"dropout": key})
    logits, readings = head(batch.maps, batch.cells, train=True)
    middle = batch.middle.astype(jnp.float32)
    finding = optax.sigmoid_binary_cross_entropy(logits, middle)
    finding = (finding * (1 + (_MIDDLE_WEIGHT - 1) * middle)).sum() / (middle.sum() + 1)
    errors = jnp.abs(readings.offsets - batch.offsets).mean(axis=1)
    errors += _BOX_WEIGHT * jnp.abs(readings.log_sizes - batch.log_sizes).mean(axis=1)
    for predicted, true in zip(readings.logits, batch.attributes, strict=True):
        true = (1 - _SMOOTHING) * true + _SMOOTHING * true.mean(axis=1, keepdims=True)
        errors -= (jax.nn.log_softmax(predicted) * true).sum(axis=1)
    return finding + (batch.real * errors).mean()
