"""Joint training: the upper bound, which keeps everything."""

from nesyjax.base import Learner
from nesyjax.gradient.buffer import count_examples, everything_so_far, no_examples
from nesyjax.gradient.rule import Plan, Rule
from nesyjax.gradient.trainer import GradientConfig, gradient_learner
from nesyjax.learner import configured_by


@configured_by(GradientConfig)
def joint(config: GradientConfig) -> Learner:
    """Stores every example. At each task it goes on training on all tasks so far.

    Each of those tasks adds its own number of steps. In the `task` scenario it always has outputs
    for each task.
    """
    rule = Rule(
        init=no_examples,
        before_task=lambda lesson, _, stored: Plan(feed=everything_so_far(config, lesson, stored)),
        after_task=lambda lesson, trainee, plan, stored: plan.feed.data,  # type: ignore[union-attr]
        stored_examples=count_examples,
    )
    return gradient_learner("joint", config, rule, head="per_task")
