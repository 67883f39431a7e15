"""A detection head on the feature map of a frozen, pretrained encoder, and its training.

A *cell* is a quarter of one patch of the map. Each cell scores whether it lies in the centre region
of an object, and describes that object. As in FCOS (Tian et al.), the centre region grows with the
object, so one map serves objects of any size.
"""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from nesyjax.core.inputs import take
from nesyjax.core.percepts import Objects
from nesyjax.core.records import Key, Progress
from nesyjax.scenes.detectors.training import Objective, Pretraining, train_network

SPLIT = 2  # cells along one side of a patch
COLOUR_MOMENTS = 6  # the mean and the deviation of each colour in a cell
_WIDTH = 128
_NARROW = 32  # inside a block, and for a cell's colours
_HIDDEN = 256
_DILATIONS = (1, 2, 5)  # together they see 8 patches to each side
_DROPOUT = 0.2
_COLOURS_ONLY = 0.15  # of the cells in training lose their features, which would crowd colours out
_CENTRE_RADIUS = 1 / 6  # of an object's centre region, as a share of its side
_LEAST_RADIUS = 1.1  # cells; the nearest is never further than 0.71 from a centre
_PRIOR = nn.initializers.constant(-4.0)  # nearly all cells are empty
_CORE = 0.7  # of a centre region's radius: a cell's target is 1 up to here, and 0 at the edge
_SAMPLED_CELLS = 32  # of an image in a step, from the centre regions of its objects
_BOX_WEIGHT = 2.0  # of the error in log size, against that of the centre
_OBJECT_WEIGHT = 2.0  # against the background, since a missed object cannot be made up for later
_SMOOTHING = 0.03  # of attributes' labels, or a few hundred images make the head overconfident
_WEIGHT_DECAY = 0.1


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The sizes of a head.

    Attributes:
        image_shape: (height, width, 3), in multiples of `stride`.
        stride: the pixels along one patch.
        channels: of the map, once it has been projected.
        attribute_sizes: how many values each attribute has.
        slots: the most objects reported for a scene.
    """

    image_shape: tuple[int, int, int]
    stride: int
    channels: int
    attribute_sizes: tuple[int, ...]
    slots: int

    @property
    def cells(self) -> tuple[int, int]:
        """The numbers of rows and of columns of cells."""
        height, width, _ = self.image_shape
        return SPLIT * height // self.stride, SPLIT * width // self.stride

    @property
    def cell_side(self) -> float:
        return self.stride / SPLIT


class Maps(NamedTuple):
    """A head's input: the projected feature maps, and the moments of each cell's colours."""

    features: Float[np.ndarray, "images rows columns channels"]
    colours: Float[np.ndarray, "images cell_rows cell_columns moments"]


class CellReadings(NamedTuple):
    """The objects that some cells predict. Lengths are in cells, along x and then y."""

    offsets: Float[Array, "cells 2"]  # from the cell to the centre, over the region's radius
    log_sizes: Float[Array, "cells 2"]
    logits: tuple[Float[Array, "cells _values"], ...]


class Head(nn.Module):
    """Scores every cell in `find`, and describes the objects of a few in the costlier `read`."""

    config: HeadConfig

    def setup(self) -> None:
        self.dropout = nn.Dropout(_DROPOUT, broadcast_dims=(1, 2))
        self.blind = nn.Dropout(_COLOURS_ONLY, broadcast_dims=(1, 2, 3))
        self.stem = nn.Dense(_WIDTH)
        self.blocks = [_Block(dilation) for dilation in _DILATIONS]
        self.norm = nn.LayerNorm()
        self.finder = nn.Sequential(
            [nn.Dense(2 * _NARROW), nn.silu, nn.Dense(SPLIT**2, bias_init=_PRIOR)]
        )
        self.painter = nn.Sequential([nn.Dense(_NARROW), nn.silu])
        outputs = 4 + sum(self.config.attribute_sizes)
        self.reader = nn.Sequential([nn.Dense(_HIDDEN), nn.silu, nn.Dense(outputs)])

    def __call__(
        self, maps: Maps, cells: Int[Array, "cells 3"], train: bool = False
    ) -> tuple[Float[Array, "images cell_rows cell_columns"], CellReadings]:
        x = self.encode(maps, train)
        return self.find(x), self.read(x, maps, cells, train)

    def encode(self, maps: Maps, train: bool = False) -> Float[Array, "images rows columns width"]:
        x = self.stem(jnp.asarray(maps.features, jnp.float32))
        x = self.dropout(x, deterministic=not train)
        for block in self.blocks:
            x = block(x)
        return self.norm(x)

    def find(self, x: Array) -> Float[Array, "images cell_rows cell_columns"]:
        count, rows, columns, _ = x.shape
        logits = self.finder(x).reshape(count, rows, columns, SPLIT, SPLIT)
        return logits.swapaxes(2, 3).reshape(count, *self.config.cells)

    def read(
        self, x: Array, maps: Maps, cells: Int[Array, "cells 3"], train: bool = False
    ) -> CellReadings:
        """Predicts the objects of some cells, each given by its image, row and column."""
        features = self.dropout(_interpolate(x, cells), deterministic=not train)
        colours = _gather_windows(jnp.asarray(maps.colours), cells - np.array([0, 1, 1]), 3)
        parts = self.blind(features, deterministic=not train), self.painter(colours)
        window = jnp.concatenate(parts, axis=-1).reshape(len(cells), -1)
        splits = np.cumsum([2, 2, *self.config.attribute_sizes])[:-1]
        offsets, log_sizes, *logits = jnp.split(self.reader(window), splits, axis=-1)
        return CellReadings(offsets, log_sizes, tuple(logits))


class _Block(nn.Module):
    """A residual, dilated 3×3 convolution. As a product of matrices it trains faster on a CPU."""

    dilation: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        step = self.dilation
        _, rows, columns, _ = x.shape
        narrow = nn.silu(nn.Dense(_NARROW)(nn.LayerNorm()(x)))
        padded = jnp.pad(narrow, ((0, 0), (step, step), (step, step), (0, 0)))
        starts = (0, step, 2 * step)
        window = [padded[:, i : i + rows, j : j + columns] for i in starts for j in starts]
        return x + nn.Dense(_WIDTH, kernel_init=nn.initializers.zeros)(jnp.concatenate(window, -1))


def centre_radii(sizes: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    """Returns the half-axes of each object's elliptical centre region, in cells."""
    return np.maximum(_CENTRE_RADIUS * sizes, _LEAST_RADIUS)


