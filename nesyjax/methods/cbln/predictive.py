"""The posterior predictive of a mean-field network, and the measures of its uncertainty."""

import functools
from collections.abc import Callable
from types import MappingProxyType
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
from nesyjax.methods.cbln.elbo import BayesianSettings, Gaussians, sample
from nesyjax.nets.classifier import count_parameters
from nesyjax.nets.mlp import MLP
from nesyjax.nets.network import ModelState, Network, Params, Variables

Draws = Float[Array, "draws examples classes"]
Uncertainty = Callable[[Draws], Float[Array, " examples"]]

_DRAWS_AT_ONCE = 50  # bounds the memory of wide or convolutional layers
_SMALLEST = 1e-30  # added to a mean probability, which may underflow, before its logarithm


def predictive_variance(probabilities: Draws) -> Float[Array, " examples"]:
    """Returns the variance over draws of the probability of the class that their mean predicts."""
    predicted = probabilities.mean(axis=0).argmax(axis=-1)
    return jnp.take_along_axis(probabilities, predicted[None, :, None], axis=-1)[..., 0].var(axis=0)


def predictive_entropy(probabilities: Draws) -> Float[Array, " examples"]:
    """Returns H[mean prediction], in nats."""
    return _entropy(probabilities.mean(axis=0))


def mutual_information(probabilities: Draws) -> Float[Array, " examples"]:
    """Returns H[mean prediction] − mean H[prediction]. Eq. 5 of Li et al. misprints a plus."""
    return predictive_entropy(probabilities) - _entropy(probabilities).mean(axis=0)


MEASURES: MappingProxyType[str, Uncertainty] = MappingProxyType(
    {
        "variance": predictive_variance,
        "entropy": predictive_entropy,
        "mutual_information": mutual_information,
    }
)


class Posterior(NamedTuple):
    """A trained network. Its Gaussians are the body's trainable weights, and then each output's."""

    weights: Gaussians
    model_state: ModelState
    frozen: Params


class Predictive(NamedTuple):
    """For each example, the log of the mean prediction over draws, and its uncertainty."""

    log_probs: Float[Array, "examples outputs"]
    uncertainty: Float[Array, " examples"]


# (key, posterior, allowed outputs, shape of an example) -> (x -> Predictive)
MakePredictive = Callable[[Key, Posterior, Any, tuple[int, ...]], Callable[[Any], Predictive]]


def count_weights(network: Network, shape: tuple[int, ...], outputs: int) -> int:
    """Counts the trainable weights and biases of a classifier."""
    return count_parameters(network.shapes(shape, outputs).params)


def unflatten_weights(network: Network, shape: tuple[int, ...], outputs: int, flat: Any) -> Params:
    """Gives a flat vector the shape of a classifier's parameters."""
    shapes = network.shapes(shape, outputs).params
    return ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))[1](flat)


def posterior_predictive(
    settings: BayesianSettings, uncertainty: Uncertainty = predictive_variance
) -> MakePredictive:
    """Compiles p(y | x) = mean of p(y | x, w) over draws of w. All examples share the draws."""
    network = settings.classifier
    plain_mlp = type(network.body) is MLP and network.frozen is False

    @functools.partial(quick_jit, static_argnums=(2, 3))
    def draw(key: Key, weights: Gaussians, shape: tuple[int, ...], outputs: int) -> Any:
        def one(key: Key) -> Params:
            return unflatten_weights(network, shape, outputs, sample(key, weights))

        draws = jax.vmap(one)(jax.random.split(key, settings.draws))
        return _as_layers(draws) if plain_mlp else draws

    @jax.jit
    def summarise(draws: Any, certain: tuple[Any, Any], allowed: Array, x: Array) -> Predictive:
        def predict(params: Params) -> Array:
            logits = network.apply(Variables(params, *certain), x).logits
            return jnp.exp(masked_log_softmax(logits, allowed))

        if plain_mlp:
            probabilities = _mlp_probabilities(draws, allowed, x)
        else:
            # Under `vmap`, frozen layers before the first Gaussian run once for all the draws.
            only_head = "body" not in draws
            at_once = settings.draws if only_head else min(_DRAWS_AT_ONCE, settings.draws)
            probabilities = jax.lax.map(predict, draws, batch_size=at_once)
        unsure = uncertainty(probabilities)
        if jnp.shape(unsure)[:1] != x.shape[:1] or jnp.ndim(unsure) > 2:
            raise InputError("uncertainty must map [draws, examples, classes] to [examples]")
        return Predictive(jnp.log(probabilities.mean(axis=0) + _SMALLEST), unsure)

    def predictive(
        key: Key, posterior: Posterior, allowed: np.ndarray, shape: tuple[int, ...]
    ) -> Callable[[Any], Predictive]:
        count = count_weights(network, shape, len(allowed))
        padded = jax.tree.map(lambda values: resize(values, count), posterior.weights)
        draws = draw(key, padded, shape, len(allowed))
        return functools.partial(summarise, draws, jax.device_put(posterior[1:]), allowed)

    return predictive


def _entropy(p: Float[Array, "... classes"]) -> Float[Array, "..."]:
    # Replacing zeros before the logarithm keeps the gradient finite too.
    return -jnp.sum(p * jnp.log(jnp.where(p > 0, p, 1.0)), axis=-1)


def _as_layers(draws: Any) -> list[tuple[Array, Array]]:
    """Returns each layer's `[draws, units, inputs]` weights and `[draws, units, 1]` biases."""
    body, head = draws.get("body", {}), draws["head"]
    hidden = [body[f"Dense_{index}"] for index in range(len(body))]
    layers = [(each["kernel"].swapaxes(1, 2), each["bias"][..., None]) for each in hidden]
    return [*layers, (head[..., :-1], head[..., -1:])]


def _mlp_probabilities(layers: list[tuple[Array, Array]], allowed: Array, x: Array) -> Draws:
    """Keeps the examples on the last axis, which is twice as fast for layers of a few units."""
    (weights, biases), *rest = layers
    rows = x.reshape(x.shape[0], -1).astype(jnp.float32)
    units = jnp.einsum("dui,ni->dun", weights, rows) + biases
    for weights, biases in rest:
        units = weights @ jax.nn.relu(units) + biases
    return jax.nn.softmax(jnp.where(allowed[:, None], units, EXCLUDED), axis=1).swapaxes(1, 2)
