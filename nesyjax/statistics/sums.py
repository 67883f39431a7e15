"""The sufficient statistics of ridge regression onto one-hot labels, which are plain sums."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.statistics.gram import Bands, gram_bands, zero_bands


class Sums(NamedTuple):
    """Weighted sums of the examples' features φ, which are measured from `origin`.

    Attributes:
        origin: zero, or a point among the examples, so that the sums lose little to float32.
        counts: the total weight of each class.
        class_sums: Σ φ over each class.
        gram: Σ φ φᵀ.
        magnitudes: Σ φ² of all that was added or taken out. Rounding is in proportion to it.
        unlabelled: the weight of examples in `gram` whose class was forgotten.
    """

    origin: Float[Array | np.ndarray, " features"]
    counts: Float[Array | np.ndarray, " classes"]
    class_sums: Float[Array | np.ndarray, "classes features"]
    gram: Bands
    magnitudes: Float[Array | np.ndarray, " features"]
    unlabelled: Float[Array | np.ndarray, ""]


def init_sums(classes: int, features: int) -> Sums:
    row, counts = np.zeros(features, np.float32), np.zeros(classes, np.float32)
    return Sums(row, counts, np.outer(counts, row), zero_bands(features), row, np.zeros((), "f4"))


def place_origin(sums: Sums, features: Float[Array, "n features"], real: Array) -> Sums:
    """Moves the origin of sums that are still empty to the mean of the real rows of a batch."""
    empty = ~sums.magnitudes.any() & ~sums.counts.any()
    mean = jnp.where(real[:, None], features, 0).sum(axis=0) / jnp.maximum(real.sum(), 1)
    return sums._replace(origin=jnp.where(empty, mean, sums.origin))


def add_examples(
    sums: Sums,
    features: Float[Array, "n features"],
    y: Int[Array, " n"],
    weights: Float[Array, " n"],
) -> Sums:
    """Adds a batch. A weight of -1 takes an example out again, and one of 0 marks padding."""
    rows = jnp.where((weights != 0)[:, None], features - sums.origin, 0)
    members = jax.nn.one_hot(y, len(sums.counts), dtype=rows.dtype, axis=0) * weights
    return sums._replace(
        counts=sums.counts + members.sum(axis=1),
        class_sums=sums.class_sums + jnp.matmul(members, rows, precision="highest"),
        gram=jax.tree.map(jnp.add, sums.gram, gram_bands(rows, weights)),
        magnitudes=sums.magnitudes + (jnp.abs(weights)[:, None] * rows**2).sum(axis=0),
    )


def discount_sums(sums: Sums, factor: Array) -> Sums:
    """Multiplies the weight of every example so far by `factor`."""
    return jax.tree.map(lambda each: factor * each, sums)._replace(origin=sums.origin)


@jax.jit
def remove_class(sums: Sums, row: Array) -> Sums:
    """Takes out a class's count and mean. Its scatter stays, as it is mixed with the others'."""
    count = sums.counts[row]
    of_mean = gram_bands(sums.class_sums[row][None], -1 / jnp.where(count > 0, count, jnp.inf))
    return sums._replace(
        counts=jnp.asarray(sums.counts).at[row].set(0),
        class_sums=jnp.asarray(sums.class_sums).at[row].set(0),
        gram=jax.tree.map(jnp.add, sums.gram, of_mean),
        unlabelled=sums.unlabelled + jnp.maximum(count - 1, 0),
    )
