"""The convolutional backbone of NeSyBiCL."""

import flax.linen as nn
from jaxtyping import Array, Float

STRIDE = 4


class Backbone(nn.Module):
    """Two 5×5 convolutions of stride 2 with ReLU: one feature vector for each 4×4 cell of pixels.

    Takes images scaled to [0, 1]. Cells that stick out of the image are kept.
    """

    channels: tuple[int, int] = (16, 32)

    @nn.compact
    def __call__(
        self, images: Float[Array, "*batch height width _colours"]
    ) -> Float[Array, "*batch rows columns channels"]:
        # This padding centres each output's field of view on its cell, at any image size.
        x = images
        for channels, before in zip(self.channels, (1, 2), strict=True):
            padding = [(before, 3 + size % 2 - before) for size in x.shape[-3:-1]]
            x = nn.relu(nn.Conv(channels, (5, 5), strides=2, padding=padding)(x))
        return x
