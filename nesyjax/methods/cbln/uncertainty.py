"""How unsure a Bayesian neural network is of each example, from the predictions of many draws."""

from collections.abc import Callable
from types import MappingProxyType

import jax.numpy as jnp
from jaxtyping import Array, Float

Draws = Float[Array, "draws examples classes"]
Uncertainty = Callable[[Draws], Float[Array, " examples"]]


def predictive_variance(probabilities: Draws) -> Float[Array, " examples"]:
    """The variance, over draws, of the probability of the class that their mean predicts."""
    predicted = probabilities.mean(axis=0).argmax(axis=-1)
    return jnp.take_along_axis(probabilities, predicted[None, :, None], axis=-1)[..., 0].var(axis=0)


def predictive_entropy(probabilities: Draws) -> Float[Array, " examples"]:
    """H[mean prediction], in nats."""
    return _entropy(probabilities.mean(axis=0))


def mutual_information(probabilities: Draws) -> Float[Array, " examples"]:
    """H[mean prediction] − mean H[prediction]. Eq. 5 of Li et al. ("MUMMI") misprints a plus."""
    return predictive_entropy(probabilities) - _entropy(probabilities).mean(axis=0)


def _entropy(p: Float[Array, "... classes"]) -> Float[Array, "..."]:
    # Replacing zeros before the logarithm keeps the gradient finite too.
    return -jnp.sum(p * jnp.log(jnp.where(p > 0, p, 1.0)), axis=-1)


MEASURES: MappingProxyType[str, Uncertainty] = MappingProxyType(
    {
        "variance": predictive_variance,
        "entropy": predictive_entropy,
        "mutual_information": mutual_information,
    }
)
