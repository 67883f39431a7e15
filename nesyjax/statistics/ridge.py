"""Bayesian ridge regression onto one-hot labels, from `Sums` alone.

Each group of features has a prior variance, which maximises the evidence: MacKay, "Bayesian
Interpolation". Variances are in units of the noise variance.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from nesyjax.core.compiling import quick_jit
from nesyjax.statistics.sums import Sums, upper_gram

PROBES = 128  # random vectors, which give a predictive variance to within an eighth
_FAMILIES = 16  # at most
_FIRST_SIGNAL = 3.0  # the prior variance of a score, before the evidence has its say
# More of MacKay's updates overfit small data, and each costs a factorisation; so few long ones.
_UPDATES = 2
_OVERRELAXATION = 1.7
# Rounding moves the eigenvalues of a scaled Gram matrix by up to about this times √features.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
# Repeated rows round alike, and may move them further. Then the margin grows, up to 1% or so.
_JITTER_STEP = 8.0
_MOST_JITTER = _JITTER_STEP**3
_FEW = 30  # examples, at which a class gets half of the correction for its size
# A settled prior is weak, so a small class scores higher on its own examples than on new ones. Its
# correction grows by this share, at which validation accuracy was best.
_OVERFIT = 0.12
_LEAST_FREEDOM = 0.05  # the share of the examples left to the noise, below which it is a guess
_TINY = 1e-20


class Prior(NamedTuple):
    """See `FeatureMap`."""

    groups: Int[Array | np.ndarray, " features"]
    families: Int[Array | np.ndarray, " features"]
    signal: float | None
    watched: bool = False


class Posterior(NamedTuple):
    """The regression of class c is `shares[c] + (φ - mean) · weights[c]`.

    Attributes:
        gains: what each class's regression is multiplied by, to compete with the others.
        probes: draws of the weights about their mean, over √PROBES.
        misfit: the squared error that a new example is expected to have.
        variance: its expected predictive variance.
        yardsticks: for each watched family, one over its total variance; 0 for other features.
    """

    mean: Float[Array | np.ndarray, " features"]
    weights: Float[Array | np.ndarray, "classes features"]
    shares: Float[Array | np.ndarray, " classes"]
    gains: Float[Array | np.ndarray, " classes"]
    probes: Float[Array | np.ndarray, "probes features"]
    misfit: Float[Array | np.ndarray, ""]
    variance: Float[Array | np.ndarray, ""]
    yardsticks: Float[Array | np.ndarray, "families features"]


class Factor(NamedTuple):
    """The posterior precision is `lower · lowerᵀ`, for features multiplied by `scales`."""

    lower: Float[Array, "features features"]
    scales: Float[Array, " features"]


class Prediction(NamedTuple):
    """`remoteness` is the squared distance from the mean over its usual size, in the worst family.

    The prior hides a family that does not bear on the labels from the variances, but not from it.
    """

    regressions: Float[Array, "n classes"]
    variances: Float[Array, " n"]
    remoteness: Float[Array, " n"]


class _Fit(NamedTuple):
    factor: Factor
    weights: Float[Array, "features classes"]  # of the scaled features, as the probes are
    probes: Float[Array, "features probes"]
    determined: Float[Array, " features"]  # MacKay's γ: how far the data fix each weight
    loss: Float[Array, ""]  # squared errors and squared weights


class _Search(NamedTuple):
    fits: Int[Array, ""]  # that succeeded
    variances: Float[Array, " features"]
    jitter: Float[Array, ""]  # in units of the usual rounding
    found: _Fit


def no_posterior(classes: int, features: int) -> Posterior:
    shapes = (
        features,
        (classes, features),
        classes,
        classes,
        (PROBES, features),
        (),
        (),
        (_FAMILIES, features),
    )
    return Posterior(*(np.zeros(shape, np.float32) for shape in shapes))


@functools.partial(quick_jit, work="once", static_argnames="settled")
def solve(sums: Sums, prior: Prior, settled: bool = False) -> tuple[Posterior, Factor]:
    """It gives NaN for sums that no examples could have.

    A `settled` prior leaves the evidence nothing to choose, so one factorisation does.
    """
    total = jnp.maximum(sums.counts.sum(), _TINY)
    shares = sums.counts / total
    mean = sums.by_class.sum(axis=0) / total
    scatter = upper_gram(sums) - total * mean * mean[:, None]
    targets = (sums.by_class - sums.counts[:, None] * mean).T
    spread = total * (shares * (1 - shares)).sum()
    rounding = _ROUNDING * math.sqrt(len(mean)) * sums.magnitudes
    examples = total + sums.unlabelled
    outputs = (sums.counts > 0).sum() - 1  # one-hot labels sum to 1
    signs = jax.random.rademacher(jax.random.key(0), (len(mean), PROBES), jnp.float32)

    def fit(variances: Array, jitter: Array) -> _Fit:
        scales = jnp.sqrt(variances / (1 + variances * rounding * jitter))
        precision = scatter * scales * scales[:, None] + jnp.eye(len(mean), dtype=scales.dtype)
        lower = jax.lax.linalg.cholesky(precision.T, symmetrize_input=False)
        halfway = solve_triangular(lower, targets * scales[:, None], lower=True)
        solved = solve_triangular(lower, jnp.hstack([halfway, signs]), lower=True, trans="T")
        weights, probes = jnp.split(solved, [len(shares)], axis=1)
        determined = 1 - (probes**2).mean(axis=1)
        loss = jnp.maximum(spread - (halfway**2).sum(), _ROUNDING * spread)
        return _Fit(Factor(lower, scales), weights, probes, determined, loss)

    def update(search: _Search) -> _Search:
        variances = search.variances
        found = fit(variances, search.jitter)
        noise = jnp.maximum(found.loss, _TINY) / examples
        # One imagined weight of the expected size keeps a small group from vanishing.
        imagined = 1 / jnp.maximum(outputs, 1)
        sizes = _per_group((found.weights**2).sum(axis=1), prior.groups) / noise + imagined
        expected = jnp.maximum(_per_group(found.determined, prior.groups), 0) + imagined
        variances *= jnp.where(outputs > 0, sizes / expected, 1) ** _OVERRELAXATION
        if prior.signal is not None:
            variances *= prior.signal / jnp.maximum((variances * spreads).sum(), _TINY)
        sound = jnp.isfinite(found.loss)
        variances = jnp.where(sound, variances, search.variances)
        jitter = search.jitter * jnp.where(sound, 1, _JITTER_STEP)
        return _Search(search.fits + sound, variances, jitter, found)

    def unfinished(search: _Search) -> Array:
        return (search.fits <= _UPDATES) & (search.jitter <= _MOST_JITTER)

    spreads = (jnp.diag(scatter) + rounding) / examples
    first = _first_variances(spreads, prior)
    one = jnp.ones((), first.dtype)
    if settled:
        # A loop that carried the factor would hold another copy of it.
        found = fit(first, one)

        def unsound(jitter: Array) -> Array:
            return ~jnp.isfinite(fit(first, jitter).loss) & (jitter < _MOST_JITTER)

        def again() -> _Fit:
            return fit(first, jax.lax.while_loop(unsound, lambda j: j * _JITTER_STEP, one))

        found = jax.lax.cond(jnp.isfinite(found.loss), lambda: found, again)
    else:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit, first, one))
        start = _Search(jnp.int32(0), first, one, nothing)
        found = jax.lax.while_loop(unfinished, update, start).found

    scales = found.factor.scales
    weights = found.weights.T * scales
    # Generalised cross-validation: what the examples would give if each were left out.
    freedom = jnp.clip(1 - (found.determined.sum() + 1) / examples, _LEAST_FREEDOM, 1)
    errors = jnp.maximum(found.loss - (found.weights**2).sum(), _ROUNDING * spread)
    own_scores = sums.counts * shares + (weights * targets.T).sum(axis=1)
    yardsticks = prior.watched * _per_family(spreads, prior)
    posterior = Posterior(
        mean=sums.origin + mean,
        weights=weights,
        shares=shares,
        gains=_gains(own_scores, sums.counts, _OVERFIT if settled else 0),
        probes=found.probes.T * scales / math.sqrt(PROBES),
        misfit=errors / examples / freedom**2,
        variance=(1 - freedom) / freedom,
        yardsticks=jax.nn.one_hot(prior.families, _FAMILIES, axis=0) * yardsticks,
    )
    return posterior, found.factor


def predict(posterior: Posterior, features: Float[Array, "n features"]) -> Prediction:
    both = jnp.vstack([posterior.weights, posterior.probes])
    centred = features - posterior.mean
    products = jnp.matmul(centred, both.T, precision="highest")
    remoteness = jnp.matmul(centred**2, posterior.yardsticks.T, precision="highest").max(axis=1)
    regressions, draws = jnp.split(products, [len(posterior.weights)], axis=1)
    return Prediction(posterior.shares + regressions, (draws**2).sum(axis=1), remoteness)


def leave_one_out(
    posterior: Posterior, factor: Factor, sums: Sums, features: Array, y: Array, weights: Array
) -> Prediction:
    """For learnt examples, the regression and variance if each alone had not been learnt."""
    whitened = solve_triangular(
        factor.lower, ((features - posterior.mean) * factor.scales).T, lower=True
    )
    leverages = weights * ((whitened**2).sum(axis=0) + 1 / sums.counts.sum())
    rest = jnp.maximum(1 - leverages, _ROUNDING)
    regressions, variances, remoteness = predict(posterior, features)
    labels = jax.nn.one_hot(y, len(sums.counts), dtype=regressions.dtype)
    return Prediction(labels + (regressions - labels) / rest[:, None], variances / rest, remoteness)


def _first_variances(spreads: Array, prior: Prior) -> Array:
    """Each family explains as much as any other."""
    share = (_FIRST_SIGNAL if prior.signal is None else prior.signal) / (prior.families.max() + 1)
    return share * _per_family(spreads, prior)


def _per_family(spreads: Array, prior: Prior) -> Array:
    """For each feature, one over its family's total variance; 0 if that never varied."""
    totals = _per_group(spreads, prior.families)
    return jnp.where(totals > _TINY, 1 / jnp.maximum(totals, _TINY), 0)


def _per_group(values: Array, groups: Array | np.ndarray) -> Array:
    """For each feature, the sum over its group."""
    return jax.ops.segment_sum(values, groups, len(groups))[groups]


def _gains(own_scores: Array, counts: Array | np.ndarray, overfit: float) -> Array:
    """Regression shrinks a class of few examples, which would then never win.

    So its scores are scaled to the root mean square that a typical example's class has. In a class
    of many, low scores are a true sign that it is rare, and stay.
    """
    own_scores = jnp.maximum(own_scores, _TINY)  # their sum stands for the sum of their squares
    typical = (own_scores * counts).sum() / jnp.maximum(counts.sum(), _TINY)
    few = _FEW / (_FEW + counts)
    return jnp.where(counts > 0, (typical / own_scores) ** (few * (1 + overfit * few) / 2), 0)
