"""Gram matrices in float32: their storage as bands of the upper triangle, and their solver."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Bands of rows of a symmetric matrix, each from the diagonal to the right edge.
Bands = tuple[Float[Array | np.ndarray, "_band _rest"], ...]

ROUNDING = 4 * float(np.finfo(np.float32).eps)  # the relative error of a long sum
_BANDS = 8  # so 9/16 of the matrix is computed and kept
_NARROW = 512  # up to this width, one whole product is faster than one for each band


def zero_bands(width: int) -> Bands:
    band = -(-width // _BANDS)
    return tuple(np.zeros((min(band, rest), rest), np.float32) for rest in range(width, 0, -band))


def gram(rows: Float[Array, "n width"]) -> Float[Array, "width width"]:
    """Returns the whole of rowsᵀ · rows, in full float32 on accelerators too."""
    return jnp.matmul(rows.T, rows, precision="highest")


def gram_bands(rows: Float[Array, "n width"], weights: Any = 1) -> tuple[Array, ...]:
    """Returns the bands of rowsᵀ · diag(weights) · rows."""
    left, width = rows.T * weights, rows.shape[1]
    band = -(-width // _BANDS)
    cuts = [(slice(start, start + band), slice(start, None)) for start in range(0, width, band)]
    if width <= _NARROW:
        whole = jnp.matmul(left, rows, precision="highest")
        return tuple(whole[cut] for cut in cuts)
    return tuple(jnp.matmul(left[own], rows[:, rest], precision="highest") for own, rest in cuts)


def join_bands(bands: Bands) -> Float[Array, "width width"]:
    """Returns a square matrix that equals the banded one on and above the diagonal."""
    width = bands[0].shape[1]
    return jnp.vstack([jnp.pad(band, [(0, 0), (width - band.shape[1], 0)]) for band in bands])


def rounding_margin(diagonal: Float[Array, " width"]) -> Float[Array, " width"]:
    """Returns what to add to a Gram matrix's diagonal to make up for the usual rounding.

    Rounding moves the eigenvalues by up to about ROUNDING · √width times the diagonal.
    """
    return ROUNDING * math.sqrt(len(diagonal)) * diagonal


def cholesky(lower: Float[Array, "width width"]) -> Float[Array, "width width"]:
    """Factorises a matrix by its lower triangle. It gives NaN unless that is positive definite."""
    return jax.lax.linalg.cholesky(lower, symmetrize_input=False)


def solve_with_retries(
    solve: Callable[[Array], Any], like: Any, jitter: Any, growth: float, most: float
) -> tuple[Any, Array]:
    """Runs `solve(jitter)`, and multiplies the jitter by `growth` for as long as that fails.

    Repeated rows round alike, so they can leave a Gram matrix indefinite despite the usual margin.

    Args:
        solve: returns a pytree, whose last array has a NaN if the factorisation failed.
        like: any pytree with the shapes and types of that result.
        jitter: the first multiple of the regularisation to try.
        growth: the factor from one attempt to the next.
        most: the largest jitter to try.

    Returns:
        The last result, and its jitter. If every attempt failed, the jitter is above `most`.
    """

    def attempt(loop: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        result = solve(loop[1])
        failed = ~jnp.isfinite(jax.tree.leaves(result)[-1]).all()
        jitter = jnp.where(failed, growth * loop[1], loop[1])
        return result, jitter, failed & (jitter <= most)

    start = like, jnp.float32(jitter), jnp.array(True)
    return jax.lax.while_loop(lambda loop: loop[2], attempt, start)[:2]
