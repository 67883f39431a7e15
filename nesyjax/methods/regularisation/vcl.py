"""VCL: Nguyen et al., "Variational Continual Learning"."""

import dataclasses

import numpy as np

from nesyjax.core.factories import configured_by
from nesyjax.core.records import Learner
from nesyjax.core.tracing import array_namespace
from nesyjax.methods.cbln.config import VariationalConfig
from nesyjax.methods.cbln.gaussians import Gaussians
from nesyjax.methods.cbln.trainer import compiled_posterior, elbo_plan, variational_strategy
from nesyjax.nets.network import Params
from nesyjax.training.contexts import TaskContext
from nesyjax.training.gradient_learner import gradient_learner
from nesyjax.training.strategy import Plan


@dataclasses.dataclass(frozen=True, kw_only=True)
class VclConfig(VariationalConfig):
    """`VariationalConfig`, with the ELBO's full KL term and a nearly flat first prior.

    The paper's prior has deviation 1. In thousands of Adam steps, that pulls every weight that the
    first task does not need to 0 while its deviation is still small, and later tasks find no
    features to use.
    """

    prior_deviation: float = 100.0
    kl_weight: float = 2.0
    initial_rho: float = -7.0
    draws: int = 20


@configured_by(VclConfig)
def vcl(config: VclConfig) -> Learner:
    """One Bayesian neural network, whose posterior is its prior in the next task. No coreset.

    The first task, and every new output, has the zero-mean prior. Training starts from random
    means, where the paper starts from a maximum-likelihood fit.

    Example:
        >>> import nesyjax
        >>> learner = nesyjax.vcl(hidden=(100, 100), prior_deviation=1.0)

    Reference:
        Nguyen et al., "Variational Continual Learning", https://arxiv.org/abs/1710.10628
    """
    flatten = compiled_posterior(config)

    def before_task(context: TaskContext, params: Params, kept: Params) -> Plan:
        mean, deviation = flatten(params)
        # The output rows come last in the flat posterior.
        outputs, width = params["head"].shape
        new_weights = (
            (outputs - context.heads.earlier().used) * width if context.task else len(mean)
        )
        is_new = np.arange(len(mean)) >= len(mean) - new_weights
        where = array_namespace(mean).where
        prior = Gaussians(where(is_new, 0, mean), where(is_new, config.prior_deviation, deviation))
        return elbo_plan(prior)

    strategy = dataclasses.replace(variational_strategy(config), before_task=before_task)
    return gradient_learner("vcl", config, strategy)
