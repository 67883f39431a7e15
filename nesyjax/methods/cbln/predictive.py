"""The posterior predictive of a Bayesian classifier that is kept as a flat vector of Gaussians."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from nesyjax.core.batching import resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.readout import masked_log_softmax
from nesyjax.core.records import EXCLUDED, Key
from nesyjax.errors import InputError
from nesyjax.methods.cbln.config import BayesianSettings
from nesyjax.methods.cbln.gaussians import Gaussians, sample
from nesyjax.methods.cbln.uncertainty import Draws, Uncertainty, predictive_variance
from nesyjax.nets.classifier import count_parameters
from nesyjax.nets.mlp import MLP
from nesyjax.nets.network import ModelState, Network

_DRAWS_AT_ONCE = 50  # bounds the memory of wide or convolutional layers
_SMALLEST = 1e-30  # added to a mean probability, which may underflow, before its logarithm


class Posterior(NamedTuple):
    """A trained network. Its Gaussians are the body's, and then each output's."""

    weights: Gaussians
    model_state: ModelState


class Predictive(NamedTuple):
    """For each example, the log of the mean prediction over draws, and how unsure it is."""

    log_probs: Float[Array, "examples outputs"]
    uncertainty: Float[Array, " examples"]


# (key, posterior, allowed outputs, shape of an example) -> (x -> Predictive)
MakePredictive = Callable[[Key, Posterior, Any, tuple[int, ...]], Callable[[Any], Predictive]]


def count_weights(network: Network, shape: tuple[int, ...], outputs: int) -> int:
    """How many weights and biases a classifier has."""
    return count_parameters(network.shapes(shape, outputs).params)


def posterior_predictive(
    settings: BayesianSettings, uncertainty: Uncertainty = predictive_variance
) -> MakePredictive:
    """Compiles prediction under many draws of the weights. All examples share the draws."""
    network = settings.classifier
    plain_mlp = type(network.body) is MLP

    @functools.partial(quick_jit, static_argnums=(2, 3))
    def draw(key: Key, weights: Gaussians, shape: tuple[int, ...], outputs: int) -> Any:
        shapes = network.shapes(shape, outputs).params
        unflatten = ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))[1]
        keys = jax.random.split(key, settings.draws)
        drawn = jax.vmap(lambda key: unflatten(sample(key, weights)))(keys)
        return _as_layers(drawn) if plain_mlp else drawn

    @jax.jit
    def summarise(draws: Any, model_state: ModelState, allowed: Array, x: Array) -> Predictive:
        def predict(params: Any) -> Array:
            logits = network.apply(params, model_state, x).logits
            return jnp.exp(masked_log_softmax(logits, allowed))

        if plain_mlp:
            probabilities = _mlp_probabilities(draws, allowed, x)
        else:
            at_once = min(_DRAWS_AT_ONCE, settings.draws)
            probabilities = jax.lax.map(predict, draws, batch_size=at_once)
        unsure = uncertainty(probabilities)
        if jnp.shape(unsure)[:1] != (len(x),) or jnp.ndim(unsure) > 2:
            raise InputError("uncertainty must map [draws, examples, classes] to [examples]")
        return Predictive(jnp.log(probabilities.mean(axis=0) + _SMALLEST), unsure)

    def predictive(
        key: Key, posterior: Posterior, allowed: np.ndarray, shape: tuple[int, ...]
    ) -> Callable[[Any], Predictive]:
        count = count_weights(network, shape, len(allowed))
        padded = jax.tree.map(lambda values: resize(values, count), posterior.weights)
        draws = draw(key, padded, shape, len(allowed))
        return functools.partial(summarise, draws, posterior.model_state, allowed)

    return predictive


def _as_layers(drawn: Any) -> list[tuple[Array, Array]]:
    """Each layer's `[draws, units, inputs]` weights and `[draws, units, 1]` biases."""
    body, head = drawn.get("body", {}), drawn["head"]
    hidden = [body[f"Dense_{index}"] for index in range(len(body))]
    layers = [(each["kernel"].swapaxes(1, 2), each["bias"][..., None]) for each in hidden]
    return [*layers, (head[..., :-1], head[..., -1:])]


def _mlp_probabilities(layers: list[tuple[Array, Array]], allowed: Array, x: Array) -> Draws:
    """With the examples on the last axis, which is twice as fast for layers of a few units."""
    (weights, biases), *rest = layers
    units = jnp.einsum("dui,ni->dun", weights, x.reshape(len(x), -1).astype(jnp.float32)) + biases
    for weights, biases in rest:
        units = weights @ jax.nn.relu(units) + biases
    return jax.nn.softmax(jnp.where(allowed[:, None], units, EXCLUDED), axis=1).swapaxes(1, 2)
