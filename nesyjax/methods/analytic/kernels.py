"""The memory of `analytic`, and the jitted functions of it. A class's row is its label's index."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.batching import CHUNK, map_chunks, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.evidence import UNSEEN
from nesyjax.core.readout import Readout, read_scores
from nesyjax.core.records import Key, Outputs
from nesyjax.core.tracing import is_traced
from nesyjax.features.feature_map import FeatureMap
from nesyjax.statistics import held_out, ridge
from nesyjax.statistics.held_out import Tallies
from nesyjax.statistics.ridge import Posterior, Prediction
from nesyjax.statistics.sums import Sums, add_examples, faded

UNLABELLED = -2  # the label of a row that sets the feature map and is not learnt; -1 is padding
LEAST_MISFIT = 1e-6  # a lone class fits without error
_LAST_WEIGHT = 1e-6  # of an example; a class that has faded below it is gone

_of_feature_map = functools.partial(quick_jit, static_argnames="feature_map")


class AnalyticMemory(NamedTuple):
    """`posterior` follows from `sums`, and is out of date while a task is in progress."""

    parameters: Any  # of the feature map
    sums: Sums
    posterior: Posterior
    tallies: Tallies


@functools.partial(quick_jit, work="once", static_argnames="feature_map")
def drawn(feature_map: FeatureMap, key: Key) -> Any:
    return feature_map.init(key)


@_of_feature_map
def adapted(feature_map: FeatureMap, parameters: Any, x: Array, y: Array) -> Any:
    return feature_map.adapt(parameters, x.astype(jnp.float32), (y >= 0) | (y == UNLABELLED))


@_of_feature_map
def features(feature_map: FeatureMap, parameters: Any, x: Array) -> Float[Array, "n features"]:
    return feature_map.apply(parameters, x.astype(jnp.float32))


def real_features(feature_map: FeatureMap, parameters: Any, x: Any, y: Any) -> Any:
    """On the host it skips the padding at a batch's end, in the chunks that predicting compiles."""
    if is_traced(parameters, x, y) or len(y) <= CHUNK:
        return features(feature_map, parameters, x)
    count = np.flatnonzero(np.asarray(y) >= 0).max(initial=0) + 1
    found = map_chunks(functools.partial(features, feature_map, parameters), x[:count])
    return resize(found, len(y))


@quick_jit
def absorbed(
    sums: Sums, tallies: Tallies, features: Array, y: Array, half_life: Array | None
) -> tuple[Sums, Tallies]:
    before = sums.counts.sum()
    factor: Any = 1 if half_life is None else 0.5 ** ((y >= 0).sum() / half_life)
    if half_life is not None:
        sums = faded(sums, factor)
        sums = sums._replace(counts=jnp.where(sums.counts < _LAST_WEIGHT, 0, sums.counts))
    sums = add_examples(sums, features, y, _weights(y, half_life))
    return sums, held_out.outgrown(tallies, factor * before / jnp.maximum(sums.counts.sum(), 1))


@quick_jit
def taken_out(sums: Sums, features: Array, y: Array) -> Sums:
    return add_examples(sums, features, y, -_weights(y, None))


def solved(feature_map: FeatureMap, sums: Sums) -> tuple[Posterior, ridge.Factor]:
    families = feature_map.groups if feature_map.families is None else feature_map.families
    families = np.unique(families, return_inverse=True)[1]
    prior = ridge.Prior(feature_map.groups, families, feature_map.signal, feature_map.watched)
    settled = feature_map.signal is not None and not feature_map.groups.any()
    return ridge.solve(sums, prior, settled)


@functools.partial(quick_jit, work="once")
def tallied(
    memory: AnalyticMemory, factor: ridge.Factor, features: Array, y: Array, half_life: Array | None
) -> Tallies:
    """With the examples that were learnt last, each as if it had been left out."""
    _, sums, posterior, tallies = memory
    weights = _weights(y, half_life)
    prediction = ridge.leave_one_out(posterior, factor, sums, features, y, weights)
    # Without its only example, a class would not exist.
    weights = jnp.where(sums.counts[y] > 1.5 * weights, weights, 0)
    scores = prediction.regressions * posterior.gains
    strangeness = _strangeness(posterior, prediction)
    return held_out.tally(tallies, scores, jnp.greater(sums.counts, 0), strangeness, y, weights)


@quick_jit
def outputs(posterior: Posterior, tallies: Tallies, readout: Readout, features: Array) -> Outputs:
    prediction = ridge.predict(posterior, features)
    logits = held_out.inverse_temperature(tallies) * prediction.regressions * posterior.gains
    found = read_scores(readout, jnp.where(posterior.shares > 0, logits, UNSEEN))
    ratios = _strangeness(posterior, prediction) / held_out.novelty_limit(tallies)
    return found._replace(novelty=jnp.log(ratios + jnp.finfo(ratios.dtype).tiny))


def _strangeness(posterior: Posterior, prediction: Prediction) -> Float[Array, " n"]:
    """The mean of the squared distance to the nearest one-hot label and the predictive variance.

    Each is over its expected value, so examples that were scored at different times compare. It is
    at least the square of any excess remoteness, whose tail is far lighter.
    """
    regressions, variances, remoteness = prediction
    nearest = jax.nn.one_hot(regressions.argmax(axis=1), regressions.shape[1])
    misfits = ((regressions - nearest) ** 2).sum(axis=1)
    misfits /= jnp.maximum(posterior.misfit, LEAST_MISFIT)
    doubts = variances / jnp.maximum(posterior.variance, LEAST_MISFIT)
    return jnp.maximum((misfits + doubts) / 2, jnp.maximum(remoteness - 1, 0) ** 2)


def _weights(y: Array, half_life: Array | None) -> Float[Array, " n"]:
    """An example's age is the number of examples after it."""
    real = (y >= 0).astype(jnp.float32)
    if half_life is None:
        return real
    return real * 0.5 ** ((real.sum() - real.cumsum()) / half_life)
