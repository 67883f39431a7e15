"""DETR: a ResNet, and a transformer that turns its last feature map into a set of objects."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nesyjax.nets.resnet import ImageNetResNet
from nesyjax.nets.transformer import TransformerConfig, attend, feed_forward

STRIDE = 32  # pixels along one cell of a ResNet's last map
_LONGEST_WAVE = 10_000  # of the position encodings, in image sides, as DETR was trained


class Detr(nn.Module):
    """Gives each of a fixed number of queries a box, and logits for the classes and for no object.

    Reference:
        Carion et al., "End-to-End Object Detection with Transformers",
        https://arxiv.org/abs/2005.12872
    """

    backbone: ImageNetResNet
    encoder: TransformerConfig
    decoder: TransformerConfig
    queries: int
    classes: int

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "batch height width colours"],
        present: Bool[Array, "batch height width"],
    ) -> dict[str, Array]:
        """Returns `logits`, `boxes` and `features`, which are those of the image without padding.

        A box is its centre's x and y, its width and its height, as shares of the image's sides.
        """
        count, width = len(images), self.encoder.width
        cells = self.backbone(images, dense=True, present=present[..., None])[1][-1]
        cells = cells.reshape(count, -1, cells.shape[-1])
        present = present[:, ::STRIDE, ::STRIDE]
        places = _encode_positions(present, width).reshape(count, -1, width)
        present = present.reshape(count, -1)

        memory = nn.Dense(width, name="projection")(cells)
        for index in range(self.encoder.depth):
            memory = _Layer(self.encoder, name=f"encoder_{index}")(memory, places, present)

        queries = self.param("queries", nn.initializers.zeros, (self.queries, width))
        x = jnp.zeros((count, *queries.shape), memory.dtype)
        for index in range(self.decoder.depth):
            layer = _Layer(self.decoder, name=f"decoder_{index}")
            x = layer(x, queries, None, (memory + places, memory, present))
        x = nn.LayerNorm(self.decoder.epsilon, name="norm")(x)

        hidden = nn.relu(nn.Dense(width, name="box_0")(x))
        hidden = nn.relu(nn.Dense(width, name="box_1")(hidden))
        means = [each.mean(axis=1, where=present[..., None]) for each in (cells, memory)]
        return {
            "logits": nn.Dense(self.classes + 1, name="classes")(x),
            "boxes": nn.sigmoid(nn.Dense(4, name="box_2")(hidden)),
            "features": jnp.concatenate([jax.nn.standardize(each) for each in means], axis=1),
        }


class _Layer(nn.Module):
    """A layer of the encoder, or with a `memory` of the decoder. Values get no positions."""

    config: TransformerConfig

    @nn.compact
    def __call__(
        self,
        x: Array,
        places: Array,
        present: Array | None,
        memory: tuple[Array, Array, Array] | None = None,
    ) -> Array:
        config = self.config

        def norm(name: str, x: Array) -> Array:
            return nn.LayerNorm(config.epsilon, name=f"{name}_norm")(x)

        def attention(name: str, x: Array, keys: Array, values: Array, seen: Array | None) -> Array:
            inputs = {"query": x + places, "key": keys, "value": values}
            query, key, value = (
                nn.Dense(config.width, name=f"{name}_{part}")(each) for part, each in inputs.items()
            )
            attended = attend(query, key, value, config.heads, seen)
            return norm(name, x + nn.Dense(config.width, name=f"{name}_projection")(attended))

        x = attention("self", x, x + places, x, present)
        if memory is not None:
            x = attention("cross", x, *memory)
        return norm("mlp", x + feed_forward(config, x))


def _encode_positions(
    present: Bool[Array, "batch rows columns"], width: int
) -> Float[Array, "batch rows columns width"]:
    """Returns sines and cosines of y and then of x, each of which runs to 2π at the image's end."""
    waves = width // 4
    frequencies = _LONGEST_WAVE ** -(jnp.arange(waves, dtype=jnp.float32) / waves)
    encodings = []
    for axis in (1, 2):
        counted = present.cumsum(axis, dtype=jnp.float32)
        turns = counted / jnp.maximum(counted.max(axis, keepdims=True), 1)
        angles = 2 * math.pi * turns[..., None] * frequencies
        pairs = jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1)
        encodings.append(pairs.reshape(*present.shape, -1))
    return jnp.concatenate(encodings, axis=-1)
