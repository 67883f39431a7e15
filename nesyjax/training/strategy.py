"""What a gradient method adds to plain fine-tuning."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nesyjax.core.records import Spec
from nesyjax.nets.network import Params
from nesyjax.training.buffer import count_stored
from nesyjax.training.contexts import Batch, Scalar, StepContext, TaskContext
from nesyjax.training.loop import TrainState


class Plan(NamedTuple):
    """What the steps of one task need. Shapes should be the same for every task.

    Attributes:
        fixed: a pytree that every step can read.
        running: a pytree that every step can read, and that `after_loss` and `after_step` update.
        feed: a `Batch` of data and its `[steps, batch]` rows, to learn from in place of the task's
            own batches. Only `learn` follows it.
        start: the parameters to start from, in place of those that the last task left.
    """

    fixed: Any = ()
    running: Any = ()
    feed: tuple[Batch, np.ndarray] | None = None
    start: Params = None


def task_loss(params: Params, step: StepContext) -> Scalar:
    return step.cross_entropy(params, step.batch)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Strategy:
    """Hooks into the shared trainer, for `gradient_learner`. With none, it fine-tunes.

    `kept` is the pytree that the strategy remembers between tasks. Copies of the parameters inside
    it grow with the output layer, by rows of zeros. `context` is the task's, and `step` the step's;
    docs/new-method.md lists their attributes. `params` has the trainable weights alone.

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
        after_update: `(train_state, step) -> train_state`, last in each step. It may rewrite the
            parameters, the optimiser's state and `running`, as continual backpropagation does.
        after_task: `(context, train_state, plan, kept) -> kept`, in `end_task`.
            `train_state.extra` is `running`.
        test_params: `(params, kept) -> params` to predict with between tasks.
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
    after_update: Callable[[TrainState, StepContext], TrainState] = lambda trained, step: trained
    after_task: Callable[[TaskContext, TrainState, Plan, Any], Any] = lambda *given: given[-1]
    test_params: Callable[[Params, Any], Params] = lambda params, kept: params
    stored_examples: Callable[[Any], int] = count_stored
