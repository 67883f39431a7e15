"""What the methods that replay from a reservoir share. It uses the public hooks alone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nesyjax.core.records import Spec
from nesyjax.errors import require_count
from nesyjax.nets.network import Params
from nesyjax.training.config import GradientConfig
from nesyjax.training.contexts import Batch, StepContext
from nesyjax.training.reservoir import Reservoir
from nesyjax.training.strategy import Plan, Strategy

_WRITING = 0  # folded into a step's key; each draw takes a later number


@dataclasses.dataclass(frozen=True, kw_only=True)
class RehearsalConfig(GradientConfig):
    """Settings of a buffer, beside those of `GradientConfig`.

    Attributes:
        buffer_total: how many examples the buffer holds.
        replay_batch: how many a step draws from it; by default as many as the step's own.
    """

    buffer_total: int = 500
    replay_batch: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("buffer_total", self.buffer_total)
        if self.replay_batch is not None:
            require_count("replay_batch", self.replay_batch)


def empty_buffer(capacity: int, spec: Spec, **more_fields: Any) -> Reservoir:
    return Reservoir.empty(capacity, x=np.zeros(spec.shape), y=0, task=0, **more_fields)


def with_reservoir(capacity: int, logits: bool = False, **hooks: Any) -> Strategy:
    """A strategy whose `running` is a reservoir, to which each step adds its batch.

    With `logits`, it also stores those that `loss` returns under that name.
    """

    def init(params: Params, spec: Spec) -> Reservoir:
        return empty_buffer(capacity, spec, **({"logits": np.zeros(0)} if logits else {}))

    def remember(buffer: Reservoir, aux: Any, step: StepContext) -> Reservoir:
        fields = step.unaugmented._asdict() | ({"logits": aux["logits"]} if logits else {})
        return buffer.add(jax.random.fold_in(step.key, _WRITING), **fields)

    usual: dict[str, Any] = {
        "init": init,
        "before_task": lambda context, params, buffer: Plan(running=buffer),
        "after_loss": remember,
        "after_task": lambda context, trained, plan, buffer: trained.extra,
    }
    return Strategy(**usual | hooks)


def drawn(step: StepContext, buffer: Reservoir, count: int | None) -> dict[str, Array]:
    """The fields of `count` stored examples, augmented.

    While there are none, the step's own inputs stand in, so that BatchNorm sees no blank ones.
    Their loss must then get no weight.
    """
    count = count or len(step.batch.y)
    draw_key, augment_key = jax.random.split(jax.random.fold_in(step.key, _WRITING + 1))
    stored = buffer.sample(draw_key, count)
    own = step.unaugmented.x[np.arange(count) % len(step.batch.y)]
    return stored | {"x": step.augment(augment_key, jnp.where(buffer.size > 0, stored["x"], own))}


def as_batch(stored: dict[str, Array]) -> Batch:
    return Batch(stored["x"], stored["y"], stored["task"])


def logits_together(params: Params, step: StepContext, *inputs: Array) -> Sequence[Array]:
    """The logits of each batch, from one pass, which is faster than several."""
    ends = np.cumsum([len(x) for x in inputs])
    return jnp.split(step.logits(params, jnp.concatenate(inputs)), ends[:-1])
