"""What a gradient method adds to plain fine-tuning."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.records import Key, Spec
from nesyjax.nets.network import ModelState, Params
from nesyjax.training.contexts import Scalar, StepContext, TaskContext
from nesyjax.training.loop import BatchSource, TrainState
from nesyjax.training.reservoir import count_in_reservoirs

Logits = Callable[[Any], Float[Array, "batch outputs"]]


class Plan(NamedTuple):
    """What the steps of one task need. Shapes should be the same for every task.

    Attributes:
        fixed: a pytree that every step can read.
        running: a pytree that every step can read, and that `after_loss` and `after_step` update.
        replay: a second batch for each step, from the host. Only `learn` can follow it.
        feed: the batches to learn from, in place of the task's own. Only `learn` can follow it.
        start: the parameters to start from, in place of those that the last task left.
        stored: private: examples on the device, from which each step draws a second batch.
    """

    fixed: Any = ()
    running: Any = ()
    replay: BatchSource | None = None
    feed: BatchSource | None = None
    start: Params = None
    stored: Any = None


def task_loss(params: Params, step: StepContext) -> Scalar:
    return step.cross_entropy(params, step.batch)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Strategy:
    """Hooks into the shared trainer, for `gradient_learner`. With none, it fine-tunes.

    `kept` is the pytree that the strategy remembers between tasks. Copies of the parameters inside
    it grow with the output layer, by rows of zeros. `context` is the task's, and `step` the step's;
    docs/new-method.md lists their attributes.

    Attributes:
        more_params: `(params) -> {name: pytree}` to be learnt beside the network's own.
        init: `(params, spec) -> kept`.
        before_task: `(context, params, kept) -> Plan`, in `begin_task`.
        loss: `(params, step) -> scalar`, by default the batch's cross-entropy. It may return
            `(scalar, aux)`, a dictionary whose scalars join the step's info.
        penalty: `(params, step) -> scalar`, added to the loss.
        change_gradient: `(gradient, params, step) -> gradient`, before the optimiser sees it.
        after_loss: `(running, aux, step) -> running`, such as to write to a `Reservoir`.
        after_step: `(running, gradient of the loss alone, old params, new params) -> running`.
        after_task: `(context, train_state, plan, kept) -> kept`, in `end_task`.
            `train_state.extra` is `running`.
        test_params: `(params, kept) -> params` to predict with between tasks.
        test_logits: `(key, params, wanted outputs, x) -> logits`, in place of one forward pass.
        predictor: private: `(key, params, model_state, wanted outputs, shape) -> (x -> logits)`,
            which can share work among the chunks of `x`.
        stored_examples: `(kept) -> count`. By default, those in any `Reservoir`.
    """

    more_params: Callable[[Params], dict[str, Any]] = lambda params: {}
    init: Callable[[Params, Spec], Any] = lambda params, spec: ()
    before_task: Callable[[TaskContext, Params, Any], Plan] = lambda *_: Plan()
    loss: Callable[[Params, StepContext], Scalar | tuple[Scalar, Any]] = task_loss
    penalty: Callable[[Params, StepContext], Scalar] | None = None
    change_gradient: Callable[[Params, Params, StepContext], Params] = lambda gradient, *_: gradient
    after_loss: Callable[[Any, Any, StepContext], Any] = lambda running, *_: running
    after_step: Callable[[Any, Params, Params, Params], Any] = lambda running, *_: running
    after_task: Callable[[TaskContext, TrainState, Plan, Any], Any] = lambda *given: given[-1]
    test_params: Callable[[Params, Any], Params] = lambda params, kept: params
    test_logits: Callable[[Key, Params, np.ndarray, Any], Any] | None = None
    predictor: Callable[[Key, Params, ModelState, np.ndarray, tuple[int, ...]], Logits] | None = (
        None
    )
    stored_examples: Callable[[Any], int] = count_in_reservoirs


Rule = Strategy  # its name in release 0.1
