"""Solves with the precision A = FᵀF + I of a ridge regression, from its scatter or from a factor F.

With fewer rows than features, Woodbury's identity turns A⁻¹ into the inverse of the smaller
K = F Fᵀ + I:

    A⁻¹ (z + Fᵀu) = z + Fᵀ K⁻¹ (u − F z)
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from nesyjax.statistics.gram import cholesky, gram_bands, join_bands


class Precision(NamedTuple):
    """The Cholesky factor of A, for features that are multiplied by `scales`.

    Attributes:
        rows: F, if there is one. `lower` is then the factor of K.
    """

    lower: Float[Array, "size size"]
    scales: Float[Array, " features"]
    rows: Float[Array, "size features"] | None


def factorise_scatter(scatter: Float[Array, "features features"], scales: Array) -> Precision:
    """Reads only the upper triangle. Like `factorise_rows`, it gives NaN if it fails."""
    return Precision(_factorise(scatter * scales * scales[:, None]), scales, None)


def factorise_rows(rows: Float[Array, "rank features"], scales: Array) -> Precision:
    rows = rows * scales
    return Precision(_factorise(join_bands(gram_bands(rows.T))), scales, rows)


def solve(precision: Precision, z: Float[Array, "features k"], u: Array | float = 0) -> Array:
    """Returns A⁻¹ (z + Fᵀu). Whatever lies in the span of F loses less to rounding as u."""
    lower, _, rows = precision
    if rows is None:
        return cho_solve((lower, True), z)
    return z + _multiply(rows.T, cho_solve((lower, True), u - _multiply(rows, z)))


def draw(precision: Precision, key: Array, count: int) -> Float[Array, "features count"]:
    """Returns random vectors whose covariance is A⁻¹."""
    lower, scales, rows = precision
    if rows is None:
        return solve_triangular(lower, random_signs(key, len(scales), count), lower=True, trans="T")
    both = random_signs(key, len(scales) + len(rows), count)
    return solve(precision, both[: len(scales)], both[len(scales) :])


def leverages(precision: Precision, x: Float[Array, "n features"]) -> Float[Array, " n"]:
    """Returns zᵀ A⁻¹ z for each scaled row z, as a sum of squares, in which nothing cancels."""
    (lower, _, rows), z = precision, (x * precision.scales).T
    if rows is None:
        return jnp.square(solve_triangular(lower, z, lower=True)).sum(axis=0)
    shares = cho_solve((lower, True), _multiply(rows, z))
    return jnp.square(z - _multiply(rows.T, shares)).sum(axis=0) + jnp.square(shares).sum(axis=0)


def own_leverages(precision: Precision) -> Float[Array, " rank"]:
    """Returns the leverages of F's own rows, 1 − diag(K⁻¹), at a fraction of the cost."""
    identity = jnp.eye(len(precision.lower), dtype=jnp.float32)
    return 1 - jnp.square(solve_triangular(precision.lower, identity, lower=True)).sum(axis=0)


def random_signs(key: Array, *shape: int) -> Array:
    return 2 * jax.random.bernoulli(key, jnp.float32(0.5), shape).astype(jnp.float32) - 1


def _factorise(upper: Array) -> Array:
    return cholesky((upper + jnp.eye(len(upper), dtype=upper.dtype)).T)


def _multiply(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")
