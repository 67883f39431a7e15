"""Bayesian ridge regression onto one-hot labels, from `Sums` alone.

The model of the one-hot label t of an example with features φ is, for each class c,

    t_c = b_c + w_cᵀ φ + ε,    ε ~ N(0, σ²),    w_c ~ N(0, σ² · diag(v)),    b_c flat.

Of N examples, let m be the mean of φ, and π_c the share of class c. The posterior is

    A   = Σᵢ (φᵢ − m)(φᵢ − m)ᵀ + diag(v)⁻¹                                               (1)
    w_c ~ N(μ_c, σ² A⁻¹),    μ_c = A⁻¹ r_c,    r_c = Σᵢ (φᵢ − m) t_ic                    (2)
    t_c | φ ~ N(π_c + μ_cᵀ (φ − m),  σ² · (1 + 1/N + (φ − m)ᵀ A⁻¹ (φ − m)))              (3)

The features of a group g share a prior variance v_g, which moves toward the maximum of the
evidence by the update of MacKay, "Bayesian Interpolation". With C classes,

    v_g ← Σ_{j∈g} Σ_c μ_cj² / ((C − 1) · σ² · Σ_{j∈g} γ_j),    γ_j = 1 − (A⁻¹)_jj / v_j    (4)

The code works with features times √v, for which A is the scatter plus the identity.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from nesyjax.core.compiling import quick_jit
from nesyjax.statistics.gram import (
    ROUNDING,
    cholesky,
    join_bands,
    rounding_margin,
    solve_with_retries,
)
from nesyjax.statistics.sums import Sums

PROBES = 128  # random vectors, which give a predictive variance to within an eighth
_FAMILIES = 16  # at most
_FIRST_SIGNAL = 3.0  # the prior variance of a score, before the evidence updates it
# More of MacKay's updates overfit small data, and each costs a factorisation; so few long ones.
_UPDATES = 2
_OVERRELAXATION = 1.7
# After a failed factorisation the margin for rounding grows, up to about 1% of the diagonal.
_retry = functools.partial(solve_with_retries, growth=8.0, most=8.0**3)
_FEW = 30  # examples, at which a class gets half of the correction for its size
# A fixed prior is weak, so a small class scores higher on its own examples than on new ones. Its
# correction grows by this share, at which validation accuracy was best.
_OVERFIT = 0.12
_LEAST_FREEDOM = 0.05  # the share of the examples left to the noise, below which it is a guess
_TINY = 1e-20


class Prior(NamedTuple):
    """The structure of the prior variances v. `FeatureMap` describes each field."""

    groups: Int[Array | np.ndarray, " features"]
    families: Int[Array | np.ndarray, " features"]
    signal: float | None
    distance_is_novel: bool = False


class Posterior(NamedTuple):
    """What predicting needs of the posterior, which is no features × features matrix.

    Attributes:
        mean, weights, shares: m, μ and π.
        gains: what each class's regression is multiplied by, to compete with the others.
        probes: rows P with PᵀP ≈ A⁻¹.
        residual_error: the squared error that a new example is expected to have.
        variance: its expected (φ − m)ᵀ A⁻¹ (φ − m).
        inverse_variances: one over each family's total variance, at its features. All are 0
            unless the prior has `distance_is_novel`.
    """

    mean: Float[Array | np.ndarray, " features"]
    weights: Float[Array | np.ndarray, "classes features"]
    shares: Float[Array | np.ndarray, " classes"]
    gains: Float[Array | np.ndarray, " classes"]
    probes: Float[Array | np.ndarray, "probes features"]
    residual_error: Float[Array | np.ndarray, ""]
    variance: Float[Array | np.ndarray, ""]
    inverse_variances: Float[Array | np.ndarray, "families features"]


class Factor(NamedTuple):
    """The Cholesky factor of A, for features multiplied by `scales`, which are about √v."""

    lower: Float[Array, "features features"]
    scales: Float[Array, " features"]


class Prediction(NamedTuple):
    """The predictive distribution of Eq. 3.

    Attributes:
        regressions: its mean.
        variances: the part of its variance that depends on the example, in units of σ².
        distances: the normalised distance |φ − m|² over its usual size, in the worst family. The
            prior hides a family that does not bear on the labels from `variances`, but not here.
    """

    regressions: Float[Array, "n classes"]
    variances: Float[Array, " n"]
    distances: Float[Array, " n"]


class _Fit(NamedTuple):
    factor: Factor
    weights: Float[Array, "features classes"]  # of the scaled features, as the probes are
    probes: Float[Array, "features probes"]
    gammas: Float[Array, " features"]  # how far the data fix each weight
    loss: Float[Array, ""]  # squared errors and squared weights


def init_posterior(features: int) -> Posterior:
    shapes = features, (0, features), 0, 0, (PROBES, features), (), (), (_FAMILIES, features)
    return Posterior(*(np.zeros(shape, np.float32) for shape in shapes))


@functools.partial(quick_jit, work="once", static_argnames="fixed")
def solve_posterior(sums: Sums, prior: Prior, fixed: bool = False) -> tuple[Posterior, Factor]:
    """Returns the posterior of Eqs. 1 and 2, which is NaN for sums that no examples could have.

    A `fixed` prior leaves the evidence nothing to choose, so one factorisation is enough.
    """
    total = jnp.maximum(sums.counts.sum(), _TINY)  # N
    shares = sums.counts / total  # π
    mean = sums.class_sums.sum(axis=0) / total  # m, from the origin of the sums
    scatter = join_bands(sums.gram) - total * mean * mean[:, None]
    targets = (sums.class_sums - sums.counts[:, None] * mean).T  # r
    label_scatter = total * (shares * (1 - shares)).sum()
    rounding = rounding_margin(jnp.asarray(sums.magnitudes))
    examples = total + sums.unlabelled
    coins = jax.random.bernoulli(jax.random.key(0), np.float32(0.5), (len(mean), PROBES))
    signs = 2 * coins.astype(jnp.float32) - 1

    def fit(variances: Array, jitter: Array) -> _Fit:
        scales = jnp.sqrt(variances / (1 + variances * rounding * jitter))
        identity = jnp.eye(len(mean), dtype=scales.dtype)
        lower = cholesky((scatter * scales * scales[:, None] + identity).T)  # Eq. 1: A = L Lᵀ
        halfway = solve_triangular(lower, targets * scales[:, None], lower=True)
        # Eq. 2: μ = L⁻ᵀ L⁻¹ r. With random signs z, L⁻ᵀ z has the covariance A⁻¹.
        both = solve_triangular(lower, jnp.hstack([halfway, signs]), lower=True, trans="T")
        weights, probes = jnp.split(both, [len(shares)], axis=1)
        loss = jnp.maximum(label_scatter - (halfway**2).sum(), ROUNDING * label_scatter)
        return _Fit(Factor(lower, scales), weights, probes, 1 - (probes**2).mean(axis=1), loss)

    spreads = (jnp.diag(scatter) + rounding) / examples
    outputs = (sums.counts > 0).sum(dtype=jnp.float32) - 1  # C − 1, as one-hot labels sum to 1
    # At first each family explains as much as any other.
    signal = _FIRST_SIGNAL if prior.signal is None else prior.signal
    first = signal / jnp.float32(prior.families.max() + 1) * _invert_totals(spreads, prior)
    if fixed:
        # The first attempt is outside the loop, which would hold another copy of the factor.
        once, solve = fit(first, jnp.float32(1)), functools.partial(fit, first)
        found = jax.lax.cond(
            jnp.isfinite(once.loss), lambda: once, lambda: _retry(solve, once, 1)[0]
        )
    else:
        found = _maximise_evidence(fit, first, prior, spreads, examples, outputs)

    scales = found.factor.scales
    weights = found.weights.T * scales
    # Generalised cross-validation estimates the error on examples that were left out.
    freedom = jnp.clip(1 - (found.gammas.sum() + 1) / examples, _LEAST_FREEDOM, 1)
    errors = jnp.maximum(found.loss - (found.weights**2).sum(), ROUNDING * label_scatter)
    own_scores = sums.counts * shares + (weights * targets.T).sum(axis=1)
    families = jax.nn.one_hot(prior.families, _FAMILIES, dtype=jnp.float32, axis=0)
    posterior = Posterior(
        mean=sums.origin + mean,
        weights=weights,
        shares=shares,
        gains=_class_gains(own_scores, sums.counts, _OVERFIT if fixed else 0),
        probes=found.probes.T * scales / math.sqrt(PROBES),
        residual_error=errors / examples / freedom**2,
        variance=(1 - freedom) / freedom,
        inverse_variances=families * (prior.distance_is_novel * _invert_totals(spreads, prior)),
    )
    return posterior, found.factor


def predict(posterior: Posterior, features: Float[Array, "n features"]) -> Prediction:
    """Returns the predictive distribution of Eq. 3."""
    both = jnp.vstack([posterior.weights, posterior.probes])
    centred = features - posterior.mean
    products = jnp.matmul(centred, both.T, precision="highest")
    distances = jnp.matmul(centred**2, posterior.inverse_variances.T, precision="highest")
    regressions, draws = jnp.split(products, [len(posterior.weights)], axis=1)
    return Prediction(posterior.shares + regressions, (draws**2).sum(axis=1), distances.max(axis=1))


def leave_one_out(
    posterior: Posterior, factor: Factor, sums: Sums, features: Array, y: Array, weights: Array
) -> Prediction:
    """Predicts each learnt example as if it alone had not been learnt.

    That divides its residual and its variance by 1 − h, where h is its leverage.
    """
    whitened = solve_triangular(
        factor.lower, ((features - posterior.mean) * factor.scales).T, lower=True
    )
    leverages = weights * ((whitened**2).sum(axis=0) + 1 / sums.counts.sum())
    rest = jnp.maximum(1 - leverages, ROUNDING)
    regressions, variances, distances = predict(posterior, features)
    labels = jax.nn.one_hot(y, len(sums.counts), dtype=regressions.dtype)
    return Prediction(labels + (regressions - labels) / rest[:, None], variances / rest, distances)


def _maximise_evidence(
    fit: Callable[[Array, Array], _Fit],
    first: Array,
    prior: Prior,
    spreads: Array,
    examples: Array,
    outputs: Array,
) -> _Fit:
    """Returns the fit after `_UPDATES` updates of the prior variances by Eq. 4."""

    def update(_: int, search: tuple[Array, Array, _Fit]) -> tuple[Array, Array, _Fit]:
        variances, jitter, found = search
        found, jitter = _retry(functools.partial(fit, variances), found, jitter)
        noise = jnp.maximum(found.loss, _TINY) / examples  # (C − 1) · σ²
        # One imagined weight of the expected size keeps a small group from vanishing.
        imagined = 1 / jnp.maximum(outputs, 1)
        sizes = _group_totals((found.weights**2).sum(axis=1), prior.groups) / noise + imagined
        expected = jnp.maximum(_group_totals(found.gammas, prior.groups), 0) + imagined
        variances *= jnp.where(outputs > 0, sizes / expected, 1) ** _OVERRELAXATION
        if prior.signal is not None:
            variances *= prior.signal / jnp.maximum((variances * spreads).sum(), _TINY)
        return jnp.where(jnp.isfinite(found.loss), variances, jnp.nan), jitter, found

    one = jnp.float32(1)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit, first, one))
    return jax.lax.fori_loop(0, _UPDATES + 1, update, (first, one, blank))[2]


def _invert_totals(spreads: Array, prior: Prior) -> Array:
    """Returns for each feature one over its family's total variance, or 0 if that is none."""
    totals = _group_totals(spreads, prior.families)
    return jnp.where(totals > _TINY, 1 / jnp.maximum(totals, _TINY), 0)


def _group_totals(values: Array, groups: Array | np.ndarray) -> Array:
    """Returns for each feature the sum of the values in its group."""
    return jax.ops.segment_sum(values, groups, len(groups))[groups]


def _class_gains(own_scores: Array, counts: Array | np.ndarray, overfit: float) -> Array:
    """Returns factors that undo the shrinkage of small classes, which would otherwise never win.

    Their scores are scaled to the root mean square that a typical example's class has. In a class
    of many examples, low scores are a true sign that it is rare, and stay.
    """
    own_scores = jnp.maximum(own_scores, _TINY)  # their sum stands for the sum of their squares
    typical = (own_scores * counts).sum() / jnp.maximum(counts.sum(), _TINY)
    few = _FEW / (_FEW + counts)
    return jnp.where(counts > 0, (typical / own_scores) ** (few * (1 + overfit * few) / 2), 0)
