"""The sufficient statistics of ridge regression onto one-hot labels, which are plain sums."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.statistics.gram import Bands, gram_bands, zero_bands


class Scatters(NamedTuple):
    """What is known of the scatter within each class. `nesyjax.statistics.scatters` keeps it.

    Attributes:
        factor: at low rank, rows whose Gram matrix for each class is its scatter; or else none.
        owners: the class of each of those rows.
        sketches: otherwise, a few rows for each class whose Gram matrix estimates its scatter.
        strays: likewise, for the scatter of the classes that were forgotten.
        unsketched: the weight of each class's examples that its sketch lacks.
        repeats: each class's weight for each of its independent examples; 0 if none was counted.
    """

    factor: Float[Array | np.ndarray, "rank features"]
    owners: Int[Array | np.ndarray, " rank"]
    sketches: Float[Array | np.ndarray, "classes _rows features"]
    strays: Float[Array | np.ndarray, "_rows features"]
    unsketched: Float[Array | np.ndarray, " classes"]
    repeats: Float[Array | np.ndarray, " classes"]


class Sums(NamedTuple):
    """Weighted sums of the examples' features φ, which are measured from `origin`.

    Attributes:
        origin: zero, or a point among the examples, so that the sums lose little to float32.
        counts: the total weight of each class.
        class_sums: Σ φ over each class.
        gram: Σ φ φᵀ.
        magnitudes: Σ φ² of all that was added or taken out. Rounding is in proportion to it.
        unlabelled: the weight of examples in `gram` whose class was forgotten.
        scatters: `Scatters`, for a method that needs them.
    """

    origin: Float[Array | np.ndarray, " features"]
    counts: Float[Array | np.ndarray, " classes"]
    class_sums: Float[Array | np.ndarray, "classes features"]
    gram: Bands
    magnitudes: Float[Array | np.ndarray, " features"]
    unlabelled: Float[Array | np.ndarray, ""]
    scatters: Any = None


def init_sums(classes: int, features: int) -> Sums:
    row, counts = np.zeros(features, np.float32), np.zeros(classes, np.float32)
    return Sums(row, counts, np.outer(counts, row), zero_bands(features), row, np.zeros((), "f4"))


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
