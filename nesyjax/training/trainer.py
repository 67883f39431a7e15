"""The one gradient step, under a `Strategy`, and a task's worth of such steps."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from nesyjax.core.batching import host_rng
from nesyjax.core.compiling import once_jit
from nesyjax.core.inputs import take
from nesyjax.core.records import Info, Key
from nesyjax.core.tracing import is_traced
from nesyjax.errors import Diverged, InputError
from nesyjax.nets.network import ModelState, Network, Params, Variables
from nesyjax.training.config import TrainingConfig, augment_of
from nesyjax.training.contexts import Batch, ModelStateTracker, StepContext
from nesyjax.training.loop import (
    BatchSource,
    TrainState,
    apply_gradients,
    make_loop,
    shuffled_batches,
)
from nesyjax.training.strategy import Plan, Strategy

_AUGMENTATION = 2**31  # folded into a step's key; hooks fold in small numbers


class Progress(NamedTuple):
    """What each step changes. `seen` counts the task's examples so far."""

    state: TrainState
    model_state: ModelState
    seen: Any


class Conditions(NamedTuple):
    """What all steps of a task read. A `size` of 0 is unknown; the rest is from the plan."""

    task: Any
    allowed: Any
    size: Any
    fixed: Any
    stored: Any


class Training(NamedTuple):
    """A network in the middle of a task."""

    progress: Progress
    conditions: Conditions

    @property
    def variables(self) -> Variables:
        return Variables(self.progress.state.params, self.progress.model_state)


