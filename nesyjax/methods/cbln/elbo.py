"""Mean-field variational networks, and the evidence lower bound that trains them (Eq. 1).

Equation numbers are those of Li et al. Every Bayesian network here trains on `elbo_loss`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float

from nesyjax.core.compiling import quick_jit
from nesyjax.core.config import Finite, NonNegative, Positive, at_least
from nesyjax.core.records import Key
from nesyjax.errors import InputError, require_choice
from nesyjax.nets.classifier import cross_entropy
from nesyjax.nets.network import Architecture, Params, Variables
from nesyjax.training.config import TrainingConfig
from nesyjax.training.contexts import Scalar, StepContext
from nesyjax.training.loop import TrainState, apply_gradients
from nesyjax.training.strategy import Plan

# Below this, softplus underflows and the KL divergence would be infinite.
MIN_DEVIATION = 1e-8
_CERTAIN_RHO = -30.0  # of a masked weight: softplus of this is far below MIN_DEVIATION
_THIN = 32  # units; a wider layer fills the vector registers either way


@dataclasses.dataclass(frozen=True, kw_only=True)
class BayesianSettings(TrainingConfig, Architecture):
    """Settings of a mean-field network, beside those of `TrainingConfig` and `Architecture`.

    Attributes:
        prior_deviation: of the zero-mean Gaussian prior.
        kl_weight: λ in the loss, mean negative log-likelihood + (λ/2) · KL / examples.
        initial_rho: deviations start at softplus of this.
        draws: weight samples for each prediction.
    """

    prior_deviation: Positive = 0.2
    kl_weight: NonNegative = 1.0
    initial_rho: Finite = -4.0
    draws: Annotated[int, at_least(2)] = 200


class Gaussians(NamedTuple):
    """Independent Gaussians, in two arrays of one shape."""

    mean: Float[Array, "..."]
    deviation: Float[Array, "..."]


def sample(key: Key, gaussians: Gaussians) -> Float[Array, "..."]:
    """Draws mean + deviation · noise, so that gradients reach both."""
    mean, deviation = gaussians
    return mean + deviation * jax.random.normal(key, mean.shape, mean.dtype)


def kl_divergence(q: Gaussians, p: Gaussians) -> Float[Array, "..."]:
    """Returns KL(q ‖ p) of each element: log(σp/σq) + (σq² + (μq − μp)²) / (2σp²) − 1/2."""
    import distrax  # takes seconds to import, since it loads TensorFlow Probability

    return distrax.Normal(*q).kl_divergence(distrax.Normal(*p))


class Variational(nn.Module):
    """Any flax layer or network, with an independent Gaussian for each weight and bias.

    Its parameters are "mean" and "rho", each shaped like the layer's own, and a deviation is
    softplus(rho). Each call draws one set of weights from the "weights" random stream.
    """

    layer: nn.Module
    initial_rho: float = -4.0

    @nn.compact
    def __call__(self, x: Array, **options: Any) -> Any:
        layer = self.layer.clone(parent=None, _deep_clone=True, _reset_names=True)
        mean = self.param("mean", lambda key: _only_params(layer.init(key, x)))
        rho = self.param(
            "rho", lambda _: jax.tree.map(lambda m: jnp.full_like(m, self.initial_rho), mean)
        )
        noise_key, dropout_key = jax.random.split(self.make_rng("weights"))
        weights = sample_weights(noise_key, {"mean": mean, "rho": rho})
        return layer.apply({"params": weights}, x, rngs={"dropout": dropout_key}, **options)


def posterior_of(params: Params) -> Gaussians:
    """Returns the Gaussians that "mean" and "rho" describe, as flat vectors."""
    rho = ravel_pytree(params["rho"])[0]
    return Gaussians(ravel_pytree(params["mean"])[0], jax.nn.softplus(rho) + MIN_DEVIATION)


def sample_weights(key: Key, params: Params) -> Params:
    """Draws one set of weights from the posterior, shaped like its means."""
    weights = ravel_pytree(params["mean"])[1](sample(key, posterior_of(params)))
    return jax.tree.map(_store_by_unit, weights)


def elbo_loss(
    key: Key,
    params: Params,
    x: Float[Array, "batch ..."],
    y: Any,
    *,
    model: Variational | Callable[[Params, Array], Any],
    prior: Gaussians,
    kl_scale: Float[ArrayLike, "..."],
    likelihood: str | Callable[[Any, Any], Array] = "categorical",
    allowed: Bool[ArrayLike, "..."] = True,
    **options: Any,
) -> Scalar:
    """Returns the negated evidence lower bound, for one draw w of the weights from q.

    loss = mean(−log p(y | x, w)) + Σ kl_scale · KL(q ‖ prior)

    This is Eq. 1 of Li et al., which has the opposite sign and a scale of λ / (2N) for N examples.

    Args:
        key: for the draw.
        params: the "mean" and "rho" of q, as a `Variational` layer has them.
        x: inputs.
        y: targets. Categorical ones are indices of outputs: a row of -1 is left out of the mean,
            and any other index that no output has makes the loss NaN.
        model: a `Variational` layer, or any function `(weights, x) -> outputs`.
        prior: scalars, or one Gaussian for each weight.
        kl_scale: a scalar, or one for each weight.
        likelihood: "categorical", for outputs that are logits; "gaussian", for outputs that are
            means of unit variance; or a function `(outputs, y) -> log p(y | outputs)` by example.
        allowed: the outputs that take part in the categorical softmax.
        **options: for a `Variational` model's layer, such as `train=True`.
    """
    noise_key, dropout_key = jax.random.split(layer_key(key))
    weights = sample_weights(noise_key, params)
    if isinstance(model, Variational):
        outputs = model.layer.apply(
            {"params": weights}, x, rngs={"dropout": dropout_key}, **options
        )
    else:
        outputs = model(weights, x)
    complexity = jnp.sum(kl_scale * kl_divergence(posterior_of(params), prior))
    return _negative_log_likelihood(likelihood, outputs, y, allowed) + complexity


def elbo_step(
    key: Key,
    train_state: TrainState,
    x: Float[Array, "batch ..."],
    y: Any,
    *,
    optimiser: optax.GradientTransformation,
    **terms: Any,
) -> tuple[TrainState, Scalar]:
    """Takes a gradient step on `elbo_loss`, which gets `terms`, and returns the loss before it."""
    loss, gradient = jax.value_and_grad(elbo_loss, 1)(key, train_state.params, x, y, **terms)
    return apply_gradients(optimiser, train_state, gradient), loss


def elbo_of_step(
    config: BayesianSettings, params: Params, step: StepContext, **terms: Any
) -> Scalar:
    """Returns `elbo_loss` on a step's batch, for a `Strategy` whose plans are `elbo_plan`s."""
    (prior, earlier_examples), (x, y, task) = step.fixed, step.batch
    usual = {
        "model": step.logits,
        "prior": prior,
        "kl_scale": config.kl_weight / 2 / (step.size + earlier_examples),
        "allowed": step.allowed[task],
    }
    variational = as_variational(config, step.variables(params))
    return elbo_loss(step.key, variational, x, y, **usual | terms)


