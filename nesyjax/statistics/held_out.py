"""Confidence and novelty from examples that were left out, by statistics of a fixed size.

Confidence is temperature scaling (Guo et al., "On Calibration of Modern Neural Networks"). The
novelty limit is a conformal quantile (Vovk et al., "Algorithmic Learning in a Random World").
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.readout import masked_log_softmax

FALSE_ALARMS = 0.03  # the share of familiar examples that count as novel
_INVERSE_TEMPERATURES = 2 ** np.arange(-1, 6, 0.125, dtype=np.float32)
# A log-normal prior on it decides while there are few mistakes to go by.
_USUAL_INVERSE_TEMPERATURE = 8.0
_PRIOR_VARIANCE = 0.25
_LABEL_NOISE = 1e-4  # added to a probability, so that one wrong label cannot decide
_EDGES = 2 ** np.arange(-4, 12, 1 / 32, dtype=np.float32)  # of nonconformity, about 1
_STALENESS = 2  # so the newer half of the data has 7/8 of the weight
_SPARED = 1.5  # examples above the limit, so that one outlier cannot set it
_ALIKE = 1.25  # the ratio of two residual errors, within which one temperature suits both
_MOST_GAIN = 4.0  # beyond it, even noise might not be novel
_BLIND_LIMIT = 4.0  # of nonconformity, while there are too few examples for the quantile


class Calibration(NamedTuple):
    """The calibration statistics, which are sums over weighted held-out examples.

    Attributes:
        losses: the summed negative log-likelihood at each inverse temperature.
        histogram: how many had a nonconformity score up to each edge, and above the one before.
    """

    losses: Float[Array | np.ndarray, " inverse_temperatures"]
    histogram: Float[Array | np.ndarray, " edges"]


def init_calibration() -> Calibration:
    return Calibration(np.zeros_like(_INVERSE_TEMPERATURES), np.zeros_like(_EDGES))


def add_held_out(
    calibration: Calibration,
    scores: Float[Array, "n classes"],
    allowed: Bool[Array, " classes"],
    nonconformity: Float[Array, " n"],
    y: Int[Array, " n"],
    weights: Float[Array, " n"],
) -> Calibration:
    """Adds held-out examples, by their class scores and their nonconformity scores."""

    def loss(inverse_temperature: Array) -> Array:
        log_probs = masked_log_softmax(inverse_temperature * scores, allowed)
        own = jnp.logaddexp(log_probs[jnp.arange(len(y)), y], math.log(_LABEL_NOISE))
        return -jnp.where(weights > 0, weights * own, 0).sum()

    bins = jnp.minimum(jnp.searchsorted(_EDGES, nonconformity), len(_EDGES) - 1)
    return Calibration(
        calibration.losses + jax.lax.map(loss, _INVERSE_TEMPERATURES),
        jnp.asarray(calibration.histogram).at[bins].add(weights),
    )


def discount_calibration(calibration: Calibration, share: Array) -> Calibration:
    """Discounts the examples, once the model that scored them has only this share of the data.

    Fixed weights keep a quantile conformal: Barber et al., "Conformal Prediction Beyond
    Exchangeability".
    """
    return jax.tree.map(lambda each: each * share**_STALENESS, calibration)


def rescale_calibration(calibration: Calibration, gain: float) -> Calibration:
    """Adjusts the statistics, without examples, to a residual error that fell by `gain` times.

    Nonconformity is relative to that error, so the limit rises with the gain. The losses are
    those of a different model, unless the gain is near 1.
    """
    steps = int(np.searchsorted(_EDGES, _EDGES[0] * np.clip(gain, 1, _MOST_GAIN)))
    bins = np.minimum(np.arange(len(_EDGES)) + steps, len(_EDGES) - 1)
    histogram = np.bincount(bins, calibration.histogram, len(_EDGES)).astype(np.float32)
    alike = 1 / _ALIKE < gain < _ALIKE
    return Calibration(calibration.losses if alike else init_calibration().losses, histogram)


def inverse_temperature(calibration: Calibration) -> Float[Array, ""]:
    """Returns the posterior mean of the inverse temperature."""
    prior = np.log(_INVERSE_TEMPERATURES / _USUAL_INVERSE_TEMPERATURE) ** 2 / (2 * _PRIOR_VARIANCE)
    return (jax.nn.softmax(-calibration.losses - prior) * _INVERSE_TEMPERATURES).sum()


def novelty_limit(calibration: Calibration) -> Float[Array, ""]:
    """Returns the nonconformity score of rank (1 − FALSE_ALARMS) · (n + 1) among the n so far.

    One standard error more makes that rate hold for most samples, and not only on average.
    """
    at_most = jnp.cumsum(calibration.histogram)
    rank = (1 - FALSE_ALARMS) * (at_most[-1] + 1)
    rank += jnp.sqrt(FALSE_ALARMS * rank)
    limit = jnp.asarray(_EDGES)[jnp.argmax(at_most >= jnp.minimum(rank, at_most[-1] - _SPARED))]
    return jnp.where(rank <= at_most[-1], limit, jnp.maximum(limit, _BLIND_LIMIT))
