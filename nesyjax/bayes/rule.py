"""Trains a mean-field network on the shared trainer: its parameters are the means."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nesyjax.base import Key
from nesyjax.bayes.network import BayesianSettings, make_believe
from nesyjax.bayes.variational import Variational, elbo_loss, posterior_of
from nesyjax.gradient.rule import Params, Rule, Scalar, Step
from nesyjax.gradient.trainer import GradientConfig
from nesyjax.nets.classifier import Classifier


@dataclasses.dataclass(frozen=True, kw_only=True)
class VariationalConfig(BayesianSettings, GradientConfig):
    """The settings of `BayesianSettings` and `GradientConfig` together."""

    def __post_init__(self) -> None:
        BayesianSettings.__post_init__(self)
        GradientConfig.__post_init__(self)


def as_variational(params: Params) -> dict[str, Params]:
    """The trainer's parameters, arranged as those of a `Variational` layer."""
    return {"mean": {name: params[name] for name in params if name != "rho"}, "rho": params["rho"]}


def variational_rule(config: VariationalConfig, **hooks: Any) -> Rule:
    """A rule whose loss is the negated ELBO. Its plans fix `(prior, kl_scale)`."""
    believe = make_believe(config)
    flatten = jax.jit(lambda params: posterior_of(as_variational(params)))

    def more_params(params: Params) -> dict[str, Params]:
        return {"rho": jax.tree.map(lambda leaf: jnp.full_like(leaf, config.initial_rho), params)}

    def loss(params: Params, step: Step) -> Scalar:
        (prior, kl_scale), (x, y, task) = step.fixed, step.batch
        model = Variational(Classifier(step.body, len(params["head"])))
        terms = {"prior": prior, "kl_scale": kl_scale, "allowed": step.allowed[task], "train": True}
        return elbo_loss(step.key, as_variational(params), x, y, model=model, **terms)

    def test_logits(key: Key, params: Params, wanted: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.log(believe(key, flatten(params), wanted, x).probabilities + np.float32(1e-30))

    return Rule(more_params=more_params, loss=loss, test_logits=test_logits, **hooks)
