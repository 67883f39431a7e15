"""The compiled functions of `analytic`: features, statistics, posterior, calibration and scores.

Its `Memory` holds `Sums`, a `Posterior` and a `Calibration`. The equations of the posterior are in
`nesyjax.statistics.ridge`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.batching import CHUNK, map_chunks, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.records import Key, Outputs
from nesyjax.core.tracing import is_traced
from nesyjax.features.feature_map import FeatureMap
from nesyjax.methods.closed_form.skeleton import Memory, softmax_outputs
from nesyjax.statistics import held_out, ridge
from nesyjax.statistics.held_out import Calibration
from nesyjax.statistics.ridge import Posterior, Prediction
from nesyjax.statistics.sums import Sums, add_examples, discount_sums, place_origin

CLASS_FIELDS = {"counts", "class_sums", "weights", "shares", "gains"}
LEAST_ERROR = 1e-6  # a lone class fits without error
_LAST_WEIGHT = 1e-6  # of an example; a class that has faded below it is gone


@functools.partial(quick_jit, work="once", static_argnames="feature_map")
def init_features(feature_map: FeatureMap, key: Key) -> Any:
    return feature_map.init(key)


@functools.partial(quick_jit, static_argnames="feature_map")
def adapt_features(feature_map: FeatureMap, params: Any, x: Array, real: Array) -> Any:
    return feature_map.adapt(params, x.astype(jnp.float32), real)


@functools.partial(quick_jit, static_argnames="feature_map")
def compute_features(feature_map: FeatureMap, params: Any, x: Array) -> Float[Array, "n features"]:
    return feature_map.apply(params, x.astype(jnp.float32))


def batch_features(feature_map: FeatureMap, params: Any, x: Any, y: Any) -> Any:
    """Returns the features of a padded batch.

    On the host it skips the padding at the end, and runs the program that predicting compiles.
    """
    if is_traced(params, x, y) or len(y) <= CHUNK:
        return compute_features(feature_map, params, x)
    count = np.flatnonzero(np.asarray(y) >= 0).max(initial=0) + 1
    found = map_chunks(functools.partial(compute_features, feature_map, params), x[:count])
    return resize(found, len(y))


@quick_jit
def update_statistics(
    sums: Sums, calibration: Calibration, features: Array, y: Array, half_life: Array | None
) -> tuple[Sums, Calibration]:
    """Fades the sums by the length of a batch, and adds the batch."""
    before = sums.counts.sum()
    factor: Any = 1 if half_life is None else 0.5 ** ((y >= 0).sum(dtype=jnp.float32) / half_life)
    if half_life is not None:
        sums = discount_sums(sums, factor)
        sums = sums._replace(counts=jnp.where(sums.counts < _LAST_WEIGHT, 0, sums.counts))
    weights = _weigh_examples(y, half_life)
    sums = add_examples(place_origin(sums, features, weights != 0), features, y, weights)
    old_share = factor * before / jnp.maximum(sums.counts.sum(), 1)
    return sums, held_out.discount_calibration(calibration, old_share)


@quick_jit
def remove_examples(sums: Sums, features: Array, y: Array) -> Sums:
    return add_examples(sums, features, y, -_weigh_examples(y, None))


def solve_posterior(feature_map: FeatureMap, sums: Sums) -> tuple[Posterior, ridge.Factor]:
    """Solves for the posterior under the prior that the feature map asks for."""
    groups, signal = feature_map.groups, feature_map.signal
    families = groups if feature_map.families is None else feature_map.families
    families = np.unique(families, return_inverse=True)[1]
    prior = ridge.Prior(groups, families, signal, feature_map.distance_is_novel)
    return ridge.solve_posterior(sums, prior, signal is not None and not groups.any())


@functools.partial(quick_jit, work="once")
def calibrate(
    memory: Memory, factor: ridge.Factor, features: Array, y: Array, half_life: Array | None
) -> Calibration:
    """Adds learnt examples to the calibration statistics, each as if it had been left out."""
    sums, posterior, _, calibration = memory
    weights = _weigh_examples(y, half_life)
    prediction = ridge.leave_one_out(posterior, factor, sums, features, y, weights)
    # Without its only example, a class would not exist.
    weights = jnp.where(sums.counts[y] > 1.5 * weights, weights, 0)
    scores = prediction.regressions * posterior.gains
    nonconformity = _score_nonconformity(posterior, prediction)
    return held_out.add_held_out(calibration, scores, sums.counts > 0, nonconformity, y, weights)


@quick_jit
def score(
    posterior: Posterior, calibration: Calibration, candidates: Array, features: Array
) -> Outputs:
    """Returns the softmax of the regressions, and as novelty log(nonconformity / its limit)."""
    prediction = ridge.predict(posterior, features)
    logits = held_out.inverse_temperature(calibration) * prediction.regressions * posterior.gains
    ratios = _score_nonconformity(posterior, prediction) / held_out.novelty_limit(calibration)
    novelty = jnp.log(ratios + jnp.finfo(ratios.dtype).tiny)
    return softmax_outputs(logits, posterior.shares, candidates)._replace(novelty=novelty)


def _score_nonconformity(posterior: Posterior, prediction: Prediction) -> Float[Array, " n"]:
    """Returns the mean of the squared error to the nearest label and the predictive variance.

    Each is divided by its expected value, so that scores from different times compare. The result
    is at least (d − 1)² for a normalised distance d above 1, whose tail is far lighter.
    """
    regressions, variances, distances = prediction
    nearest = jax.nn.one_hot(regressions.argmax(axis=1), regressions.shape[1], dtype=jnp.float32)
    errors = ((regressions - nearest) ** 2).sum(axis=1)
    errors /= jnp.maximum(posterior.residual_error, LEAST_ERROR)
    variances /= jnp.maximum(posterior.variance, LEAST_ERROR)
    return jnp.maximum((errors + variances) / 2, jnp.maximum(distances - 1, 0) ** 2)


def _weigh_examples(y: Array, half_life: Array | None) -> Float[Array, " n"]:
    """Returns 2^(−age / half_life), where the age is the number of later examples in the batch."""
    real = (y >= 0).astype(jnp.float32)
    if half_life is None:
        return real
    return real * 0.5 ** ((real.sum() - real.cumsum()) / half_life)
