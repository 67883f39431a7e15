"""Fine-tuning: what forgetting looks like."""

from nesyjax.base import Learner
from nesyjax.gradient.rule import Rule
from nesyjax.gradient.trainer import GradientConfig, gradient_learner
from nesyjax.learner import configured_by


@configured_by(GradientConfig)
def finetune(config: GradientConfig) -> Learner:
    """Keeps training one network, and does nothing against forgetting."""
    return gradient_learner("finetune", config, Rule())
