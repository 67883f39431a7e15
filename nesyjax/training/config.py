"""The settings of training, and the optimiser that they describe."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any

import optax
from jaxtyping import Array

from nesyjax.core.config import Check, Config, Count, Flag, OptionalCount, one_of
from nesyjax.core.records import Key
from nesyjax.errors import InputError, require_positive
from nesyjax.nets.network import Architecture
from nesyjax.storage.settings import BY_VALUES

Augment = Callable[[Key, Array], Array]
LearningRate = Annotated[float | optax.Schedule, Check(require_positive, or_function=True)]

_OPTIMISERS = ("adam", "sgd")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(Config):
    """How to train on each task.

    Attributes:
        steps: gradient steps for each task.
        epochs: passes over each task. If set, it takes the place of `steps`.
        batch_size: examples in a step.
        optimiser: "adam", "sgd", or any Optax optimiser, which brings its own learning rate.
        learning_rate: of an optimiser that is given by name: a number, or an Optax schedule.
        augment: a JAX function `(key, x) -> x` for each training batch, such as
            `nesyjax.crop_and_flip`.
    """

    steps: Count = 2000
    epochs: OptionalCount = None
    batch_size: Count = 128
    optimiser: str | optax.GradientTransformation = dataclasses.field(
        default="adam", metadata=BY_VALUES
    )
    learning_rate: LearningRate = dataclasses.field(default=1e-3, metadata=BY_VALUES)
    augment: Augment | None = dataclasses.field(default=None, metadata=BY_VALUES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.optimiser, optax.MultiSteps):  # it has the interface, but not the type
            object.__setattr__(self, "optimiser", self.optimiser.gradient_transformation())
        named = isinstance(self.optimiser, str) and self.optimiser in _OPTIMISERS
        if not named and not isinstance(self.optimiser, optax.GradientTransformation):
            raise InputError(
                f"optimiser must be one of {', '.join(_OPTIMISERS)}, or an Optax optimiser such as "
                f"optax.adamw(1e-3); got {self.optimiser!r}"
            )
        if self.augment and not callable(self.augment):
            raise InputError(f"augment must be a function (key, x) -> x; got {self.augment!r}")

    def steps_for(self, examples: int) -> int:
        if self.epochs is None:
            return self.steps
        return self.epochs * math.ceil(examples / self.batch_size)

    def make_optimiser(self) -> optax.GradientTransformationExtraArgs:
        chosen: Any = self.optimiser
        if isinstance(chosen, str):
            chosen = getattr(optax, chosen)(self.learning_rate)
        return optax.with_extra_args_support(chosen)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradientConfig(TrainingConfig, Architecture):
    """Settings of every gradient baseline. Extend it for a method of your own.

    `help(nesyjax.finetune)` lists them all, with those of the network and of training.

    Attributes:
        restart: what starts afresh with each task: the optimiser's "schedule", while its moments
            carry over; the whole "optimiser"; or "nothing".
        unseen_labels: without a task id, whether labels of the spec that no task has had yet take
            part in training.
    """

    restart: Annotated[str, one_of("schedule", "optimiser", "nothing")] = "schedule"
    unseen_labels: Flag = False
