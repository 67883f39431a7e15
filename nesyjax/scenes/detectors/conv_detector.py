"""A one-stage centre-point detector on two convolutions, which is trained from scratch.

Each cell of the feature map scores whether an object's centre is near, and describes that object.
Describing is most of the work, so it is done only at the cells with the best scores.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, UInt8

from nesyjax.core.batching import map_chunks, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.config import Config, Count, Sizes
from nesyjax.core.inputs import take
from nesyjax.core.percepts import Objects, Percepts
from nesyjax.core.records import Key, Progress
from nesyjax.errors import InputError
from nesyjax.nets.backbone import STRIDE, Backbone
from nesyjax.scenes.detectors.detector import Detector, Images
from nesyjax.scenes.detectors.training import Objective, Pretraining, check_examples, train_network

_CHUNK = 64  # images at once; fixed, so that the detector compiles once
_CELLS_PER_OBJECT = 4  # the cells around a centre, all of which learn to describe its object
_MERGE_DISTANCE = STRIDE  # cells whose predicted centres are closer than this saw one object
_PRIOR = nn.initializers.constant(-3.5)  # most cells are empty; this calms the first steps
# A cell's target falls from 1 to 0 between these distances from a centre, in cells. The nearest
# cell is never further than 0.71, so every object has a cell whose target is 1.
_NEAR, _FAR = 0.75, 1.1
_BOX_WEIGHT = 0.1  # of a box's L1 error against a centre's, since relations depend on centres alone
_SCALING_IMAGES = 4 * _CHUNK  # a sample for the features' means and deviations

Pixels = UInt8[Array, "images height width colours"]
FeatureMaps = Float[Array, "images rows columns channels"]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectorConfig(Config):
    """The sizes of a `ConvDetector`.

    Attributes:
        image_shape: (height, width, channels).
        attribute_sizes: how many values each attribute has.
        slots: the most objects reported for a scene.
        window: the side of the square of cells that describes an object; odd. It sees
            `4 * window + 9` pixels, which should cover most of an object.
        hidden: the width of the layers that describe an object.
        pool: the side of the squares of cells that are averaged into the frozen features.
    """

    image_shape: Sizes
    attribute_sizes: Sizes
    slots: Count = 6
    window: Count = 3
    hidden: Count = 192
    pool: Count = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.image_shape) != 3 or min(self.image_shape[:2]) < STRIDE * self.pool:
            raise InputError(
                f"image_shape must be (height, width, channels), at least {STRIDE * self.pool} "
                f"pixels a side; got {self.image_shape}"
            )
        if self.window % 2 == 0:
            raise InputError(f"window must be odd; got {self.window}")

    @property
    def cell_centres(self) -> Float[np.ndarray, "all_cells 2"]:
        """The (x, y) of the middle of each cell in pixels, row by row."""
        y, x = (np.arange(0, size, STRIDE) + STRIDE / 2 for size in self.image_shape[:2])
        return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float32)


class ConvWeights(NamedTuple):
    """The network's parameters, and for each channel what brings features to about unit size."""

    params: Any
    feature_offset: Float[Array | np.ndarray, " channels"]
    feature_scale: Float[Array | np.ndarray, " channels"]


class ConvDetector(Detector):
    """A detector whose features are the pooled maps of its own backbone."""

    config_type = DetectorConfig

    @staticmethod
    def weight_shapes(config: DetectorConfig, arrays: Mapping[str, np.ndarray]) -> ConvWeights:
        scaling = np.zeros(Backbone.channels[-1])
        return ConvWeights(jax.eval_shape(_init, jax.random.key(0), config), scaling, scaling)

    def detect(self, images: Images) -> Percepts:
        pixels = _stack_images(self.config, images)
        kernel = functools.partial(_detect_chunk, self.config, jax.device_put(self.weights))
        padded = resize(pixels, len(pixels) or 1)  # for no images, a blank one gives the shapes
        return take(map_chunks(kernel, padded, _CHUNK), np.s_[: len(pixels)])


