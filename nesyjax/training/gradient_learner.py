"""One network, trained on task after task under a `Strategy`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from nesyjax.core.inputs import extras_of, features_of
from nesyjax.core.learner import make_learner
from nesyjax.core.readout import read_scores, readout_of
from nesyjax.core.records import Examples, Footprint, Head, Info, Key, Learner, Outputs, Spec, State
from nesyjax.core.traceable import Traceable
from nesyjax.errors import InputError
from nesyjax.nets.classifier import count_parameters
from nesyjax.nets.mlp import init_scheme_of
from nesyjax.nets.network import ModelState, Params, Variables
from nesyjax.training.config import GradientConfig, restart_of
from nesyjax.training.contexts import Batch, TaskContext
from nesyjax.training.growth import (
    carried_over,
    resize_heads,
    resize_moments,
    with_new_outputs,
)
from nesyjax.training.heads import HeadLayout, Heads, heads_of, layout_of
from nesyjax.training.reservoir import pad_reservoirs, trim_reservoirs
from nesyjax.training.strategy import Logits, Plan, Strategy
from nesyjax.training.trainer import Trainer, Training, require_converged


class GradientMemory(NamedTuple):
    """Between tasks."""

    params: Params
    optimiser: optax.OptState
    kept: Any
    model_state: ModelState


class MemoryInTask(NamedTuple):
    training: Training
    kept: Any


class _TaskKeys(NamedTuple):
    head: Key
    order: Key
    before_task: Key
    train: Key
    after_task: Key


def gradient_learner(
    name: str,
    config: GradientConfig,
    rule: Strategy,
    *,
    head: Head | None = None,
    **fields: Any,
) -> Learner:
    """Makes a `Learner` of a strategy, with both layers, for any network and any scenario.

    Args:
        name: how results call the method.
        config: a `GradientConfig`, or a dataclass that extends it.
        rule: the `Strategy`: how the method differs from fine-tuning.
        head: the outputs to have in the `task` scenario, whatever the spec says.
        **fields: any other field of `Learner`, such as `refusal`.

    Example:
        >>> import jax, nesyjax
        >>> def decay(params, step):
        ...     return 1e-4 * sum((weights**2).sum() for weights in jax.tree.leaves(params))
        >>> config = nesyjax.GradientConfig(hidden=(32,))
        >>> nesyjax.gradient_learner("decayed", config, nesyjax.Strategy(penalty=decay)).name
        'decayed'
    """
    method = GradientMethod(config, rule, head)
    return make_learner(
        name=name,
        config=config,
        init=method.init,
        learn=method.learn,
        traceable=Traceable(
            begin_task=method.begin_task,
            step=method.step,
            end_task=method.end_task,
            forward=method.forward,
            batches=method.batches,
            many_steps=method.many_steps,
            extra_fields=True,
        ),
        derive=("task_scores", "marginal"),
        training_group=method.layout,
        footprint=method.footprint,
        compact=method.compact,
        expand=method.expand,
        **fields,
    )


class GradientMethod:
    """The functions of a gradient learner, as `make_learner` takes them. It holds no state."""

    def __init__(self, config: GradientConfig, strategy: Strategy, head: Head | None) -> None:
        self.config = config
        self.strategy = strategy
        self.head = head
        self.network = config.classifier
        self.trainer = Trainer(config, self.network, strategy)
        self._more_params = jax.jit(strategy.more_params)

    def layout(self, spec: Spec) -> HeadLayout:
        own = dataclasses.replace(spec, head=self.head or spec.head)
        return layout_of(own, self.config.unseen_labels)

    def init(self, key: Key, spec: Spec) -> GradientMemory:
        params, model_state = self.network.init(key, spec.shape, 1)
        params = {**params, **self._more_params(params)}
        # Only the structure matters, since the first task starts the optimiser.
        shapes = self.trainer.init_optimiser.eval_shape(params)
        moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        moments = resize_moments(moments, params, 0)
        params = resize_heads(params, 0)
        return GradientMemory(params, moments, self.strategy.init(params, spec), model_state)

    def begin_task(self, key: Key, state: State, size: int | None) -> MemoryInTask:
        memory, plan = self._begin(_keys_of(key), state, size, None)
        if plan.feed is not None or plan.replay is not None:
            raise InputError("this method plans its batches on the host, so it needs learn")
        return memory

    def step(self, key: Key, state: State, batch: Examples) -> tuple[MemoryInTask, Info]:
        data = _batch_of(batch, self._heads(state))
        training, info = self.trainer.step(key, state.memory.training, data, extras_of(batch))
        return state.memory._replace(training=training), info

    def many_steps(
        self, key: Key, state: State, examples: Examples, batch_size: int
    ) -> tuple[MemoryInTask, Info]:
        data, extras = _batch_of(examples, self._heads(state)), extras_of(examples)
        training, info = self.trainer.in_order(key, state.memory.training, data, extras, batch_size)
        return state.memory._replace(training=training), info

    def end_task(self, key: Key, state: State, examples: Examples | None) -> GradientMemory:
        progress, conditions = state.memory.training
        plan = Plan(fixed=conditions.fixed, running=progress.state.extra)
        return self._end(_keys_of(key), state, examples, plan)

    def batches(self, key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Any]]:
        keys = _keys_of(key)
        return self.trainer.batches(keys.order, keys.train, examples)

    def learn(self, key: Key, state: State, examples: Examples) -> tuple[GradientMemory, Info]:
        keys = _keys_of(key)
        memory, plan = self._begin(keys, state, len(examples.y), examples)
        source, extras = plan.feed, dict[str, Any]()
        if source is None:
            source = self.trainer.source(keys.order, _batch_of(examples, self._heads(state)))
            extras = extras_of(examples)
        training, info = self.trainer.fit(keys.train, memory.training, source, extras, plan.replay)
        trained = State(state.syllabus, memory._replace(training=training))
        return self._end(keys, trained, examples, plan), info

    def forward(self, key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        heads, syllabus = self._heads(state), state.syllabus
        if task is None and not heads.needs_task:
            output_of = heads.of_labels()[0]
            classes, outputs = syllabus.seen, output_of[list(syllabus.seen)].tolist()
        else:
            task = len(syllabus.tasks) - 1 if task is None else task
            classes, outputs = syllabus.tasks[task], heads.outputs[task]
        readout = readout_of(syllabus, classes, outputs, score_tasks=task is None)
        logits = self._logits(key, state, np.isin(np.arange(heads.capacity), outputs))
        return lambda x: read_scores(readout, logits(features_of(x)))

    def compact(self, state: State) -> GradientMemory:
        memory = _resized(state.memory, self._heads(state).used)
        return memory._replace(kept=trim_reservoirs(memory.kept))

    def expand(self, state: State) -> GradientMemory:
        memory = _resized(state.memory, self._heads(state).capacity)
        return memory._replace(kept=pad_reservoirs(memory.kept))

    def footprint(self, state: State) -> Footprint:
        params = resize_heads(_variables(state).params, self._heads(state).used)
        return Footprint(count_parameters(params), self.strategy.stored_examples(state.memory.kept))

    def _heads(self, state: State) -> Heads:
        return heads_of(state.syllabus, self.layout(state.syllabus.spec))

    def _begin(
        self, keys: _TaskKeys, state: State, size: int | None, examples: Examples | None
    ) -> tuple[MemoryInTask, Plan]:
        heads = self._heads(state)
        in_use = _resized(state.memory, heads.earlier().used)  # spare rows may have drifted
        params, kept = resize_heads((in_use.params, in_use.kept), heads.capacity)
        params = with_new_outputs(keys.head, params, heads, init_scheme_of(self.network.body))
        context = self._context(keys.before_task, heads, in_use.model_state, size, examples)
        plan = self.strategy.before_task(context, params, kept)
        start = params if plan.start is None else plan.start
        moments = self.trainer.init_optimiser(start)
        if context.task and restart_of(self.config) != "optimiser":
            schedules_too = restart_of(self.config) == "nothing"
            moments = carried_over(in_use.optimiser, moments, start, schedules_too)
        variables = Variables(start, in_use.model_state)
        training = self.trainer.begin(variables, heads.allowed(), size, plan, context.task, moments)
        return MemoryInTask(training, kept), plan

    def _end(
        self, keys: _TaskKeys, state: State, examples: Examples | None, plan: Plan
    ) -> GradientMemory:
        training, kept = state.memory
        require_converged(training)
        trained, model_state, _ = training.progress
        size = None if examples is None else len(examples.y)
        context = self._context(keys.after_task, self._heads(state), model_state, size, examples)
        kept = self.strategy.after_task(context, trained, plan, kept)
        return GradientMemory(trained.params, trained.optimiser, kept, model_state)

    def _context(
        self,
        key: Key,
        heads: Heads,
        model_state: ModelState,
        size: int | None,
        examples: Examples | None,
    ) -> TaskContext:
        countable = size is not None or self.config.epochs is None
        return TaskContext(
            task=len(heads.outputs) - 1,
            heads=heads,
            network=self.network,
            model_state=model_state,
            examples=None if examples is None else _batch_of(examples, heads),
            extras=extras_of(examples),
            planned_steps=self.config.steps_for(size or 0) if countable else None,
            source_key=key,
        )

    def _logits(self, key: Key, state: State, wanted: np.ndarray) -> Logits:
        strategy = self.strategy
        params, model_state = _variables(state)
        if not state.syllabus.in_task:
            params = strategy.test_params(params, state.memory.kept)
        params, model_state = jax.device_put((params, model_state))
        if strategy.test_logits is not None:
            return functools.partial(strategy.test_logits, key, params, wanted)
        if strategy.predictor is not None:
            return strategy.predictor(key, params, model_state, wanted, state.syllabus.spec.shape)
        return functools.partial(self.network.logits, params, model_state)


def _keys_of(key: Key) -> _TaskKeys:
    return _TaskKeys(*jax.random.split(key, len(_TaskKeys._fields)))


def _variables(state: State) -> Variables:
    memory = state.memory
    if state.syllabus.in_task:
        return memory.training.variables
    return Variables(memory.params, memory.model_state)


def _batch_of(examples: Examples, heads: Heads) -> Batch:
    """Outputs in place of classes. A class of several tasks counts for the newest of them."""
    return Batch(features_of(examples.x), *heads.targets_and_tasks(examples.y))


def _resized(memory: GradientMemory, outputs: int) -> GradientMemory:
    params, kept = resize_heads((memory.params, memory.kept), outputs)
    moments = resize_moments(memory.optimiser, memory.params, outputs)
    return GradientMemory(params, moments, kept, memory.model_state)
