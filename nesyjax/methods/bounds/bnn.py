"""One Bayesian neural network on all tasks at once: the CBLN paper's reference."""

import dataclasses

from nesyjax.core.factories import configured_by
from nesyjax.core.records import Learner
from nesyjax.methods.cbln.config import VariationalConfig
from nesyjax.methods.cbln.gaussians import zero_mean
from nesyjax.methods.cbln.trainer import elbo_plan, variational_strategy
from nesyjax.nets.network import Params
from nesyjax.training.buffers import (
    count_examples,
    everything_so_far,
    joined,
    mixing_in,
    no_examples,
)
from nesyjax.training.contexts import Batch, TaskContext
from nesyjax.training.gradient_learner import gradient_learner
from nesyjax.training.penalties import zeros_like
from nesyjax.training.strategy import Plan


@dataclasses.dataclass(frozen=True, kw_only=True)
class BnnConfig(VariationalConfig):
    """`VariationalConfig`, with the CBLN paper's network."""

    hidden: tuple[int, ...] = (25, 25)


@configured_by(BnnConfig)
def bnn(config: BnnConfig) -> Learner:
    """Stores every example. At each task it trains a fresh mean-field network on all so far.

    Each of those tasks adds its own number of steps. The loss is that of `cbln`. Its `step` and
    `end_task` treat stored examples as those of `joint` do.

    Example:
        >>> import nesyjax
        >>> learner = nesyjax.bnn(hidden=(50, 50), draws=50)

    Reference:
        Blundell et al., "Weight Uncertainty in Neural Networks", https://arxiv.org/abs/1505.05424
    """

    def before_task(context: TaskContext, params: Params, stored: Batch) -> Plan:
        batches = everything_so_far(config, context, stored)
        mean, _ = context.network.init(context.key(), stored.x.shape[1:], context.heads.capacity)
        return elbo_plan(
            zero_mean(config.prior_deviation),
            count_examples(stored),
            start={**mean, "rho": zeros_like(mean)},
            feed=batches.feed,
            stored=batches.stored,
        )

    variational = variational_strategy(config)
    strategy = dataclasses.replace(
        variational,
        init=no_examples,
        before_task=before_task,
        loss=mixing_in(variational.loss),
        after_task=lambda context, trained, plan, stored: joined(stored, context.data),
        stored_examples=count_examples,
    )
    return gradient_learner("bnn", config, strategy)
