"""Confidence and novelty from examples that were left out, by statistics of a fixed size.

Confidence is temperature scaling (Guo et al., "On Calibration of Modern Neural Networks"). Each
class's novelty limit is a conformal quantile (Vovk et al., "Algorithmic Learning in a Random
World"). Tasks are not exchangeable, but the examples of one class are.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.readout import masked_log_softmax

FALSE_ALARMS = 0.03  # the share of familiar examples that count as novel
_INVERSE_TEMPERATURES = 2 ** np.arange(-1, 6, 0.125, dtype=np.float32)
_PRIOR_VARIANCE = 0.25  # of its logarithm; the prior decides while there are few mistakes to go by
_LABEL_NOISE = 1e-4  # added to a probability, so that one wrong label cannot decide
_EDGES = 2 ** np.arange(-4, 12, 1 / 32, dtype=np.float32)  # of nonconformity, about 1
_STALENESS = 2  # so the newer half of the data has 7/8 of the weight
_SPARED = 1.5  # examples above the limit, so that one outlier cannot set it
_BLIND_LIMIT = 4.0  # of nonconformity, while there are too few examples for the quantile


class Calibration(NamedTuple):
    """The calibration statistics, which are sums over weighted held-out examples.

    Attributes:
        losses: the summed negative log-likelihood at each inverse temperature.
        histograms: of those that were given each class, how many had a nonconformity score up to
            each edge, and above the one before.
        limits: the score beyond which an example that is given the class is novel; 0 if unknown.
    """

    losses: Float[Array | np.ndarray, " inverse_temperatures"]
    histograms: Float[Array | np.ndarray, "classes edges"]
    limits: Float[Array | np.ndarray, " classes"]


def init_calibration(classes: int = 0) -> Calibration:
    histograms = np.zeros((classes, len(_EDGES)), np.float32)
    return Calibration(np.zeros_like(_INVERSE_TEMPERATURES), histograms, histograms.sum(axis=1))


def add_held_out(
    calibration: Calibration,
    scores: Float[Array, "n classes"],
    allowed: Bool[Array, " classes"],
    nonconformity: Float[Array, " n"],
    y: Int[Array, " n"],
    weights: Float[Array, " n"],
) -> Calibration:
    """Adds distinct held-out examples, by their class scores and their nonconformity scores.

    A weight says how much an example counts toward the temperature, and 0 marks padding.
    """

    def loss(inverse_temperature: Array) -> Array:
        log_probs = masked_log_softmax(inverse_temperature * scores, allowed)
        own = jnp.logaddexp(log_probs[jnp.arange(len(y)), y], math.log(_LABEL_NOISE))
        return -jnp.where(weights > 0, weights * own, 0).sum()

    bins = jnp.minimum(jnp.searchsorted(_EDGES, nonconformity), len(_EDGES) - 1)
    given = jnp.where(allowed, scores, -jnp.inf).argmax(axis=1)
    histograms = jnp.asarray(calibration.histograms).at[given, bins].add(weights > 0)
    losses = calibration.losses + jax.lax.map(loss, _INVERSE_TEMPERATURES)
    return Calibration(losses, histograms, find_limits(histograms))


def discount_calibration(calibration: Calibration, old: Any, new: Any) -> Calibration:
    """Discounts the examples, once each class's weight `old` has become a part of the weight `new`.

    A class's histogram fades only as that class grows. Fixed weights keep a quantile conformal:
    Barber et al., "Conformal Prediction Beyond Exchangeability".
    """
    overall, by_class = (
        (part / (whole + np.float32(1e-20))) ** _STALENESS
        for part, whole in ((old.sum(), new.sum()), (old, new))
    )
    histograms = calibration.histograms * by_class[:, None]
    return calibration._replace(losses=calibration.losses * overall, histograms=histograms)


def inverse_temperature(calibration: Calibration, expected: Any) -> Float[Array, ""]:
    """Returns its posterior mean, under a log-normal prior about the `expected` one."""
    prior = jnp.log(_INVERSE_TEMPERATURES / expected) ** 2 / (2 * _PRIOR_VARIANCE)
    return (jax.nn.softmax(-calibration.losses - prior) * _INVERSE_TEMPERATURES).sum()


def novelty_limits(calibration: Calibration) -> Float[Array, " classes"]:
    return jnp.where(calibration.limits > 0, calibration.limits, _BLIND_LIMIT)


@jax.jit
def find_limits(histograms: Float[Array, "classes edges"]) -> Float[Array, " classes"]:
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
