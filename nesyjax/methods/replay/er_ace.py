"""ER-ACE: Caccia et al., "New Insights on Reducing Abrupt Representation Change"."""

import jax

from nesyjax.core.factories import configured_by
from nesyjax.core.records import Learner
from nesyjax.nets.classifier import cross_entropy
from nesyjax.nets.network import Params
from nesyjax.training.contexts import Scalar, StepContext
from nesyjax.training.gradient_learner import gradient_learner
from nesyjax.training.rehearsal import RehearsalConfig, drawn, logits_together, with_reservoir


@configured_by(RehearsalConfig)
def er_ace(config: RehearsalConfig) -> Learner:
    """Replay with an asymmetric cross-entropy, so that new classes do not push old ones down.

    The incoming batch's softmax is over its own classes alone. The replayed batch, from a
    reservoir, has a softmax over all.

    Example:
        >>> import nesyjax
        >>> learner = nesyjax.er_ace(buffer_total=200, batch_size=10)

    Reference:
        Caccia et al., "New Insights on Reducing Abrupt Representation Change in Online Continual
        Learning", https://arxiv.org/abs/2104.05025
    """

    def loss(params: Params, step: StepContext) -> Scalar:
        x, y, task = step.batch
        old = drawn(step, step.running, config.replay_batch)
        logits, replayed = logits_together(params, step, x, old["x"])
        present = jax.nn.one_hot(y, logits.shape[1], dtype=bool).any(axis=0)
        replay = step.cross_entropy_of(replayed, old["y"], old["task"])
        incoming = cross_entropy(logits, y, present & step.allowed[task])
        return incoming + (step.running.size > 0) * replay

    return gradient_learner("er_ace", config, with_reservoir(config.buffer_total, loss=loss))
