"""Inputs as plain vectors, for the learners that read them as they are."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def flat(x: Float[Array, "n ..."]) -> Float[Array, "n features"]:
    return x.reshape(len(x), -1).astype(jnp.float32)


def unit_length(x: Float[Array, "... features"]) -> Float[Array, "... features"]:
    """A row of zeros stays so, and has a finite gradient."""
    squares = jnp.square(x).sum(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.where(squares > 0, squares, 1))