def elbo_plan(prior: Gaussians, earlier_examples: int = 0, **fields: Any) -> Plan:
    """Plans a task under a prior. Any earlier examples that it trains on share the KL term."""
    return Plan(fixed=(prior, np.float32(earlier_examples)), **fields)


def zero_mean(deviation: float) -> Gaussians:
    """Returns a prior for any number of weights. It stays on the host until it is used."""
    scalars: Any = np.array([0, deviation], np.float32)
    return Gaussians(*scalars)


def as_variational(config: BayesianSettings, variables: Variables) -> Params:
    """Turns a trainer's parameters into the "mean" and "rho" of a `Variational` layer.

    The trainer's "rho" is the change from `initial_rho`, so that the row of zeros of a new output
    starts where it should. Its other parameters are the means.
    """
    params = variables.params
    rho = jax.tree.map(lambda change: config.initial_rho + change, params["rho"])
    certain = jax.tree.map(lambda each: jnp.full_like(each, _CERTAIN_RHO), rho)
    mean = {name: params[name] for name in rho}
    return {"mean": mean, "rho": config.classifier.where_masked(variables, certain, rho)}


def compile_posterior(config: BayesianSettings) -> Callable[[Variables], Gaussians]:
    """Compiles the function from a trainer's variables to their flat Gaussians."""
    return quick_jit(lambda variables: posterior_of(as_variational(config, variables)))


class _FirstKey(nn.Module):
    def __call__(self) -> Key:
        return self.make_rng("any")


def layer_key(key: Key) -> Any:
    """Returns the key that a `Variational` layer takes from a random stream that starts here."""
    return _FirstKey().apply({}, rngs={"any": key})


def _negative_log_likelihood(likelihood: Any, outputs: Any, y: Any, allowed: Any) -> Scalar:
    if callable(likelihood):
        return -jnp.mean(likelihood(outputs, y))
    require_choice("likelihood", likelihood, ("categorical", "gaussian"))
    y = jnp.asarray(y)
    if likelihood == "gaussian":
        if y.size != outputs.size or y.shape[0] != outputs.shape[0]:
            raise InputError(f"y of shape {y.shape} does not suit outputs of shape {outputs.shape}")
        squares = (outputs - y.reshape(outputs.shape)) ** 2
        return (squares + math.log(2 * math.pi)).sum() / 2 / y.shape[0]
    if jnp.issubdtype(y.dtype, jnp.floating):
        raise InputError(
            f"the categorical likelihood takes whole indices of classes as y, not {y.dtype}; for "
            'fractional targets pass likelihood="gaussian"'
        )
    return cross_entropy(outputs, y, jnp.asarray(allowed))


def _only_params(variables: Any) -> Any:
    if running := sorted(set(variables) - {"params"}):
        raise InputError(
            f"a Variational layer keeps no {running[0]}; use GroupNorm or LayerNorm in it, or give "
            "the network to a learner such as cbln, which does"
        )
    return variables["params"]


def _store_by_unit(weights: Array) -> Array:
    """Keeps the values. A CPU finds a thin matrix's gradient several times faster transposed."""
    if weights.ndim != 2 or not weights.shape[1] <= _THIN < weights.shape[0]:
        return weights
    return jax.lax.optimization_barrier(weights.T).T
