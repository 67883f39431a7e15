"""Evidence from the lowest and highest values of each class, where a Gaussian has none to give.

A Gaussian with noise cannot say that a class always has one value in a column, or never has it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Bounds = Float[Array | np.ndarray, "classes 2 columns"]  # the lowest, then the highest

_ANY = np.array([[-1], [1]], np.float32) * np.finfo(np.float32).max
_FEWEST = 30  # examples; with fewer, a constant may be chance, and new values often fall outside


def no_bounds(classes: int, columns: int) -> np.ndarray:
    """Returns bounds that all values are within."""
    return np.tile(_ANY, (classes, 1, columns))


def fit_bounds(x: Float[np.ndarray, "n columns"], old: np.ndarray | None) -> np.ndarray:
    """Returns the bounds of one class's examples, which include any `old` bounds of that class."""
    values = x if old is None else np.vstack([x, old])
    if not len(values):
        return no_bounds(1, x.shape[1])[0]
    return np.stack([values.min(axis=0), values.max(axis=0)]).astype(np.float32)


@jax.jit
def select_bounds(bounds: Bounds, counts: Int[Array | np.ndarray, " classes"]) -> Array:
    """Keeps large classes' bounds, in columns where one is constant beyond another's range.

    Elsewhere, as in the margins of images, many alike columns would each count the same surprise.
    """
    large = (counts >= _FEWEST)[:, None]
    low, high = bounds[:, 0], bounds[:, 1]
    below = high < low.max(axis=0, where=large, initial=-jnp.inf)
    above = low > high.min(axis=0, where=large, initial=jnp.inf)
    telling = (large & (low == high) & (below | above)).any(axis=0)
    return jnp.where((large & telling)[:, None], bounds, _ANY)


def log_chances(
    bounds: Bounds, counts: Int[Array | np.ndarray, " classes"], x: Float[Array, "n columns"]
) -> Float[Array, "n classes"]:
    """Returns −log(n + 1) for each value that is outside the bounds of a class of n examples.

    Whatever the distribution, one value in n + 1 at most is beyond each bound of n others.
    """
    x = x.astype(jnp.float32)
    outside = jax.lax.map(lambda own: ((x < own[0]) | (x > own[1])).sum(axis=1), bounds)
    return -jnp.log1p(counts.astype(x.dtype)) * outside.T.astype(x.dtype)
