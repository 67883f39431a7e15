"""The convolutional backbone of NeSyBiCL, and a whole network around it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from nesyjax.nets.mlp import MLP

STRIDE = 4
_FEW_COLOURS = 4  # with more, `_convolve_wide` loses more to padding than it gains
_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Backbone(nn.Module):
    """Two 5×5 convolutions of stride 2 with ReLU: one feature vector for each 4×4 cell of pixels.

    Takes images scaled to [0, 1]. Cells that stick out of the image are kept.
    """

    channels: tuple[int, int] = (16, 32)

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width _colours"]
    ) -> Float[Array, "batch rows columns channels"]:
        # This padding centres each output's field of view on its cell, at any image size.
        x = images
        first = _convolve_wide if x.shape[-1] <= _FEW_COLOURS else jax.lax.conv_general_dilated
        layers = zip(self.channels, (1, 2), (first, _convolve_deep), strict=True)
        for channels, before, own in layers:
            convolve = functools.partial(_with_replicated_kernel, own)
            padding = [(before, 3 + size % 2 - before) for size in x.shape[-3:-1]]
            layer = nn.Conv(channels, (5, 5), 2, padding, conv_general_dilated=convolve)
            x = nn.relu(layer(x))
        return x


class ConvNet(nn.Module):
    """The backbone, a mean over squares of `pool` cells a side, and an MLP."""

    hidden: Sequence[int]
    pool: int = 2

    @nn.compact
    def __call__(self, images: Float[Array, "batch height width _colours"]) -> Array:
        window = (self.pool, self.pool)
        # Without their mean, pictures on a grey floor are learnt as fast as those on black.
        maps = Backbone()(4 * (images - images.mean(axis=(1, 2), keepdims=True)))
        return MLP(self.hidden)(nn.avg_pool(maps, window, window, "SAME"))


def _with_replicated_kernel(
    convolve: Callable[..., Array], x: Array, kernel: Array, *layout: Any, **options: Any
) -> Array:
    """Puts the kernel on the current mesh, or JAX cannot infer the sharding of its gradient."""
    if jax.sharding.get_abstract_mesh().explicit_axes:
        kernel = jax.sharding.reshard(kernel, jax.P())
    return convolve(x, kernel, *layout, **options)


def _convolve_wide(
    x: Array, kernel: Array, strides: object, padding: Sequence[tuple[int, int]], **options: object
) -> Array:
    """A 5×5 convolution of stride 2 that reads four pixels of a row as one, and gives two outputs.

    An image's few colours fill no vector register, so a CPU runs this up to twice as fast.
    """
    _, height, width, colours = x.shape
    before, after = padding[1]
    outputs = (before + width + after - 5) // 2 + 1
    groups = -(-outputs // 2) + 1
    x = jnp.pad(x, [(0, 0), (0, 0), (before, 4 * groups - before - width), (0, 0)])
    shifted = [jnp.pad(kernel, [(0, 0), (at, 3 - at), (0, 0), (0, 0)]) for at in (0, 2)]
    maps = jax.lax.conv_general_dilated(
        _reshape_examples(x, height, groups, 4 * colours),
        jnp.concatenate(shifted, axis=3).reshape(5, 2, 4 * colours, -1),
        (2, 1),
        [padding[0], (0, 0)],
        dimension_numbers=_LAYOUT,
    )
    return _reshape_examples(maps, maps.shape[1], 2 * groups - 2, kernel.shape[3])[:, :, :outputs]


def _convolve_deep(
    x: Array, kernel: Array, strides: object, padding: Sequence[tuple[int, int]], **options: object
) -> Array:
    """A 5×5 convolution of stride 2 that is differentiated as `_convolve_folded`."""

    @jax.custom_jvp
    def convolve(x: Array, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(x, kernel, (2, 2), padding, dimension_numbers=_LAYOUT)

    @convolve.defjvp
    def with_tangent(given: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
        folded = functools.partial(_convolve_folded, padding)
        return convolve(*given), jax.jvp(folded, given, tangents)[1]

    return convolve(x, kernel)


def _convolve_folded(padding: Sequence[tuple[int, int]], x: Array, kernel: Array) -> Array:
    """Computes the same convolution as a 3×3 one of stride 1 over squares of 2×2 inputs.

    The gradient for its input is then a plain convolution, which is far faster on a CPU.
    """
    x = jnp.pad(x, [(0, 0), *((before, after + 1) for before, after in padding), (0, 0)])
    _, height, width, channels = x.shape
    x = _reshape_examples(x, height // 2, 2, width // 2, 2, channels).swapaxes(2, 3)
    kernel = jnp.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)])
    kernel = kernel.reshape(3, 2, 3, 2, channels, -1).swapaxes(1, 2).reshape(3, 3, 4 * channels, -1)
    return jax.lax.conv_general_dilated(
        x.reshape(*x.shape[:3], -1), kernel, (1, 1), "VALID", dimension_numbers=_LAYOUT
    )


def _reshape_examples(x: Array, *shape: int) -> Array:
    """Flattens first, since JAX infers a sharding only for a reshape that just merges or splits."""
    return x.reshape(x.shape[0], -1).reshape(x.shape[0], *shape)