def empty_maps(config: HeadConfig, count: int) -> Maps:
    rows, columns = config.cells
    features = np.zeros((count, rows // SPLIT, columns // SPLIT, config.channels), np.float16)
    return Maps(features, np.zeros((count, rows, columns, COLOUR_MOMENTS), np.float16))


@jax.jit
def init_head(key: Array, config: HeadConfig) -> dict:
    return dict(Head(config).init(key, empty_maps(config, 1), jnp.zeros((1, 3), jnp.int32)))


def _interpolate(x: Array, cells: Array) -> Float[Array, "cells 3 3 channels"]:
    """Samples the map at each cell's middle and one patch to each side, bilinearly."""
    places = (cells[:, 1:] + 0.5) / SPLIT - 0.5 - 1
    corners = jnp.floor(places).astype(cells.dtype)
    down, across = (places - corners).T[..., None, None, None]
    window = _gather_windows(x, jnp.hstack([cells[:, :1], corners]), 4)
    window = (1 - down) * window[:, :-1] + down * window[:, 1:]
    return (1 - across) * window[:, :, :-1] + across * window[:, :, 1:]


def _gather_windows(
    grid: Array, corners: Array, side: int
) -> Float[Array, "cells side side channels"]:
    """Returns the square that starts at each (image, row, column). The map's edges repeat."""
    image, row, column = corners.T[..., None, None]
    rows = (row + np.arange(side)[:, None]).clip(0, grid.shape[1] - 1)
    columns = (column + np.arange(side)).clip(0, grid.shape[2] - 1)
    return grid[image, rows, columns].astype(jnp.float32)


def train_head(
    key: Key,
    config: HeadConfig,
    maps: Maps,
    objects: Objects,
    schedule: Pretraining,
    progress: Progress,
) -> Any:
    """Returns the parameters of a head that is trained on the maps of images with these objects."""
    centres = objects.centres / config.cell_side
    sizes = np.maximum(objects.boxes[..., 2:] - objects.boxes[..., :2], 1) / config.cell_side
    scenes = zip(objects.presence, centres, sizes, strict=True)
    assigned = zip(*(_assign_cells(config, *scene) for scene in scenes), strict=True)
    targets, owners, shares = map(np.stack, assigned)

    def make_batch(rng: np.random.Generator, rows: np.ndarray) -> tuple[Any, ...]:
        cells, weights = _sample_cells(rng, shares[rows])
        slots = rows[cells[:, 0]], owners[rows][tuple(cells.T)]
        offsets = (centres[slots] - (cells[:, :0:-1] + 0.5)) / centre_radii(sizes[slots])
        true = offsets, np.log(sizes[slots]), take(objects.attributes, slots)
        return take(maps, rows), targets[rows], cells, weights, true

    return train_network(key, _OBJECTIVE, config, schedule, len(centres), make_batch, progress)


def _assign_cells(
    config: HeadConfig, presence: np.ndarray, centres: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns for each cell of an image its target score, its object, and its share of that object.

    A cell in two centre regions belongs to the object whose centre is nearer.
    """
    cells = np.moveaxis(np.indices(config.cells)[::-1], 0, -1)[:, :, None] + 0.5
    distances = np.linalg.norm(cells - centres, axis=-1)
    radii = np.linalg.norm((cells - centres) / centre_radii(sizes), axis=-1)
    scores = np.clip((1 - radii) / (1 - _CORE), 0, 1) * (presence > 0)
    owner = np.where(scores > 0, distances, np.inf).argmin(axis=-1)
    target = np.take_along_axis(scores, owner[..., None], axis=-1)[..., 0]
    areas = np.bincount(owner.ravel(), target.ravel())
    share = np.divide(target, areas[owner], out=np.zeros_like(target), where=target > 0)
    return target.astype(np.float16), owner.astype(np.int16), share.astype(np.float32)


def _sample_cells(rng: np.random.Generator, shares: np.ndarray) -> tuple[Any, Any]:
    """Draws cells evenly over the objects. Their weights are 1, or 0 if there is no object."""
    count = _SAMPLED_CELLS * len(shares)
    totals = shares.cumsum(dtype=float)
    drawn = np.searchsorted(totals, (np.arange(count) + rng.random(count)) / count * totals[-1])
    cells = np.stack(np.unravel_index(drawn, shares.shape), axis=1).astype(np.int32)
    return cells, np.full(count, totals[-1] > 0, np.float32)


def _loss(params: Any, config: HeadConfig, key: Key, batch: Any) -> Float[Array, ""]:
    """Returns the cross-entropy of centre regions and attributes, plus the L1 error of boxes.

    An attribute that is all zeros is unknown, and adds nothing.
    """
    maps, target, cells, weights, (offsets, log_sizes, attributes) = batch
    logits, readings = Head(config).bind(params, rngs={"dropout": key})(maps, cells, train=True)
    target = target.astype(jnp.float32)
    finding = optax.sigmoid_binary_cross_entropy(logits, target)
    finding = (finding * (1 + (_OBJECT_WEIGHT - 1) * target)).sum() / (target.sum() + 1)
    errors = jnp.abs(readings.offsets - offsets).mean(axis=1)
    errors += _BOX_WEIGHT * jnp.abs(readings.log_sizes - log_sizes).mean(axis=1)
    for predicted, true in zip(readings.logits, attributes, strict=True):
        true = (1 - _SMOOTHING) * true + _SMOOTHING * true.mean(axis=1, keepdims=True)
        errors -= (jax.nn.log_softmax(predicted) * true).sum(axis=1)
    return finding + (weights * errors).mean()


def _adamw(rate: optax.Schedule) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate, weight_decay=_WEIGHT_DECAY))


_OBJECTIVE = Objective(init_head, _loss, _adamw, warm_up=0.05)
