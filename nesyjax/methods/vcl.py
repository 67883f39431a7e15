"""VCL: Nguyen et al., "Variational Continual Learning"."""

import dataclasses

import jax
import numpy as np

from nesyjax.base import Learner
from nesyjax.bayes.gaussians import Gaussians
from nesyjax.bayes.rule import VariationalConfig, as_variational, variational_rule
from nesyjax.bayes.variational import posterior_of
from nesyjax.gradient.rule import Lesson, Params, Plan
from nesyjax.gradient.trainer import gradient_learner
from nesyjax.learner import configured_by


@dataclasses.dataclass(frozen=True, kw_only=True)
class VclConfig(VariationalConfig):
    """`VariationalConfig`, with the paper's prior and the ELBO's full KL term."""

    prior_deviation: float = 1.0
    kl_weight: float = 2.0
    initial_rho: float = -8.0
    draws: int = 20


@configured_by(VclConfig)
def vcl(config: VclConfig) -> Learner:
    """One Bayesian network, whose posterior after a task is its prior in the next. No coreset.

    The first task, and every new output, has the zero-mean prior. Training starts from random
    means, where the paper starts from a maximum-likelihood fit.
    """
    flatten = jax.jit(lambda params: posterior_of(as_variational(params)))

    def before_task(lesson: Lesson, params: Params, kept: Params) -> Plan:
        old_outputs, rho = lesson.heads.earlier().used, np.array(params["rho"]["head"])
        rho[old_outputs:] = config.initial_rho
        start = {**params, "rho": {**params["rho"], "head": rho}}
        mean, deviation = map(np.array, flatten(start))
        # The output rows come last in the flat posterior.
        new = slice(len(mean) - rho[old_outputs:].size if lesson.task else 0, None)
        mean[new], deviation[new] = 0, config.prior_deviation
        kl_scale = np.float32(config.kl_weight / 2 / len(lesson.data.y))
        return Plan(fixed=(Gaussians(mean, deviation), kl_scale), start=start)  # type: ignore[arg-type]

    return gradient_learner("vcl", config, variational_rule(config, before_task=before_task))