class Trainer:
    """Trains a network. It holds compiled functions, and no state."""

    def __init__(self, config: TrainingConfig, network: Network, strategy: Strategy) -> None:
        self.config = config
        self.network = network
        self.strategy = strategy
        self.augment = augment_of(config)
        self.optimiser = config.make_optimiser()
        self.init_optimiser = jax.jit(self.optimiser.init)
        self._compiled_step = jax.jit(self._step)
        self._lone_step = once_jit(self._step)  # for a size that comes once
        self._loop = make_loop(self._compiled_step)

    def begin(
        self,
        variables: Variables,
        allowed: np.ndarray,
        size: int | None,
        plan: Plan = Plan(),  # noqa: B008 (it is immutable)
        task: int = 0,
        optimiser_state: optax.OptState | None = None,
    ) -> Training:
        """`allowed` marks each task's outputs. The optimiser's state is fresh by default."""
        params, model_state = variables
        if optimiser_state is None:
            optimiser_state = self.init_optimiser(params)
        state = TrainState(params, optimiser_state, plan.running)
        conditions = np.int32(task), allowed, np.float32(size or 0), plan.fixed, plan.stored
        return Training(Progress(state, model_state, np.int32(0)), Conditions(*conditions))

    def step(
        self, key: Key, training: Training, batch: Batch, extras: Mapping[str, Any]
    ) -> tuple[Training, Info]:
        progress, info = self._compiled_step(key, *training, batch=batch, extras=extras)
        return training._replace(progress=progress), info

    def source(self, key: Key, data: Any) -> BatchSource:
        """A task's batches, in the order that `key` gives."""
        steps = self.config.steps_for(len(jax.tree.leaves(data)[0]))
        return shuffled_batches(host_rng(key), data, steps, self.config.batch_size)

    def batches(self, order_key: Key, train_key: Key, data: Any) -> Iterator[tuple[Key, Any]]:
        """The key and the batch of each step that `fit` takes on `source(order_key, data)`."""
        for index, rows in enumerate(self.source(order_key, data).rows):
            yield jax.random.fold_in(train_key, index), take(data, rows)

    def fit(
        self,
        key: Key,
        training: Training,
        source: BatchSource,
        extras: Mapping[str, Any],
        replay: BatchSource | None = None,
    ) -> tuple[Training, Info]:
        """A step for each batch of `source`. `extras` have the same rows as its data."""
        sources = {"batch": source, "extras": BatchSource(extras, source.rows)}
        if replay is not None:
            sources["replay"] = replay
        convolutional = any(leaf.ndim > 2 for leaf in jax.tree.leaves(training.variables.params))
        progress, info = self._loop(key, *training, sources, convolutional)
        return training._replace(progress=progress), info

    def in_order(
        self, key: Key, training: Training, data: Batch, extras: Mapping[str, Any], batch_size: int
    ) -> tuple[Training, Info]:
        """One pass. Step i gets `fold_in(key, i)`, and the last batch may be short."""
        steps, rest = divmod(len(data.y), batch_size)
        rows = np.arange(steps * batch_size).reshape(steps, batch_size)
        training, info = self.fit(key, training, BatchSource(data, rows), extras)
        if not rest:
            return training, info
        last = take((data, extras), slice(-rest, None))
        progress, info = self._lone_step(jax.random.fold_in(key, steps), *training, *last)
        return training._replace(progress=progress), info

    def _step(
        self,
        key: Key,
        progress: Progress,
        conditions: Conditions,
        batch: Batch,
        extras: Mapping[str, Any],
        replay: Batch | None = None,
    ) -> tuple[Progress, Info]:
        strategy, network, params = self.strategy, self.network, progress.state.params
        step = self._context(key, progress, conditions, batch, extras, replay)

        def loss_of(params: Params) -> tuple[Array, Any]:
            own = dataclasses.replace(step, tracker=ModelStateTracker(progress.model_state))
            found = strategy.loss(network.where_frozen(jax.lax.stop_gradient(params), params), own)
            loss, aux = found if isinstance(found, tuple) else (found, {})
            return loss, (aux, own.tracker.model_state)

        def penalty_of(params: Params) -> Array:
            free = network.where_frozen(jax.lax.stop_gradient(params), params)
            return strategy.penalty(free, step) if strategy.penalty else jnp.zeros(())

        (loss, (aux, model_state)), loss_gradient = jax.value_and_grad(loss_of, has_aux=True)(
            params
        )
        value, gradient = loss, loss_gradient
        if strategy.penalty is not None:
            penalty, penalty_gradient = jax.value_and_grad(penalty_of)(params)
            value, gradient = loss + penalty, jax.tree.map(jnp.add, gradient, penalty_gradient)
        gradient = strategy.change_gradient(gradient, params, step)
        # Line searches and Polyak steps read the extra arguments.
        state = apply_gradients(
            self.optimiser,
            progress.state,
            gradient,
            value=value,
            grad=gradient,
            value_fn=lambda params: loss_of(params)[0] + penalty_of(params),
        )
        stepped = network.where_frozen(params, state.params)  # weight decay moves them too
        running = strategy.after_loss(progress.state.extra, aux, step)
        running = strategy.after_step(running, loss_gradient, params, stepped)
        state = TrainState(stepped, state.optimiser, running)
        return Progress(state, model_state, progress.seen + len(batch.y)), _info(loss, aux)

    def _context(
        self,
        key: Key,
        progress: Progress,
        conditions: Conditions,
        batch: Batch,
        extras: Mapping[str, Any],
        replay: Batch | None,
    ) -> StepContext:
        if conditions.stored is not None:
            replay = conditions.stored.batch_after(progress.seen, like=batch)

        def augmented(examples: Any, index: int) -> Any:
            if examples is None or not self.augment:
                return examples
            own_key = jax.random.fold_in(key, _AUGMENTATION + index)
            return examples._replace(x=self._augment(own_key, examples.x))

        return StepContext(
            key=key,
            task=conditions.task,
            size=jnp.where(conditions.size > 0, conditions.size, progress.seen + len(batch.y)),
            allowed=conditions.allowed,
            fixed=conditions.fixed,
            running=progress.state.extra,
            batch=augmented(batch, 0),
            unaugmented=batch,
            extras=extras,
            replay=augmented(replay, 1),
            augment=self._augment,
            network=self.network,
            tracker=ModelStateTracker(progress.model_state),
        )

    def _augment(self, key: Key, x: Array) -> Array:
        augmented = self.augment(key, x) if self.augment else x
        if (shape := getattr(augmented, "shape", None)) != x.shape:
            raise InputError(f"augment must keep the batch's shape {x.shape}; it gave {shape}")
        return augmented


def require_converged(training: Training) -> None:
    """On the host, refuses weights that are not finite."""
    if is_traced(training):
        return
    state, model_state, _ = training.progress
    # An optimiser's scalars may be infinite by design, as a best loss so far is.
    moments = [leaf for leaf in jax.tree.leaves(state.optimiser) if np.ndim(leaf)]
    for leaf in jax.tree.leaves((state.params, state.extra, model_state, moments)):
        if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) and not np.isfinite(leaf).all():
            raise Diverged("training diverged: lower learning_rate, or scale the inputs down")


def _info(loss: Array, aux: Any) -> Info:
    named = aux.items() if isinstance(aux, Mapping) else ()
    scalars = {name: value for name, value in named if getattr(value, "shape", None) == ()}
    return scalars | {"loss": loss}
