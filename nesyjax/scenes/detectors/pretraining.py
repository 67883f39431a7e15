"""Training the backbone and the detector together, on images whose objects are known."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, UInt8

from nesyjax.core.compiling import quick_jit
from nesyjax.core.percepts import Objects
from nesyjax.core.records import Progress
from nesyjax.errors import InputError, require_count, require_positive
from nesyjax.nets.backbone import STRIDE
from nesyjax.scenes.detectors.detector import (
    CELLS_PER_OBJECT,
    Detector,
    DetectorConfig,
    cell_centres,
    check_images,
    init_params,
)
from nesyjax.scenes.detectors.inference import CHUNK, Perception, pool

# A cell's target falls from 1 to 0 between these distances from a centre, in cells. The nearest
# cell is never further than 0.71, so every object has a cell whose target is 1.
_NEAR = 0.75
_FAR = 1.1
_CENTRE_WEIGHT = 1.0  # of a centre's L1 error in the loss
_BOX_WEIGHT = 0.1  # of a box's; less, since relations depend on centres alone
_SCALING_SCENES = 4 * CHUNK  # a sample for the features' means and deviations


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining:
    """How long and how fast to train."""

    steps: int = 4000
    batch_size: int = 16
    learning_rate: float = 4e-3

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("batch_size", self.batch_size)
        require_positive("learning_rate", self.learning_rate)


class _Batch(NamedTuple):
    images: UInt8[Array, "scenes height width colours"]
    presence: Float[Array, "scenes slots"]
    centres: Float[Array, "scenes slots 2"]
    boxes: Float[Array, "scenes slots 4"]
    attributes: tuple[Float[Array, "scenes slots _values"], ...]


def pretrain(
    key: Array,
    config: DetectorConfig,
    images: UInt8[np.ndarray, "scenes height width colours"],
    objects: Objects,
    schedule: Pretraining | None = None,
    progress: Progress | None = None,
) -> Perception:
    """Train a backbone and its detector from scratch, and freeze them.

    The loss is cross-entropy on where centres are and on each attribute, plus the absolute error
    of centres and boxes.

    Args:
        objects: the truth for `images`, with presence 0 or 1 and one-hot attributes.
        progress: wraps the steps, as `progress(iterable, description)`.
    """
    schedule = schedule or Pretraining()
    images = np.asarray(images)
    _check_examples(config, images, objects)
    init_key, order_key = jax.random.split(key)
    params, state = _start(init_key, config, schedule)
    batches: Iterable[np.ndarray] = batch_indices(order_key, len(images), schedule)
    if progress is not None:
        batches = progress(batches, "pretraining perception")
    # A Python loop: on CPU, convolution gradients are several times slower inside lax.scan.
    for rows in batches:
        batch = _Batch(*jax.tree.map(lambda field, rows=rows: field[rows], (images, *objects)))
        params, state = _step(config, schedule, params, state, batch)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise InputError(f"pretraining diverged at learning_rate {schedule.learning_rate}")
    sample = images[:: max(1, len(images) // _SCALING_SCENES)]
    return Perception(config, params, *_feature_scaling(config, params, sample))


def _check_examples(config: DetectorConfig, images: np.ndarray, objects: Objects) -> None:
    check_images(config, images)
    slots = (len(images), *np.shape(objects.presence)[-1:])
    expected = [slots, *((*slots, size) for size in (2, 4, *config.attribute_sizes))]
    fields = [objects.presence, objects.centres, objects.boxes, *objects.attributes]
    if (shapes := [np.shape(field) for field in fields]) != expected:
        raise InputError(f"the objects' arrays must have shapes {expected}; got {shapes}")
    if not all(np.isfinite(field).all() for field in fields):
        raise InputError("the objects hold NaN or infinite values")
    if not np.any(objects.presence):
        raise InputError("pretraining needs at least one image with an object")


def batch_indices(key: Array, scenes: int, schedule: Pretraining) -> np.ndarray:
    rng = np.random.default_rng(np.asarray(jax.random.bits(key, (4,))))
    needed = schedule.steps * schedule.batch_size
    order = np.concatenate([rng.permutation(scenes) for _ in range(0, needed, scenes)])
    return order[:needed].reshape(schedule.steps, -1)


def _optimizer(schedule: Pretraining) -> optax.GradientTransformation:
    """Muon, which reaches sub-pixel centres in far fewer steps than Adam."""

    def rate(step: Any) -> Array:
        done = (step + 0.5) / schedule.steps
        return schedule.learning_rate * jnp.minimum(done / 0.02, 1 - done)

    def as_matrix(weights: Array) -> Any:
        inputs = tuple(range(weights.ndim - 1))
        return optax.contrib.MuonDimensionNumbers(inputs, len(inputs)) if inputs else None

    return optax.contrib.muon(
        rate,
        beta=0.9,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(as_matrix, params),
    )


@functools.partial(quick_jit, work="once", static_argnames="schedule")
def _start(key: Array, config: DetectorConfig, schedule: Pretraining) -> tuple[Any, Any]:
    params = init_params(key, config)
    return params, _optimizer(schedule).init(params)


@functools.partial(quick_jit, work="loop", static_argnames="schedule")
def _step(
    config: DetectorConfig, schedule: Pretraining, params: Any, state: Any, batch: _Batch
) -> tuple[Any, Any]:
    updates, state = _optimizer(schedule).update(
        jax.grad(_loss)(params, config, batch), state, params
    )
    return optax.apply_updates(params, updates), state


def _loss(params: Any, config: DetectorConfig, batch: _Batch) -> Float[Array, ""]:
    distances = jnp.linalg.norm(batch.centres[:, :, None] - cell_centres(config), axis=-1) / STRIDE
    distances = jnp.where(batch.presence[..., None] > 0, distances, jnp.inf)
    # A cell between two objects describes only the nearer.
    nearest = distances == distances.min(axis=1, keepdims=True)
    targets = nearest * jnp.clip((_FAR - distances) / (_FAR - _NEAR), 0, 1)
    weights, cells = jax.lax.top_k(targets, CELLS_PER_OBJECT)  # [scenes, slots, cells]

    logits, readings = Detector(config).bind(params)(batch.images, cells.reshape(len(cells), -1))
    centres, boxes, attributes = jax.tree.map(lambda x: x.reshape(*cells.shape, -1), readings)
    errors = _CENTRE_WEIGHT * jnp.abs(centres - batch.centres[:, :, None]).sum(axis=-1)
    errors += _BOX_WEIGHT * jnp.abs(boxes - batch.boxes[:, :, None]).sum(axis=-1)
    for predicted, true in zip(attributes, batch.attributes, strict=True):
        errors -= (jax.nn.log_softmax(predicted) * true[:, :, None]).sum(axis=-1)
    finding = optax.sigmoid_binary_cross_entropy(logits, targets.max(axis=1)).sum()
    return (finding + (weights * errors).sum()) / jnp.maximum(weights.sum(), 1)


@jax.jit
def _feature_scaling(
    config: DetectorConfig, params: Any, images: UInt8[Array, "scenes height width colours"]
) -> tuple[Float[Array, " channels"], Float[Array, " channels"]]:
    pooled = pool(config, Detector(config).bind(params).encode(images))
    spread = pooled.std(axis=(0, 1, 2))
    # The floor keeps a nearly dead channel from overflowing float16.
    return pooled.mean(axis=(0, 1, 2)), jnp.maximum(spread, 0.1 * spread.mean() + 1e-6)
