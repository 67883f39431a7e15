"""Independent Gaussians over weights. The only module that uses distrax."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from nesyjax.core.records import Key

# Below this, softplus underflows and the KL divergence would be infinite.
MIN_DEVIATION = 1e-8


class Gaussians(NamedTuple):
    """Independent Gaussians, in two arrays of one shape."""

    mean: Float[Array, "..."]
    deviation: Float[Array, "..."]


def zero_mean(deviation: float) -> Gaussians:
    """A prior for any number of weights. Its arrays stay on the host until they are used."""
    scalars: Any = np.array([0, deviation], np.float32)
    return Gaussians(*scalars)


def deviation_of(rho: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    return jax.nn.softplus(rho) + MIN_DEVIATION


def sample(key: Key, gaussians: Gaussians) -> Float[Array, "..."]:
    """One draw, as mean + deviation · noise, so that gradients reach both."""
    return gaussians.mean + gaussians.deviation * jax.random.normal(key, gaussians.mean.shape)


def kl_divergence(q: Gaussians, p: Gaussians) -> Float[Array, "..."]:
    """KL(q ‖ p) of each element: log(σp/σq) + (σq² + (μq − μp)²) / (2σp²) − 1/2."""
    import distrax  # takes seconds to import, since it loads TensorFlow Probability

    return distrax.Normal(*q).kl_divergence(distrax.Normal(*p))
