"""A network for each task: the plainest way to forget nothing."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from nesyjax.core.batching import capacity_for, resize
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of, take
from nesyjax.core.learner import make_learner
from nesyjax.core.readout import read_scores, readout_of
from nesyjax.core.records import Examples, Footprint, Info, Key, Learner, Outputs, Spec, State
from nesyjax.core.traceable import Traceable
from nesyjax.core.tracing import array_namespace
from nesyjax.nets.classifier import count_parameters
from nesyjax.nets.network import ModelState, Params
from nesyjax.training.config import GradientConfig
from nesyjax.training.gradient_learner import GradientMemory, GradientMethod, MemoryInTask
from nesyjax.training.penalties import zeros_like
from nesyjax.training.per_task import appended, no_tasks_like
from nesyjax.training.strategy import Strategy


class SeparateMemory(NamedTuple):
    """Bodies and model states have a first axis of tasks, and output layers join row by row."""

    body: Params
    head: Any
    model_states: ModelState
    newest: MemoryInTask | None = None


@configured_by(GradientConfig)
def separate(config: GradientConfig) -> Learner:
    """Trains a fresh network for each task and keeps them all. It must be told the task.

    Example:
        >>> import nesyjax
        >>> learner = nesyjax.separate(hidden=(32,))

    Reference:
        Rusu et al., "Progressive Neural Networks", of which this is the case with no lateral
        connections, https://arxiv.org/abs/1606.04671
    """
    single, network = GradientMethod(config, Strategy(), head="shared"), config.classifier

    def init(key: Key, spec: Spec) -> SeparateMemory:
        params, model_state = network.shapes(spec.shape, 1)
        no_rows = zeros_like(params["head"])[:0]
        return SeparateMemory(
            no_tasks_like(params.get("body", {})), no_rows, no_tasks_like(model_state)
        )

    def fresh(key: Key, state: State) -> State:
        return _alone(state, single.init(jax.random.split(key)[0], state.syllabus.spec))

    def kept(state: State, trained: GradientMemory) -> SeparateMemory:
        memory = state.memory
        rows = resize(trained.params["head"], len(state.syllabus.tasks[-1]))
        return SeparateMemory(
            appended(memory.body, trained.params.get("body", {})),
            array_namespace(memory.head, rows).concatenate([memory.head, rows]),
            appended(memory.model_states, trained.model_state),
        )

    def begin_task(key: Key, state: State, size: int | None) -> SeparateMemory:
        newest = single.begin_task(_train_key(key), fresh(key, state), size)
        return state.memory._replace(newest=newest)

    def step(key: Key, state: State, batch: Examples) -> tuple[SeparateMemory, Info]:
        newest, info = single.step(key, _alone(state, state.memory.newest), batch)
        return state.memory._replace(newest=newest), info

    def end_task(key: Key, state: State, examples: Examples | None) -> SeparateMemory:
        return kept(state, single.end_task(key, _alone(state, state.memory.newest), None))

    def batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
        return single.batches(_train_key(key), state, examples)

    def learn(key: Key, state: State, examples: Examples) -> tuple[SeparateMemory, Info]:
        trained, info = single.learn(_train_key(key), fresh(key, state), examples)
        return kept(state, trained), info

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        syllabus, memory = state
        task = len(syllabus.tasks) - 1 if task is None else task
        if syllabus.in_task and task == len(syllabus.tasks) - 1:
            return single.forward(key, _alone(state, memory.newest), 0)
        classes = syllabus.tasks[task]
        outputs = capacity_for(len(classes), syllabus.spec.task_classes)
        head = resize(memory.head[syllabus.rows_of(task)], outputs)
        params = {"body": take(memory.body, task), "head": head}
        variables = jax.device_put((params, take(memory.model_states, task)))
        readout = readout_of(syllabus, classes, range(len(classes)))
        return lambda x: read_scores(readout, network.logits(*variables, features_of(x)))

    return make_learner(
        name="separate",
        config=config,
        init=init,
        learn=learn,
        traceable=Traceable(
            begin_task=begin_task, step=step, end_task=end_task, forward=forward, batches=batches
        ),
        footprint=lambda state: Footprint(count_parameters((state.memory.body, state.memory.head))),
    )


def _train_key(key: Key) -> Key:
    return jax.random.split(key)[1]


def _alone(state: State, memory: Any) -> State:
    """The state of a learner that has had the newest task and no other."""
    return State(dataclasses.replace(state.syllabus, tasks=state.syllabus.tasks[-1:]), memory)
