"""Confidence and novelty from examples that were left out, by statistics of a fixed size.

Tasks are not exchangeable, but the examples of one class are. So each class has its temperature
(Guo et al., "On Calibration of Modern Neural Networks"), and its novelty limit, which is a
conformal quantile (Vovk et al., "Algorithmic Learning in a Random World").
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.readout import masked_log_softmax
from nesyjax.core.tracing import array_namespace

FALSE_ALARMS = 0.03  # the share of familiar examples that count as novel
_CLASS_ALARMS = 0.05  # the most of any one class
_RATIOS = 2 ** np.arange(-4, 3, 0.125, dtype=np.float32)  # of inverse temperatures to the expected
# Log-normal priors decide while there are few mistakes to go by: for all classes, and for each.
_SHARED_VARIANCE, _OWN_VARIANCE = 0.25, 0.1
_LABEL_NOISE = 1e-4  # added to a probability, so that one wrong label cannot decide
_EDGES = 2 ** np.arange(-4, 12, 1 / 32, dtype=np.float32)  # of nonconformity, about 1
_STALENESS = 2  # so the newer half of the data has 7/8 of the weight
_BORROWED = 30  # examples of all classes that join each class's own, on which a small one relies
_DRIFT = 4  # so little counts of a fit whose errors were twice or half today's
_SPARED = 1.5  # examples above the limit, so that one outlier cannot set it
_SPARED_SHARE = 0.1  # of them at most, where few are left or their weights have faded
_BLIND_LIMIT = 4.0  # of nonconformity, while there are too few examples for the quantile
# Where later classes have changed a class's errors, its limit allows for the 99% point of χ² with
# one degree of freedom, or for the error between three classes if that is less.
_HEAVY_TAIL, _BOUNDARY_ERROR = 6.6, 2 / 3
_TINY = 1e-20


class Calibration(NamedTuple):
    """Sums over weighted held-out examples, for each class, and what they choose.

    Attributes:
        losses: its own examples' negative log-likelihood, at each multiple of their logits. Those
            that a later task gives to it are all mistakes, and no sample of its answers.
        histograms: how many that were given it had a nonconformity score up to each edge.
        lasting: likewise, for the part of that score which other classes hardly change.
        errors: the squared error that the class expected when they were last weighed.
        log_ratios: the logarithm of the multiple for an example that is given the class.
        limits: the score beyond which such an example is novel; 0 if unknown.
    """

    losses: Float[Array | np.ndarray, "classes ratios"]
    histograms: Float[Array | np.ndarray, "classes edges"]
    lasting: Float[Array | np.ndarray, "classes edges"]
    errors: Float[Array | np.ndarray, " classes"]
    log_ratios: Float[Array | np.ndarray, " classes"]
    limits: Float[Array | np.ndarray, " classes"]


def init_calibration(classes: int = 0) -> Calibration:
    shapes = (classes, len(_RATIOS)), *[(classes, len(_EDGES))] * 2, classes, classes, classes
    return Calibration(*(np.zeros(shape, np.float32) for shape in shapes))


def add_held_out(
    calibration: Calibration,
    logits: Float[Array, "n classes"],
    allowed: Bool[Array, " classes"],
    nonconformity: Float[Array, "2 n"],
    y: Int[Array, " n"],
    weights: Float[Array, " n"],
) -> Calibration:
    """Adds distinct held-out examples, by their uncalibrated logits and their nonconformity scores.

    Those are the whole scores, and their lasting parts. A weight says how much an example counts
    toward the temperature, and 0 marks padding.
    """
    given = jnp.where(allowed, logits, -jnp.inf).argmax(axis=1)

    def loss(ratio: Array) -> Array:
        log_probs = masked_log_softmax(ratio * logits, allowed)
        own = jnp.logaddexp(log_probs[jnp.arange(len(y)), y], math.log(_LABEL_NOISE))
        return jax.ops.segment_sum(jnp.where(weights > 0, -weights * own, 0), y, len(allowed))

    histograms, lasting = (
        jnp.asarray(old).at[given, _find_bins(scores)].add(weights > 0)
        for old, scores in zip(calibration[1:3], nonconformity, strict=True)
    )
    losses = calibration.losses + jax.lax.map(loss, _RATIOS).T
    return calibration._replace(losses=losses, histograms=histograms, lasting=lasting)


def discount_calibration(calibration: Calibration, old: Any, new: Any) -> Calibration:
    """Discounts the examples, once each class's weight `old` has become a part of the weight `new`.

    What lasts fades only as its own class grows. Fixed weights keep a quantile conformal: Barber et
    al., "Conformal Prediction Beyond Exchangeability".
    """
    own, overall = (
        (part / (whole + np.float32(_TINY))) ** _STALENESS
        for part, whole in ((old[:, None], new[:, None]), (old.sum(), new.sum()))
    )
    losses, histograms, lasting, *rest = calibration
    fresh = histograms * array_namespace(own).minimum(own, overall)
    return Calibration(losses * own, fresh, lasting * own, *rest)


def merge_calibrations(calibration: Calibration, other: Calibration) -> Calibration:
    summed = jax.tree.map(np.add, calibration, other)
    return summed._replace(errors=np.maximum(calibration.errors, other.errors))


def follow_errors(calibration: Calibration, errors: Any) -> Calibration:
    """Discounts what depends on a class's errors, as far as its expected error has changed."""
    ratios = jnp.minimum(calibration.errors, errors) / jnp.maximum(calibration.errors, errors)
    losses, histograms = (each * ratios[:, None] ** _DRIFT for each in calibration[:2])
    return calibration._replace(losses=losses, histograms=histograms, errors=errors)


