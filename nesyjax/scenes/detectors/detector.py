"""A one-stage centre-point detector on the backbone's features.

Every cell of the feature map says how likely it is that an object's centre is near, and what that
object is. The second part is most of the work, so it is evaluated only at the cells that matter.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from nesyjax.errors import InputError, require_count
from nesyjax.nets.backbone import STRIDE, Backbone

CELLS_PER_OBJECT = 4  # the cells around a centre, all of which learn to describe its object


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    """The shape of a detector.

    Attributes:
        image_shape: (height, width, channels).
        attribute_sizes: how many values each attribute has.
        slots: the most objects reported for a scene.
        window: the side of the square of cells that describes an object; odd. It sees
            `4 * window + 9` pixels, which should cover most of an object.
        hidden: the width of the layers that describe an object.
        pool: the side of the squares of cells that are averaged into the frozen features.
    """

    image_shape: tuple[int, int, int]
    attribute_sizes: tuple[int, ...]
    slots: int = 6
    window: int = 3
    hidden: int = 192
    pool: int = 2

    def __post_init__(self) -> None:
        for name in ("slots", "window", "hidden", "pool"):
            require_count(name, getattr(self, name))
        for name in ("image_shape", "attribute_sizes"):
            if not isinstance(sizes := getattr(self, name), tuple):
                raise InputError(f"{name} must be a tuple; got {sizes!r}")
            for size in sizes:
                require_count(f"each of {name}", size)
        if len(self.image_shape) != 3 or min(self.image_shape[:2]) < STRIDE * self.pool:
            raise InputError(
                f"image_shape must be (height, width, channels), at least {STRIDE * self.pool} "
                f"pixels a side; got {self.image_shape}"
            )
        if self.window % 2 == 0:
            raise InputError(f"window must be odd; got {self.window}")


class Readings(NamedTuple):
    """What some cells say about the object nearest to them. Positions are in pixels."""

    centres: Float[Array, "scenes cells 2"]
    boxes: Float[Array, "scenes cells 4"]
    logits: tuple[Float[Array, "scenes cells _values"], ...]


class Detector(nn.Module):
    """The backbone and the detector's two heads. Cells are numbered row by row."""

    config: DetectorConfig

    def setup(self) -> None:
        hidden = self.config.hidden
        outputs = 6 + sum(self.config.attribute_sizes)
        self.backbone = Backbone()
        self.finder = nn.Sequential(
            [nn.Dense(16), nn.relu, nn.Conv(16, (3, 3)), nn.relu, nn.Dense(1, bias_init=_rare)]
        )
        self.reader = nn.Sequential(
            [nn.Dense(hidden), nn.silu, nn.Dense(hidden), nn.silu, nn.Dense(outputs)]
        )

    def __call__(
        self, images: UInt8[Array, "scenes height width colours"], cells: Int[Array, "scenes cells"]
    ) -> tuple[Float[Array, "scenes all_cells"], Readings]:
        maps = self.encode(images)
        return self.find(maps), self.read(maps, cells)

    def encode(
        self, images: UInt8[Array, "scenes height width colours"]
    ) -> Float[Array, "scenes rows columns channels"]:
        return self.backbone(images.astype(jnp.float32) / 255)

    def find(
        self, maps: Float[Array, "scenes rows columns channels"]
    ) -> Float[Array, "scenes all_cells"]:
        """For each cell, the logit that a centre is near."""
        return self.finder(maps).reshape(len(maps), -1)

    def read(
        self, maps: Float[Array, "scenes rows columns channels"], cells: Int[Array, "scenes cells"]
    ) -> Readings:
        margin = self.config.window // 2
        steps = np.arange(self.config.window)
        padded = jnp.pad(maps, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
        rows, columns = jnp.divmod(cells[..., None, None], maps.shape[2])
        scenes = np.arange(len(maps))[:, None, None, None]
        windows = padded[scenes, rows + steps[:, None], columns + steps]
        outputs = self.reader(windows.reshape(*cells.shape, -1))
        splits = np.cumsum([2, 4, *self.config.attribute_sizes])[:-1]
        offsets, reach, *logits = jnp.split(outputs, splits, axis=-1)
        origins = jnp.asarray(cell_centres(self.config))[cells]
        boxes = jnp.tile(origins, 2) + STRIDE * (reach + np.array([-1, -1, 1, 1], np.float32))
        return Readings(origins + STRIDE * offsets, boxes, tuple(logits))


def cell_centres(config: DetectorConfig) -> Float[np.ndarray, "all_cells 2"]:
    """The (x, y) of the middle of each cell, in pixels."""
    y, x = (np.arange(0, size, STRIDE) + STRIDE / 2 for size in config.image_shape[:2])
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float32)


def init_params(key: Array, config: DetectorConfig) -> dict:
    images = jnp.zeros((1, *config.image_shape), jnp.uint8)
    cells = jnp.zeros((1, 1), jnp.int32)
    return dict(Detector(config).init(key, images, cells))


def check_images(config: DetectorConfig, images: np.ndarray) -> None:
    if images.dtype != np.uint8 or images.shape[1:] != config.image_shape:
        raise InputError(
            f"images must be uint8 of shape (n, {', '.join(map(str, config.image_shape))}); "
            f"got {images.dtype} of shape {images.shape}"
        )


# Nearly all cells are empty. Starting from that prior keeps the first steps calm.
_rare = nn.initializers.constant(-3.5)