def train_conv_detector(
    key: Key,
    config: DetectorConfig,
    images: Any,
    objects: Objects,
    schedule: Pretraining,
    progress: Progress | None = None,
) -> ConvDetector:
    """Trains the backbone and both heads on a sequence of images and their true objects."""
    check_examples(config, len(images), objects, math.prod(config.image_shape))
    if not isinstance(images, np.ndarray):  # unlike stacking, this never holds the images twice
        images = np.fromiter(images, np.dtype((np.uint8, config.image_shape)), len(images))
    examples = _stack_images(config, images), Objects(*objects)
    params = train_network(
        key, _OBJECTIVE, config, schedule, len(images), lambda _, at: take(examples, at), progress
    )
    sample = images[:: max(1, len(images) // _SCALING_IMAGES)]
    return ConvDetector(config, ConvWeights(params, *_measure_features(config, params, sample)))


class _Network(nn.Module):
    """The backbone, a head that finds centres, and a head that describes their objects."""

    config: DetectorConfig

    def setup(self) -> None:
        hidden = self.config.hidden
        outputs = 6 + sum(self.config.attribute_sizes)
        self.backbone = Backbone()
        self.finder = nn.Sequential(
            [nn.Dense(16), nn.relu, nn.Conv(16, (3, 3)), nn.relu, nn.Dense(1, bias_init=_PRIOR)]
        )
        self.reader = nn.Sequential(
            [nn.Dense(hidden), nn.silu, nn.Dense(hidden), nn.silu, nn.Dense(outputs)]
        )

    def __call__(self, images: Pixels, cells: Int[Array, "images cells"]) -> tuple[Array, Any]:
        maps = self.encode(images)
        return self.find(maps), self.read(maps, cells)

    def encode(self, images: Pixels) -> FeatureMaps:
        return self.backbone(images.astype(jnp.float32) / 255)

    def find(self, maps: FeatureMaps) -> Float[Array, "images all_cells"]:
        """Returns for each cell the logit that an object's centre is near."""
        return self.finder(maps).reshape(maps.shape[0], -1)

    def read(
        self, maps: FeatureMaps, cells: Int[Array, "images cells"]
    ) -> tuple[Array, Array, Any]:
        """Returns the centre and box in pixels, and the attributes' logits, that each cell sees."""
        margin = self.config.window // 2
        steps = np.arange(self.config.window)
        padded = jnp.pad(maps, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
        rows, columns = jnp.divmod(cells[..., None, None], maps.shape[2])
        scenes = np.arange(len(maps))[:, None, None, None]
        windows = padded[scenes, rows + steps[:, None], columns + steps]
        outputs = self.reader(windows.reshape(*cells.shape, -1))
        splits = np.cumsum([2, 4, *self.config.attribute_sizes])[:-1]
        offsets, reach, *logits = jnp.split(outputs, splits, axis=-1)
        origins = jnp.asarray(self.config.cell_centres)[cells]
        boxes = jnp.tile(origins, 2) + STRIDE * (reach + np.array([-1, -1, 1, 1], np.float32))
        return origins + STRIDE * offsets, boxes, logits


def _stack_images(config: DetectorConfig, images: Images) -> np.ndarray:
    pixels = images if isinstance(images, np.ndarray) else np.stack(list(images))
    if pixels.dtype != np.uint8 or pixels.shape[1:] != config.image_shape:
        raise InputError(
            f"images must be uint8 of shape (n, {', '.join(map(str, config.image_shape))}); "
            f"got {pixels.dtype} of shape {pixels.shape}"
        )
    return pixels


def _pool(config: DetectorConfig, maps: FeatureMaps) -> Array:
    return nn.avg_pool(maps, (config.pool, config.pool), (config.pool, config.pool), "SAME")


@functools.partial(quick_jit, work="loop")
def _detect_chunk(config: DetectorConfig, weights: ConvWeights, images: Pixels) -> Percepts:
    network = _Network(config).bind(weights.params)
    # Accelerators multiply with fewer bits by default, which would blur sub-pixel centres.
    with jax.default_matmul_precision("highest"):
        maps = network.encode(images)
        logits = network.find(maps)
        kept = min(_CELLS_PER_OBJECT * config.slots, logits.shape[1])
        logits, cells = jax.lax.top_k(logits, kept)
        suppress = jax.vmap(functools.partial(_suppress_duplicates, config))
        objects = suppress(nn.sigmoid(logits), *network.read(maps, cells))
    features: Any = (_pool(config, maps) - weights.feature_offset) / weights.feature_scale
    return Percepts(features.reshape(len(images), -1).astype(jnp.float16), objects)


def _suppress_duplicates(
    config: DetectorConfig, scores: Any, centres: Any, boxes: Any, logits: Any
) -> Objects:
    """Turns one image's cells into objects, by non-maximum suppression with box voting.

    Cells are grouped by predicted centre and not by place, which keeps objects that nearly touch.
    """
    near = jnp.linalg.norm(centres[:, None] - centres, axis=-1) < _MERGE_DISTANCE

    def take_best(left: Array, _: None) -> tuple[Array, Array]:
        votes = left * near[left.argmax()]
        return left - votes, votes

    votes: Any = jax.lax.scan(take_best, scores, length=config.slots)[1]
    weights = votes / jnp.maximum(votes.sum(axis=1, keepdims=True), jnp.finfo(votes.dtype).tiny)
    boxes = (weights @ boxes).clip(0, np.array(config.image_shape[1::-1] * 2, np.float32))
    attributes: Any = tuple(nn.softmax(weights @ each) for each in logits)
    return Objects(votes.max(axis=1), weights @ centres, boxes, attributes)


@functools.partial(quick_jit, work="once")
def _init(key: Key, config: DetectorConfig) -> dict:
    images = jnp.zeros((1, *config.image_shape), jnp.uint8)
    return dict(_Network(config).init(key, images, jnp.zeros((1, 1), jnp.int32)))


def _loss(params: Any, config: DetectorConfig, key: Key, batch: Any) -> Float[Array, ""]:
    """Returns the cross-entropy of centres' cells and attributes, plus the L1 error of places."""
    images, true = batch
    distances = jnp.linalg.norm(true.centres[:, :, None] - config.cell_centres, axis=-1) / STRIDE
    distances = jnp.where(true.presence[..., None] > 0, distances, jnp.inf)
    # A cell between two objects describes only the nearer.
    nearest = distances == distances.min(axis=1, keepdims=True)
    targets = nearest * jnp.clip((_FAR - distances) / (_FAR - _NEAR), 0, 1)
    weights, cells = jax.lax.top_k(targets, _CELLS_PER_OBJECT)  # [images, slots, cells]

    logits, readings = _Network(config).bind(params)(images, cells.reshape(len(cells), -1))
    centres, boxes, attributes = jax.tree.map(lambda x: x.reshape(*cells.shape, -1), readings)
    errors = jnp.abs(centres - true.centres[:, :, None]).sum(axis=-1)
    errors += _BOX_WEIGHT * jnp.abs(boxes - true.boxes[:, :, None]).sum(axis=-1)
    for predicted, values in zip(attributes, true.attributes, strict=True):
        errors -= (jax.nn.log_softmax(predicted) * values[:, :, None]).sum(axis=-1)
    finding = optax.sigmoid_binary_cross_entropy(logits, targets.max(axis=1)).sum()
    return (finding + (weights * errors).sum()) / jnp.maximum(weights.sum(), 1)


def _muon(rate: optax.Schedule) -> optax.GradientTransformation:
    """Returns the Muon optimiser, which reaches sub-pixel centres in far fewer steps than Adam."""

    def as_matrix(weights: Array) -> Any:
        inputs = tuple(range(weights.ndim - 1))
        return optax.contrib.MuonDimensionNumbers(inputs, len(inputs)) if inputs else None

    axes = functools.partial(jax.tree.map, as_matrix)
    return optax.contrib.muon(
        rate, beta=0.9, consistent_rms=0.2, muon_weight_dimension_numbers=axes
    )


_OBJECTIVE = Objective(_init, _loss, _muon, 0.02, functools.partial(quick_jit, work="loop"))


@jax.jit
def _measure_features(config: DetectorConfig, params: Any, images: Pixels) -> tuple[Array, Array]:
    """Returns the mean and the standard deviation of each channel of the pooled maps."""
    pooled = _pool(config, _Network(config).bind(params).encode(images))
    spread = pooled.std(axis=(0, 1, 2))
    # The floor keeps a nearly dead channel from overflowing float16.
    return pooled.mean(axis=(0, 1, 2)), jnp.maximum(spread, 0.1 * spread.mean() + 1e-6)
