"""Running counts, means and scatter of classes, which take in one batch at a time under `jit`.

The update is that of Chan, Golub and LeVeque, "Updating Formulae and a Pairwise Algorithm for
Computing Sample Variances". Neither the order nor the sizes of the batches change the result.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


class RunningSum(NamedTuple):
    """Kahan's compensated sum, since a plain float32 sum stalls once its terms are small.

    Attributes:
        value: the sum, rounded.
        remainder: what rounding has left out of it, or `None` for a sum that is at rest.
    """

    value: Any
    remainder: Any = None

    def add(self, term: Array) -> "RunningSum":
        owed = term + self.remainder
        value = self.value + owed
        return RunningSum(value, owed - (value - self.value))


class ClassMeans(NamedTuple):
    """The number of examples of each class, and their mean: zeros for a class with none."""

    counts: Int[Array | np.ndarray, " classes"]
    means: RunningSum


def init_means(classes: int, features: int) -> ClassMeans:
    means = np.zeros((classes, features), np.float32)
    return ClassMeans(np.zeros(classes, np.int32), RunningSum(means))


def zero_remainders(tree: Any) -> Any:
    """Gives each `RunningSum` in a pytree a remainder of zero, so that it can take terms."""
    return _map_sums(lambda value: RunningSum(value, np.zeros(value.shape, np.float32)), tree)


def drop_remainders(tree: Any) -> Any:
    """Leaves only the value of each `RunningSum` in a pytree, which halves its size."""
    return _map_sums(RunningSum, tree)


def update_means(
    before: ClassMeans, x: Float[Array, "n features"], y: Int[Array, " n"]
) -> tuple[ClassMeans, Float[Array, "n features"]]:
    """Adds a batch to the means. Rows whose class is -1 are padding.

    Returns:
        The new means, and a deviation for each row. A class's scatter about its mean grows by
        exactly the Gram matrix of its rows' deviations, which include the move of that mean.
    """
    members = jax.nn.one_hot(y, len(before.counts), dtype=jnp.int32)
    added = members.sum(axis=0, dtype=jnp.int32)
    counts = before.counts + added
    real = (y >= 0)[:, None]

    def class_means(rows: Array) -> Array:
        sums = jnp.matmul(members.T.astype(rows.dtype), rows, precision="highest")
        return sums / jnp.maximum(added, 1)[:, None]

    # Only differences from a point within the class are summed, so an offset costs no precision.
    x = jnp.where(real, x, 0)
    start = jnp.where(before.counts[:, None] > 0, before.means.value, class_means(x))
    remainder = jnp.asarray(before.means.remainder)
    centred = jnp.where(real, x - start[y] - remainder[y], 0)
    shift = class_means(centred)
    new_share = (added.astype(x.dtype) / jnp.maximum(counts, 1))[:, None]
    old_share = (before.counts.astype(x.dtype) / jnp.maximum(counts, 1))[:, None]
    deviations = jnp.where(real, centred - ((1 - jnp.sqrt(old_share)) * shift)[y], 0)
    return ClassMeans(counts, RunningSum(start, remainder).add(new_share * shift)), deviations


def _map_sums(change: Callable[[Any], RunningSum], tree: Any) -> Any:
    def is_sum(node: Any) -> bool:
        return isinstance(node, RunningSum)

    return jax.tree.map(lambda n: change(n.value) if is_sum(n) else n, tree, is_leaf=is_sum)
