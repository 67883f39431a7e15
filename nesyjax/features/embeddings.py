"""Kernel features of a pretrained encoder's embedding, in which only directions mean something."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nesyjax.core.records import Key
from nesyjax.features.feature_map import FeatureMap
from nesyjax.features.vectors import flat, unit_length

# The evidence judges squared errors, and would smooth more than suits the likeliest class.
_SIGNAL = 30.0


@functools.cache
def embedding_features(shape: tuple[int, ...], size: int) -> FeatureMap:
    """Rectified random projections of the unit vector: the arc-cosine kernel of Cho and Saul."""

    def init(key: Key) -> Array:
        return jax.random.normal(key, (math.prod(shape), size), jnp.float32).astype(jnp.float16)

    def apply(directions: Array, x: Array) -> Array:
        rows = unit_length(flat(x))
        return jax.nn.relu(jnp.matmul(rows, directions.astype(jnp.float32), precision="highest"))

    return FeatureMap(
        groups=np.zeros(size, int),
        signal=_SIGNAL,
        init=init,
        adapt=lambda directions, x, real: directions,
        apply=apply,
    )
