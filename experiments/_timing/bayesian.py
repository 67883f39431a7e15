"""CBLN's merge against scikit-learn, and its task selection against a compiled loop."""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from experiments._timing.measure import Row, comparison_row, skipped_row, time_call
from experiments._timing.training import Training
from nesyjax.core.batching import map_chunks
from nesyjax.evaluation.compare import learn_stream
from nesyjax.evaluation.trial import scoring_key
from nesyjax.methods.cbln.elbo import Gaussians, sample
from nesyjax.methods.cbln.em import VARIANCE_FLOOR, Components, fit_mixture
from nesyjax.methods.cbln.learner import cbln
from nesyjax.methods.cbln.predictive import predictive_variance
from nesyjax.nets.network import Variables

_SAME_FIT = 0.01  # in shares, and in deviations of a component


def compare_merge(run: Training, peer_weights: int) -> Row:
    """Times EM on every weight of unmerged posteriors. Neither side stops early."""
    learner, rng = cbln(steps=run.steps, merge="none"), np.random.default_rng(run.seed)
    mixture = learn_stream(learner, run.stream(), run.seed).memory.merged
    mean, deviation = mixture.mean.T, mixture.deviation.T
    (weights, tasks), config = mean.shape, learner.config
    noise = rng.standard_normal((weights, tasks, config.samples), np.float32)
    x = (mean[..., None] + deviation[..., None] * noise).reshape(weights, -1)
    start = Components(np.full_like(mean, 1 / tasks), mean, deviation**2)

    fit = functools.partial(fit_mixture, iterations=config.iterations, tolerance=0.0)
    kernel = jax.jit(jax.vmap(lambda block: fit(*block)))
    first_call, _ = time_call(lambda: map_chunks(kernel, (x, start)))
    seconds, ours = time_call(lambda: map_chunks(kernel, (x, start)), repeats=3)
    details = {
        "work": f"{weights:,} weights, {tasks} tasks, {x.shape[1]} samples, "
        f"{config.iterations} iterations",
        "weights": weights,
        "first_call_seconds": first_call,
    }
    try:
        from sklearn.mixture import GaussianMixture
    except (ImportError, ValueError) as error:  # the latter from a build for another NumPy
        reason = f"cannot import scikit-learn: {error}".splitlines()[0]
        return skipped_row("merge", "scikit-learn", seconds, reason) | details

    def peer_fit(weight: int) -> np.ndarray:
        fitted = GaussianMixture(
            tasks,
            covariance_type="diag",
            tol=0,
            reg_covar=VARIANCE_FLOOR,
            max_iter=config.iterations,
            init_params="random_from_data",  # unused, but the default may run k-means
            weights_init=np.full(tasks, 1 / tasks),
            means_init=mean[weight, :, None].astype(float),
            precisions_init=1 / start.variance[weight, :, None].astype(float),
        ).fit(x[weight, :, None].astype(float))
        return np.stack([fitted.weights_, fitted.means_[:, 0], fitted.covariances_[:, 0]])

    chosen = rng.permutation(weights)[:peer_weights]
    with warnings.catch_warnings(action="ignore"):  # it warns whenever it reaches max_iter
        peer_fit(0)
        peer_seconds, theirs = time_call(
            lambda: np.stack([peer_fit(each) for each in chosen], axis=1)
        )
    same = same_fits(Components(*(each[chosen] for each in ours)), Components(*theirs))
    scaled = peer_seconds * weights / len(chosen)
    # A component that closes in on one point magnifies the rounding of float32.
    row = comparison_row("merge", "scikit-learn", seconds, scaled, same.mean() >= 0.99)
    return (row | details) | {
        "check": f"{same.sum():,} of {len(same):,} fits within {_SAME_FIT:.0%}",
        "note": f"scikit-learn's time is scaled from {len(chosen):,} weights. Ours is after "
        f"compilation; the first call took {first_call:.2f} s.",
        "peer_sample": len(chosen),
    }


def same_fits(a: Components, b: Components) -> np.ndarray:
    """Returns, for each weight, whether all shares, means and deviations nearly agree."""
    scale = np.sqrt(b.variance)
    gaps = [a.share - b.share, (a.mean - b.mean) / scale, np.sqrt(a.variance) / scale - 1]
    return np.abs(np.array(gaps)).max(axis=(0, 2)) <= _SAME_FIT


def compare_selection(run: Training, draws: int, examples: int) -> Row:
    """Times each task's predictive variance on a pool, from the same draws on both sides."""
    learner, stream, key = cbln(steps=run.steps, draws=draws), run.stream(), scoring_key(run.seed)
    state, x = learn_stream(learner, stream, run.seed), stream[0].test.x[:examples]
    network, mixture = learner.config.classifier, state.memory.merged
    unflatten = ravel_pytree(network.init(key, x.shape[1:], len(state.syllabus.labels)).params)[1]

    @jax.jit
    def score_in_loop(key: Any, posteriors: Gaussians, x: Any) -> Any:
        def of_task(entry: tuple[Any, Gaussians]) -> Any:
            def of_draw(key: Any) -> Any:
                return jax.nn.softmax(
                    network.apply(Variables(unflatten(sample(key, entry[1])), {}, {}), x).logits
                )

            keys = jax.random.split(jax.random.fold_in(key, entry[0]), draws)
            return -predictive_variance(jax.lax.map(of_draw, keys))

        return jax.lax.map(of_task, (jnp.arange(len(stream)), posteriors))

    posteriors = Gaussians(mixture.mean, mixture.deviation)
    seconds, ours = time_call(lambda: learner.task_scores(key, state, x), repeats=6)
    peer_seconds, theirs = time_call(
        lambda: np.asarray(score_in_loop(key, posteriors, x)), repeats=6
    )
    gap = float(np.abs(ours - theirs).max())
    return comparison_row("selection", "jitted loop", seconds, peer_seconds, gap <= 1e-4) | {
        "work": f"{draws:,} draws, {len(x):,} examples, {len(stream)} tasks",
        "check": f"scores differ by at most {gap:.0e}",
        "note": "The peer is one compiled program that loops over tasks and draws. Both times are "
        "after compilation.",
    }
