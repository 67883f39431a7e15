"""OWL-ViT: CLIP's two transformers, with heads that give each patch a box and an embedding."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.nets.transformer import ACTIVATIONS, Block, TransformerConfig, VisionTransformer

_SMALLEST_NORM = 1e-6  # added to an embedding's length, as it was in training
_MARGIN = 1e-4  # keeps the logit of a patch at the image's edge finite, as it did in training


class OwlImages(nn.Module):
    """Finds all that does not depend on which objects are asked for.

    Reference:
        Minderer et al., "Simple Open-Vocabulary Object Detection with Vision Transformers",
        https://arxiv.org/abs/2205.06230
    """

    config: TransformerConfig
    patch: int
    embedding: int

    @nn.compact
    def __call__(self, images: Float[Array, "batch side side colours"]) -> dict[str, Array]:
        """Returns `features`, and each patch's `boxes`, `embeddings`, `shifts` and `scales`.

        A patch's logit for a text is (its embedding · the text's + its shift) × its scale. A box is
        its centre's x and y, its width and its height, as shares of the image's sides.
        """
        config, gelu = self.config, ACTIVATIONS["gelu"]
        body = VisionTransformer(config, self.patch, norm_inputs=True, name="body")
        tokens = body(images, every_token=True)
        x = nn.LayerNorm(config.epsilon, name="norm")(tokens[:, 1:] * tokens[:, :1])
        hidden = gelu(nn.Dense(config.width, name="box_0")(x))
        hidden = gelu(nn.Dense(config.width, name="box_1")(hidden))
        offsets = nn.Dense(4, name="box_2")(hidden)
        return {
            "boxes": nn.sigmoid(offsets + _box_priors(images.shape[1] // self.patch)),
            "embeddings": _normalise(nn.Dense(self.embedding, name="embeddings")(x)),
            "shifts": nn.Dense(1, name="shifts")(x),
            "scales": nn.elu(nn.Dense(1, name="scales")(x)) + 1,
            "features": jax.nn.standardize(tokens[:, 0]),
        }


class OwlTexts(nn.Module):
    """Embeds texts by a causal transformer's output at their last token, which `ends` points to."""

    config: TransformerConfig
    vocabulary: int
    embedding: int

    @nn.compact
    def __call__(
        self, tokens: Int[Array, "batch tokens"], ends: Int[Array, " batch"]
    ) -> Float[Array, "batch embedding"]:
        config = self.config
        x = nn.Embed(self.vocabulary, config.width, name="words")(tokens)
        x += self.param("positions", nn.initializers.zeros, x.shape[1:])
        for index in range(config.depth):
            x = Block(config, name=f"block_{index}")(x)
        last = nn.LayerNorm(config.epsilon, name="norm")(x[jnp.arange(len(x)), ends])
        return _normalise(nn.Dense(self.embedding, use_bias=False, name="embeddings")(last))


def _normalise(x: Array) -> Array:
    return x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + _SMALLEST_NORM)


def _box_priors(patches: int) -> Float[np.ndarray, "patches*patches 4"]:
    """Returns the logits of a box of one patch's size, about each patch's lower right corner."""
    down, across = np.indices((patches, patches)).reshape(2, -1) + 1
    shares = np.stack(np.broadcast_arrays(across, down, 1, 1), axis=1) / patches
    return np.log((shares + _MARGIN) / (1 - shares + _MARGIN)).astype(np.float32)
