"""A Bayesian classifier as a flat vector of Gaussians: train it, and draw its predictions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from nesyjax.base import Key
from nesyjax.batching import map_chunks, resize
from nesyjax.bayes.gaussians import Gaussians, sample
from nesyjax.bayes.uncertainty import Uncertainty, predictive_variance
from nesyjax.bayes.variational import Variational, elbo_step
from nesyjax.errors import (
    InputError,
    require_count,
    require_finite,
    require_non_negative,
    require_positive,
)
from nesyjax.nets.classifier import Classifier, initial_params, logits_of, masked_log_softmax
from nesyjax.nets.mlp import Architecture
from nesyjax.training import Feed, Schedule, Trainee, make_loop

_DRAWS_AT_ONCE = 50  # bounds the memory of wide or convolutional layers


@dataclasses.dataclass(frozen=True, kw_only=True)
class BayesianSettings(Schedule, Architecture):
    """Settings of a mean-field network, beside those of `Schedule` and `Architecture`.

    Attributes:
        prior_deviation: of the zero-mean Gaussian prior.
        kl_weight: λ in the loss, mean negative log-likelihood + (λ/2) · KL / examples.
        initial_rho: deviations start at softplus of this.
        draws: weight samples for each prediction.
    """

    prior_deviation: float = 0.2
    kl_weight: float = 1.0
    initial_rho: float = -5.0
    draws: int = 200

    def __post_init__(self) -> None:
        Schedule.__post_init__(self)
        Architecture.__post_init__(self)
        require_positive("prior_deviation", self.prior_deviation)
        require_non_negative("kl_weight", self.kl_weight)
        require_finite("initial_rho", self.initial_rho)
        require_count("draws", self.draws, minimum=2)


class Beliefs(NamedTuple):
    """For each example, the mean prediction over draws and how unsure it is."""

    probabilities: Float[np.ndarray, "examples outputs"]
    uncertainty: Float[np.ndarray, " examples"]


class BayesianNetwork(NamedTuple):
    """Compiled functions of one architecture.

    Attributes:
        fresh: `(key, example shape, outputs) -> params` of a `Variational` classifier.
        train: `(key, params, prior, examples, allowed, feed) -> (params, loss)`. The feed gives
            (x, output, row of `allowed`), and the KL is shared out over `examples`.
        believe: `(key, posterior, allowed outputs, x) -> Beliefs`. All examples share the draws.
    """

    fresh: Callable[[Key, tuple[int, ...], int], Any]
    train: Callable[[Key, Any, Gaussians, int, np.ndarray, Feed], tuple[Any, float]]
    believe: Callable[[Key, Gaussians, np.ndarray, np.ndarray], Beliefs]


def count_weights(body: nn.Module, shape: tuple[int, ...], outputs: int) -> int:
    """How many weights and biases a classifier has."""
    return sum(leaf.size for leaf in jax.tree.leaves(_shapes(body, shape, outputs)))


def bayesian_network(
    settings: BayesianSettings, uncertainty: Uncertainty = predictive_variance
) -> BayesianNetwork:
    body, optimiser = settings.body, optax.adam(settings.learning_rate)

    def model(outputs: int) -> Variational:
        return Variational(Classifier(body, outputs), settings.initial_rho)

    @functools.partial(jax.jit, static_argnums=(1, 2))
    def fresh(key: Key, shape: tuple[int, ...], outputs: int) -> Any:
        return initial_params(key, model(outputs), shape)

    def step(key: Key, trainee: Trainee, fixed: Any, batch: Any) -> tuple[Trainee, Array]:
        (prior, kl_scale, allowed), (x, y, row) = fixed, batch
        terms = {"prior": prior, "kl_scale": kl_scale, "allowed": allowed[row], "train": True}
        network = model(allowed.shape[1])
        return elbo_step(key, trainee, x, y, optimiser=optimiser, model=network, **terms)

    loop, start_optimiser = make_loop(step), jax.jit(optimiser.init)

    def train(
        key: Key, params: Any, prior: Gaussians, examples: int, allowed: np.ndarray, feed: Feed
    ) -> tuple[Any, float]:
        fixed = (prior, np.float32(settings.kl_weight / 2 / examples), allowed)
        trainee, loss = loop(key, Trainee(params, start_optimiser(params)), fixed, [feed])
        return trainee.params, loss

    @functools.partial(jax.jit, static_argnums=(2, 3))
    def draw(key: Key, posterior: Gaussians, shape: tuple[int, ...], outputs: int) -> Any:
        unflatten = ravel_pytree(jax.tree.map(jnp.zeros_like, _shapes(body, shape, outputs)))[1]
        keys = jax.random.split(key, settings.draws)
        return jax.vmap(lambda key: unflatten(sample(key, posterior)))(keys)

    @jax.jit
    def summarise(draws: Any, allowed: Bool[Array, " outputs"], x: Array) -> tuple[Array, Array]:
        def predict(params: Any) -> Array:
            return jnp.exp(masked_log_softmax(logits_of(body, params, x), allowed))

        probabilities = jax.lax.map(predict, draws, batch_size=min(_DRAWS_AT_ONCE, settings.draws))
        unsure = uncertainty(probabilities)
        if jnp.shape(unsure) != (len(x),):
            raise InputError("uncertainty must map [draws, examples, classes] to [examples]")
        return probabilities.mean(axis=0), unsure

    @functools.cache
    def weights_for(shape: tuple[int, ...], outputs: int) -> int:
        return count_weights(body, shape, outputs)

    def believe(key: Key, posterior: Gaussians, allowed: np.ndarray, x: np.ndarray) -> Beliefs:
        weights = weights_for(x.shape[1:], len(allowed))
        padded = jax.tree.map(lambda values: resize(values, weights), posterior)
        draws = draw(key, padded, x.shape[1:], len(allowed))
        return Beliefs(*map_chunks(functools.partial(summarise, draws, allowed), x))

    return BayesianNetwork(fresh, train, believe)


def _shapes(body: nn.Module, shape: tuple[int, ...], outputs: int) -> Any:
    network = Classifier(body, outputs)
    return jax.eval_shape(lambda: initial_params(jax.random.key(0), network, shape))
