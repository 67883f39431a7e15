"""Experience replay."""

import dataclasses

import jax
import jax.numpy as jnp

from nesyjax.base import Learner
from nesyjax.errors import require_count
from nesyjax.gradient.buffer import balanced, count_examples, joined, no_examples
from nesyjax.gradient.rule import Batch, Lesson, Params, Plan, Rule, Scalar, Step
from nesyjax.gradient.trainer import GradientConfig, gradient_learner
from nesyjax.learner import configured_by
from nesyjax.nets.classifier import cross_entropy
from nesyjax.training import Trainee, shuffled_feed


@dataclasses.dataclass(frozen=True, kw_only=True)
class ErConfig(GradientConfig):
    """Settings of `er`, beside those of `GradientConfig`.

    Attributes:
        buffer_per_class: examples kept of each class of each task, so that the buffer grows.
        buffer_total: if set, the buffer has this fixed size in its place, shared evenly.
    """

    buffer_per_class: int = 100
    buffer_total: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("buffer_per_class", self.buffer_per_class)
        if self.buffer_total is not None:
            require_count("buffer_total", self.buffer_total)


@configured_by(ErConfig)
def er(config: ErConfig) -> Learner:
    """Joins each batch with one of the same size from a class-balanced buffer of old examples.

    In task t, from 1, the new batch's loss has weight 1/t and the replayed one's 1 − 1/t.
    """

    def before_task(lesson: Lesson, params: Params, buffer: Batch) -> Plan:
        # The first task replays itself, with no weight, so that all tasks run the same program.
        source = buffer if lesson.task else lesson.data
        return Plan(replay=shuffled_feed(lesson.rng, source, lesson.steps, config.batch_size))

    def loss(params: Params, step: Step) -> Scalar:
        # One pass over both batches is faster than two.
        x, y, task = jax.tree.map(lambda *parts: jnp.concatenate(parts), step.batch, step.replay)
        halves = (jnp.split(array, 2) for array in (step.logits(params, x), y, step.allowed[task]))
        new, old = map(cross_entropy, *halves)
        return (new + step.task * old) / (step.task + 1)

    def after_task(lesson: Lesson, trainee: Trainee, plan: Plan, buffer: Batch) -> Batch:
        per_class = config.buffer_per_class if config.buffer_total is None else None
        return balanced(lesson.rng, joined(buffer, lesson.data), per_class, config.buffer_total)

    rule = Rule(
        init=no_examples,
        before_task=before_task,
        loss=loss,
        after_task=after_task,
        stored_examples=count_examples,
    )
    return gradient_learner("er", config, rule)
