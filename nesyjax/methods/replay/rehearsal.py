"""What the methods that replay from a reservoir share. It uses the public hooks alone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nesyjax.core.config import Count, OptionalCount
from nesyjax.core.records import Spec
from nesyjax.nets.network import Params
from nesyjax.training.buffer import Reservoir
from nesyjax.training.config import GradientConfig
from nesyjax.training.contexts import StepContext
from nesyjax.training.strategy import Plan, Strategy

_WRITING = 0  # folded into a step's key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RehearsalConfig(GradientConfig):
    """Settings of a buffer, beside those of `GradientConfig`.

    Attributes:
        buffer_total: how many examples the buffer holds.
        replay_batch: how many a step draws from it; by default as many as the step's own.
    """

    buffer_total: Count = 500
    replay_batch: OptionalCount = None


def with_reservoir(capacity: int, logits: bool = False, **hooks: Any) -> Strategy:
    """Makes a strategy whose `running` is a reservoir, to which each step adds its batch.

    With `logits`, it also stores those that `loss` returns under that name.
    """

    def init(params: Params, spec: Spec) -> Reservoir:
        more = {"logits": np.zeros(0, np.float32)} if logits else {}
        x, index = np.zeros(spec.shape, np.float32), np.int32(0)
        return Reservoir.empty(capacity, x=x, y=index, task=index, **more)

    def remember(buffer: Reservoir, aux: Any, step: StepContext) -> Reservoir:
        fields = step.unaugmented._asdict() | ({"logits": aux["logits"]} if logits else {})
        known = (step.batch.y >= 0) & (step.batch.y < step.allowed.shape[1])
        return buffer.add(jax.random.fold_in(step.key, _WRITING), known, **fields)

    usual: dict[str, Any] = {
        "init": init,
        "before_task": lambda context, params, buffer: Plan(running=buffer),
        "after_loss": remember,
        "after_task": lambda context, trained, plan, buffer: trained.extra,
    }
    return Strategy(**usual | hooks)


def logits_together(params: Params, step: StepContext, *inputs: Array) -> Sequence[Array]:
    """Returns the logits of each batch from one pass, which is faster than several."""
    ends = np.cumsum([len(x) for x in inputs])
    return jnp.split(step.logits(params, jnp.concatenate(inputs)), ends[:-1])
