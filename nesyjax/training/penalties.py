"""Quadratic penalties on parameters."""

import jax
import jax.numpy as jnp
import numpy as np

from nesyjax.nets.network import Params
from nesyjax.training.contexts import Scalar


def weighted_distance(params: Params, anchor: Params, importance: Params) -> Scalar:
    """Returns Σ importance · (params − anchor)², over all parameters."""
    terms = jax.tree.map(lambda p, a, w: jnp.sum(w * (p - a) ** 2), params, anchor, importance)
    return sum(jax.tree.leaves(terms), start=jnp.zeros(()))


def zeros_like(params: Params) -> Params:
    """Makes zeros on the host, where that compiles nothing."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)


def pool_mean(
    mean: Params, weight: Params, new: Params, new_weight: Params
) -> tuple[Params, Params]:
    """Folds `new` into a weighted mean of parameters. Returns that mean and its total weight."""

    def fold(mean: np.ndarray, total: np.ndarray, new: np.ndarray, part: np.ndarray) -> np.ndarray:
        share = np.divide(part, total, out=np.ones_like(total), where=total > 0)
        return mean + share * (new - mean)

    total = jax.tree.map(np.add, weight, new_weight)
    return jax.tree.map(fold, mean, total, jax.device_get(new), new_weight), total