def novelty_limits(calibration: Calibration) -> Float[Array, " classes"]:
    return jnp.where(calibration.limits > 0, calibration.limits, _BLIND_LIMIT)


@jax.jit
def fit_calibration(calibration: Calibration, units: Float[Array, " classes"]) -> Calibration:
    """Chooses each class's temperature, near that of all classes together, and its limit.

    `units` turn each class's nonconformity into a common measure, in which no limit is below that
    of all classes together. So the scores of different classes rank well, and easy ones stay safe.
    """
    (losses, histograms, lasting, errors, *_), logs = calibration, np.log(_RATIOS)

    def posterior_mean(losses: Any, centre: Any, variance: float) -> Array:
        return (jax.nn.softmax(-losses - (logs - centre) ** 2 / (2 * variance)) * logs).sum(axis=-1)

    shared = posterior_mean(losses.sum(axis=0), 0, _SHARED_VARIANCE)
    log_ratios = posterior_mean(losses, shared, _OWN_VARIANCE)
    fresh = jnp.minimum((histograms.sum(axis=1) + _TINY) / (lasting.sum(axis=1) + _TINY), 1)
    stale = (
        _class_quantiles(lasting, FALSE_ALARMS)
        + jnp.minimum(_BOUNDARY_ERROR / errors, _HEAVY_TAIL) / 2
    )
    limits = fresh * _class_quantiles(histograms, _CLASS_ALARMS) + (1 - fresh) * stale
    common = jnp.zeros(len(_EDGES), jnp.float32).at[_find_bins(units[:, None] * _EDGES)]
    total = jnp.maximum(histograms.sum(), lasting.sum())
    least = jnp.where(_rank(total) <= total, 0, _BLIND_LIMIT)
    least = jnp.maximum(least, _quantile(common.add(histograms)) / units)
    return calibration._replace(log_ratios=log_ratios, limits=jnp.maximum(limits, least))


def _class_quantiles(histograms: Any, alarms: float) -> Float[Array, " classes"]:
    share = jnp.minimum(_BORROWED / (histograms.sum() + _TINY), 1)
    return _quantile(histograms + share * histograms.sum(axis=0), alarms)


def _find_bins(nonconformity: Array) -> Array:
    return jnp.minimum(jnp.searchsorted(_EDGES, nonconformity), len(_EDGES) - 1)


def _rank(count: Any, alarms: float = FALSE_ALARMS) -> Array:
    """Returns the conformal rank, and one standard error, so that it holds for most samples."""
    rank = (1 - alarms) * (count + 1)
    return rank + jnp.sqrt(alarms * rank)


def _quantile(histograms: Any, alarms: float = FALSE_ALARMS) -> Array:
    at_most = jnp.cumsum(histograms, axis=-1)
    counts = at_most[..., -1:]
    highest = counts - jnp.minimum(_SPARED, _SPARED_SHARE * counts)
    reached = at_most >= jnp.minimum(_rank(counts, alarms), highest)
    return jnp.asarray(_EDGES)[reached.argmax(axis=-1)]
