"""A detector's head on the feature map of a frozen, pretrained encoder.

A *cell* is a quarter of one patch of the map. Each cell says how likely it is to lie in the middle
of an object, and what that object is. As in FCOS (Tian et al.), the middle grows with the object,
so one map serves objects of any size.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

SPLIT = 2  # cells along one side of a patch
COLOUR_MOMENTS = 6  # the mean and the deviation of each colour in a cell
_WIDTH = 128
_NARROW = 32  # inside a block, and for a cell's colours
_HIDDEN = 256
_DILATIONS = (1, 2, 5)  # together they see 8 patches to each side
_DROPOUT = 0.2
_BLIND = (
    0.15  # of the cells in training get colours alone, or the map's features would crowd them out
)
_MIDDLE = 1 / 6  # the radius of an object's middle, as a share of its side
_LEAST_RADIUS = 1.1  # cells; the nearest is never further than 0.71 from a centre
_RARE = nn.initializers.constant(-4.0)  # nearly all cells are empty


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The shape of a head.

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
        """Rows and columns."""
        height, width, _ = self.image_shape
        return SPLIT * height // self.stride, SPLIT * width // self.stride

    @property
    def cell_side(self) -> float:
        return self.stride / SPLIT


class Maps(NamedTuple):
    """What a head reads of some images."""

    features: Float[np.ndarray, "images rows columns channels"]
    colours: Float[np.ndarray, "images cell_rows cell_columns moments"]


class CellReadings(NamedTuple):
    """What some cells say about their objects. Lengths are in cells, along x and then y."""

    offsets: Float[Array, "cells 2"]  # from the cell to the centre, over the middle's radius
    log_sizes: Float[Array, "cells 2"]
    logits: tuple[Float[Array, "cells _values"], ...]


class Head(nn.Module):
    """Finding is done at every cell. Reading is most of the work, so it is done at a few."""

    config: HeadConfig

    def setup(self) -> None:
        self.dropout = nn.Dropout(_DROPOUT, broadcast_dims=(1, 2))
        self.blind = nn.Dropout(_BLIND, broadcast_dims=(1, 2, 3))
        self.stem = nn.Dense(_WIDTH)
        self.blocks = [_Block(dilation) for dilation in _DILATIONS]
        self.norm = nn.LayerNorm()
        self.finder = nn.Sequential(
            [nn.Dense(2 * _NARROW), nn.silu, nn.Dense(SPLIT**2, bias_init=_RARE)]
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
        """Each cell is given by its image, row and column."""
        features = self.dropout(_interpolated(x, cells), deterministic=not train)
        colours = _window(jnp.asarray(maps.colours), cells - np.array([0, 1, 1]), 3)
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


def middle_radii(sizes: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    """The half-axes of the ellipse whose cells stand for an object, in cells."""
    return np.maximum(_MIDDLE * sizes, _LEAST_RADIUS)


def blank_maps(config: HeadConfig) -> Maps:
    rows, columns = config.cells
    features = np.zeros((1, rows // SPLIT, columns // SPLIT, config.channels), np.float16)
    return Maps(features, np.zeros((1, rows, columns, COLOUR_MOMENTS), np.float16))


@jax.jit
def init_head(key: Array, config: HeadConfig) -> dict:
    return dict(Head(config).init(key, blank_maps(config), jnp.zeros((1, 3), jnp.int32)))


def _interpolated(x: Array, cells: Array) -> Float[Array, "cells 3 3 channels"]:
    """The map at each cell's middle and one patch to each side, bilinearly."""
    places = (cells[:, 1:] + 0.5) / SPLIT - 0.5 - 1
    corners = jnp.floor(places).astype(cells.dtype)
    down, across = (places - corners).T[..., None, None, None]
    window = _window(x, jnp.hstack([cells[:, :1], corners]), 4)
    window = (1 - down) * window[:, :-1] + down * window[:, 1:]
    return (1 - across) * window[:, :, :-1] + across * window[:, :, 1:]


def _window(grid: Array, corners: Array, side: int) -> Float[Array, "cells side side channels"]:
    """From each image, row and column on. Past an edge, the edge repeats."""
    image, row, column = corners.T[..., None, None]
    rows = (row + np.arange(side)[:, None]).clip(0, grid.shape[1] - 1)
    columns = (column + np.arange(side)).clip(0, grid.shape[2] - 1)
    return grid[image, rows, columns].astype(jnp.float32)
