"""Trains every mean-field network here, as a strategy on the shared trainer.

The trainer's parameters are the means. Beside them, "rho" holds the change from `initial_rho`, so
that a new output's row of zeros starts where it should.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from nesyjax.core.batching import resize
from nesyjax.core.compiling import once_jit, quick_jit
from nesyjax.core.records import Key
from nesyjax.methods.cbln.config import BayesianSettings
from nesyjax.methods.cbln.gaussians import Gaussians, kl_divergence, sample, zero_mean
from nesyjax.methods.cbln.predictive import Posterior, count_weights, posterior_predictive
from nesyjax.methods.cbln.variational import layer_key, posterior_of
from nesyjax.methods.nesybicl.reasoner import reasoning_loss
from nesyjax.nets.network import ModelState, Params, Variables
from nesyjax.nets.reasoner import IntegrationHead
from nesyjax.training.contexts import Scalar, StepContext
from nesyjax.training.penalties import zeros_like
from nesyjax.training.strategy import Logits, Plan, Strategy
from nesyjax.training.trainer import Trainer, Training

_FROZEN_RHO = -30.0  # a frozen weight is certain: softplus of this is far below MIN_DEVIATION
_THIN = 32  # units; a wider layer fills the vector registers either way


def as_variational(config: BayesianSettings, params: Params) -> dict[str, Params]:
    """The trainer's parameters as those of a `Variational` layer."""
    rho = jax.tree.map(lambda change: config.initial_rho + change, params["rho"])
    certain = jax.tree.map(lambda each: jnp.full_like(each, _FROZEN_RHO), rho)
    mean = {name: params[name] for name in rho}
    return {"mean": mean, "rho": config.classifier.where_frozen(certain, rho)}


def compiled_posterior(config: BayesianSettings) -> Callable[[Params], Gaussians]:
    return quick_jit(lambda params: posterior_of(as_variational(config, params)))


def elbo_plan(prior: Gaussians, earlier_examples: int = 0, **fields: Any) -> Plan:
    """The KL term is shared among the task's examples, and any earlier ones that it trains on."""
    return Plan(fixed=(prior, np.float32(earlier_examples)), **fields)


def variational_strategy(config: BayesianSettings, integration_weight: float = 0.0) -> Strategy:
    """Its loss is `elbo_loss`, plus NeSyBiCL's integration loss if the parameters have that head.

    Its plans must come from `elbo_plan`.
    """
    predictive, flatten = posterior_predictive(config), compiled_posterior(config)

    def loss(params: Params, step: StepContext) -> Scalar:
        prior, earlier_examples = step.fixed
        variational = as_variational(config, params)
        posterior = posterior_of(variational)
        noise_key = jax.random.split(layer_key(step.key))[0]
        drawn = ravel_pytree(variational["mean"])[1](sample(noise_key, posterior))
        drawn = jax.tree.map(_stored_by_unit, drawn)
        kl_scale = config.kl_weight / 2 / (step.size + earlier_examples)
        fit = reasoning_loss(params | drawn, step, integration_weight)
        return fit + kl_scale * kl_divergence(posterior, prior).sum()

    def predictor(
        key: Key, params: Params, model_state: ModelState, wanted: Any, shape: tuple[int, ...]
    ) -> Logits:
        predict = predictive(key, Posterior(flatten(params), model_state), wanted, shape)
        return lambda x: predict(x).log_probs

    return Strategy(
        more_params=lambda params: {"rho": zeros_like(params)}, loss=loss, predictor=predictor
    )


def _stored_by_unit(weights: jax.Array) -> jax.Array:
    """The same matrix. If it is thin, a CPU finds its gradient several times faster transposed."""
    if weights.ndim != 2 or not weights.shape[1] <= _THIN < weights.shape[0]:
        return weights
    return jax.lax.optimization_barrier(weights.T).T


class BayesianTrainer(Trainer):
    """Trains a fresh network for each task, from the zero-mean prior."""

    config: BayesianSettings

    def __init__(self, config: BayesianSettings, integration_weight: float = 0.0) -> None:
        super().__init__(
            config, config.classifier, variational_strategy(config, integration_weight)
        )
        self._flatten = compiled_posterior(config)

    def begin_fresh(
        self, key: Key, shape: tuple[int, ...], allowed: Any, size: int | None, counts: int = 0
    ) -> Training:
        """With `counts`, the network has an integration head that predicts so many."""
        mean, model_state = self.network.init(layer_key(key), shape, len(allowed))
        params = {**mean, "rho": zeros_like(mean)}
        if counts:
            params["integration"] = _integration_head(key, mean["head"].shape[1] - 1, counts)
        plan = elbo_plan(zero_mean(self.config.prior_deviation))
        return self.begin(Variables(params, model_state), allowed[None], size, plan)

    def posterior(self, training: Training, shape: tuple[int, ...], outputs: int) -> Posterior:
        """Without the weights of outputs beyond the first `outputs`."""
        params, model_state = training.variables
        count = count_weights(self.network, shape, outputs)
        weights = jax.tree.map(lambda values: resize(values, count), self._flatten(params))
        return Posterior(weights, model_state)


@functools.partial(once_jit, static_argnums=(1, 2))
def _integration_head(key: Key, width: int, counts: int) -> Params:
    return IntegrationHead(counts).init(key, jnp.zeros((1, width)))["params"]
