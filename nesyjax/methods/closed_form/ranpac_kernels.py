"""The arithmetic of `ranpac`: its sums, its solve, and its search for λ."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.core.evidence import UNSEEN
from nesyjax.core.readout import Readout, read_scores
from nesyjax.core.records import Outputs
from nesyjax.features.vectors import flat

RIDGES = 10.0 ** np.arange(-8, 9, dtype=np.float32)  # the paper's
_BANDS = 8  # HᵀH is symmetric; in this many bands, 9/16 of it is computed and kept
# Rounding moves the eigenvalues of a Gram matrix by up to about this × √size × its diagonal.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_SCORE_SCALE = 10.0  # a softmax of scores from 0 to 1 is nearly flat; no label depends on it


class ClassRows(NamedTuple):
    counts: Int[Array | np.ndarray, " classes"]
    sums: Float[Array | np.ndarray, "classes width"]  # YᵀH
    weights: Float[Array | np.ndarray, "classes width"]


class RanpacMemory(NamedTuple):
    projection: Float[Array | np.ndarray, "features width"]
    gram: tuple[Float[Array | np.ndarray, "_band _rest"], ...]  # HᵀH, from the diagonal rightwards
    classes: ClassRows
    ridge: Float[Array | np.ndarray, ""]


def no_gram(width: int) -> tuple[np.ndarray, ...]:
    band = -(-width // _BANDS)
    return tuple(np.zeros((min(band, rest), rest), np.float32) for rest in range(width, 0, -band))


@jax.jit
def absorbed(
    projection: Array, gram: tuple[Array, ...], classes: ClassRows, x: Array, y: Array
) -> tuple[tuple[Array, ...], ClassRows]:
    """Rows whose class is -1 are padding."""
    hidden = _hidden(projection, x, y)
    members = jax.nn.one_hot(y, len(classes.counts), dtype=jnp.int32, axis=0)

    def plus(band: Array) -> Array:
        rest = hidden[:, -band.shape[1] :]
        return band + _product(rest[:, : len(band)].T, rest)

    return tuple(map(plus, gram)), classes._replace(
        counts=classes.counts + members.sum(axis=1, dtype=jnp.int32),
        sums=classes.sums + _product(members.astype(hidden.dtype), hidden),
    )


@jax.jit
def solved(gram: tuple[Array, ...], sums: Array, ridge: Array) -> Float[Array, "classes width"]:
    """(HᵀH + λI)⁻¹ HᵀY, with no less λ than float32 can tell from none."""
    width = sums.shape[1]
    upper = jnp.vstack([jnp.pad(band, [(0, 0), (width - band.shape[1], 0)]) for band in gram])
    finite = jnp.isfinite(jnp.trace(upper))

    def failed(attempt: tuple[Array, Array]) -> Array:
        ridge, weights = attempt
        return jnp.isnan(weights).any() & jnp.isfinite(ridge) & (ridge > 0) & finite

    def tried(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
        return 10 * attempt[0], _ridge_solve(upper.T, sums.T, attempt[0]).T

    # Repeated rows round alike, and so by more than usual. The next λ of the grid then serves.
    first = jnp.maximum(ridge, _least_ridge(upper))
    return jax.lax.while_loop(failed, tried, (first, jnp.full_like(sums, jnp.nan)))[1]


@jax.jit
def best_ridge(
    projection: Array, fit: tuple[Array, Array], held: tuple[Array, Array], classes: Array
) -> Array:
    """The λ whose regression on the examples `fit` has the least squared error on those `held`.

    It solves with HHᵀ, which gives the same predictions as HᵀH and is far smaller for one task.
    """
    hidden = _hidden(projection, *fit)
    kernel = _product(hidden, hidden.T)
    across = _product(_hidden(projection, *held), hidden.T)
    targets, truth = ((y[:, None] == classes) & (classes >= 0) for _, y in (fit, held))

    def error(ridge: Array) -> Array:
        dual = _ridge_solve(kernel, targets.astype(kernel.dtype), ridge)
        return jnp.square(_product(across, dual) - truth).sum()

    # Smaller ones are all lost in rounding, and need no factorisation of their own.
    least = jnp.minimum(_least_ridge(kernel), RIDGES[-1])
    errors = jax.lax.map(
        lambda ridge: jax.lax.cond(ridge >= least, error, lambda _: jnp.float32(jnp.inf), ridge),
        RIDGES,
    )
    return jnp.asarray(RIDGES)[jnp.argmin(jnp.nan_to_num(errors, nan=jnp.inf))]


@jax.jit
def outputs(readout: Readout, projection: Array, classes: ClassRows, x: Array) -> Outputs:
    scores = _product(jax.nn.relu(_product(flat(x), projection)), classes.weights.T)
    return read_scores(readout, jnp.where(classes.counts > 0, _SCORE_SCALE * scores, UNSEEN))


def _hidden(projection: Array, x: Array, y: Array) -> Array:
    return jax.nn.relu(_product(jnp.where(y[:, None] >= 0, flat(x), 0), projection))


def _product(left: Array | np.ndarray, right: Array | np.ndarray) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _least_ridge(matrix: Array) -> Array:
    return _ROUNDING * math.sqrt(len(matrix)) * jnp.diag(matrix).mean()


def _ridge_solve(lower: Array, targets: Array, ridge: Array) -> Array:
    """It reads the lower triangle alone."""
    diagonal = jnp.arange(len(lower))
    regularised = lower.at[diagonal, diagonal].add(ridge)
    factor = jax.lax.linalg.cholesky(regularised, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), targets)
