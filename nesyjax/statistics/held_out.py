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

FALSE_ALARMS = 0.03  # the share of familiar examples that count as novel
_RATIOS = 2 ** np.arange(-4, 3, 0.125, dtype=np.float32)  # of inverse temperatures to the expected
# Log-normal priors decide while there are few mistakes to go by: for all classes, and for each.
_SHARED_VARIANCE, _OWN_VARIANCE = 0.25, 0.1
_LABEL_NOISE = 1e-4  # added to a probability, so that one wrong label cannot decide
_EDGES = 2 ** np.arange(-4, 12, 1 / 32, dtype=np.float32)  # of nonconformity, about 1
_STALENESS = 2  # so the newer half of the data has 7/8 of the weight
_SPARED = 1.5  # examples above the limit, so that one outlier cannot set it
_BLIND_LIMIT = 4.0  # of nonconformity, while there are too few examples for the quantile
# An easy class's errors can be too small to show their tail until later classes come. So its limit
# allows the 99% point of χ² with one degree of freedom, or the error between two classes if less.
_HEAVY_TAIL, _BOUNDARY_ERROR = 6.6, 0.5


class Calibration(NamedTuple):
    """Sums over the weighted held-out examples that were given each class, and what they choose.

    Attributes:
        losses: their negative log-likelihood, at each multiple of their logits.
        histograms: how many had a nonconformity score up to each edge, and above the one before.
        log_ratios: the logarithm of the multiple for an example that is given the class.
        limits: the score beyond which such an example is novel; 0 if unknown.
    """

    losses: Float[Array | np.ndarray, "classes ratios"]
    histograms: Float[Array | np.ndarray, "classes edges"]
    log_ratios: Float[Array | np.ndarray, " classes"]
    limits: Float[Array | np.ndarray, " classes"]


def init_calibration(classes: int = 0) -> Calibration:
    shapes = (classes, len(_RATIOS)), (classes, len(_EDGES)), classes, classes
    return Calibration(*(np.zeros(shape, np.float32) for shape in shapes))


def add_held_out(
    calibration: Calibration,
    logits: Float[Array, "n classes"],
    allowed: Bool[Array, " classes"],
    nonconformity: Float[Array, " n"],
    y: Int[Array, " n"],
    weights: Float[Array, " n"],
) -> Calibration:
    """Adds distinct held-out examples, by their uncalibrated logits and their nonconformity scores.

    A weight says how much an example counts toward the temperature, and 0 marks padding.
    """
    given = jnp.where(allowed, logits, -jnp.inf).argmax(axis=1)

    def loss(ratio: Array) -> Array:
        log_probs = masked_log_softmax(ratio * logits, allowed)
        own = jnp.logaddexp(log_probs[jnp.arange(len(y)), y], math.log(_LABEL_NOISE))
        return jax.ops.segment_sum(jnp.where(weights > 0, -weights * own, 0), given, len(allowed))

    bins = jnp.minimum(jnp.searchsorted(_EDGES, nonconformity), len(_EDGES) - 1)
    histograms = jnp.asarray(calibration.histograms).at[given, bins].add(weights > 0)
    losses = calibration.losses + jax.lax.map(loss, _RATIOS).T
    return calibration._replace(losses=losses, histograms=histograms)


def discount_calibration(calibration: Calibration, old: Any, new: Any) -> Calibration:
    """Discounts the examples, once each class's weight `old` has become a part of the weight `new`.

    A class's statistics fade only as that class grows. Fixed weights keep a quantile conformal:
    Barber et al., "Conformal Prediction Beyond Exchangeability".
    """
    factors = (old / (new + np.float32(1e-20)))[:, None] ** _STALENESS
    losses, histograms, *chosen = calibration
    return Calibration(losses * factors, histograms * factors, *chosen)


def novelty_limits(calibration: Calibration) -> Float[Array, " classes"]:
    return jnp.where(calibration.limits > 0, calibration.limits, _BLIND_LIMIT)


@jax.jit
def fit_calibration(calibration: Calibration, errors: Any) -> Calibration:
    """Chooses each class's temperature, near that of all classes together, and its limit.

    `errors` are the squared errors that the classes expect.
    """
    (losses, histograms, *_), logs = calibration, np.log(_RATIOS)

    def posterior_mean(losses: Any, centre: Any, variance: float) -> Array:
        return (jax.nn.softmax(-losses - (logs - centre) ** 2 / (2 * variance)) * logs).sum(axis=-1)

    shared = posterior_mean(losses.sum(axis=0), 0, _SHARED_VARIANCE)
    log_ratios = posterior_mean(losses, shared, _OWN_VARIANCE)
    least = (1 + jnp.minimum(_BOUNDARY_ERROR / errors, _HEAVY_TAIL)) / 2
    return Calibration(losses, histograms, log_ratios, jnp.maximum(_find_limits(histograms), least))


def _find_limits(histograms: Any) -> Float[Array, " classes"]:
    """Returns the score of rank (1 − FALSE_ALARMS) · (n + 1) among each class's n examples.

    One standard error more makes that rate hold for most samples, and not only on average. No
    class's limit is below that of all classes together, on which a small class must rely.
    """
    at_most = jnp.cumsum(jnp.vstack([histograms, histograms.sum(axis=0)]), axis=1)
    counts = at_most[:, -1]
    ranks = (1 - FALSE_ALARMS) * (counts + 1)
    ranks += jnp.sqrt(FALSE_ALARMS * ranks)
    reached = at_most >= jnp.minimum(ranks, counts - _SPARED)[:, None]
    limits = jnp.asarray(_EDGES)[reached.argmax(axis=1)]
    least = jnp.where(ranks[-1] <= counts[-1], 0, _BLIND_LIMIT)
    return jnp.maximum(limits[:-1], jnp.maximum(limits[-1], least))
