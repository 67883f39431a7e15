"""CBLN: Li, Barnaghi, Enshaeifar and Ganz, "Continual Learning Using Bayesian Neural Networks"."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nesyjax.core.batching import host_rng, map_chunks
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of, take
from nesyjax.core.learner import make_learner
from nesyjax.core.readout import Readout, label_capacity, read_scores, readout_of
from nesyjax.core.records import (
    Examples,
    Footprint,
    Info,
    Inputs,
    Key,
    Learner,
    Outputs,
    Spec,
    State,
    Syllabus,
)
from nesyjax.core.traceable import Traceable
from nesyjax.core.tracing import array_namespace
from nesyjax.errors import InputError, require_choice, require_flag
from nesyjax.methods.cbln.alignment import nearest_order, reordered
from nesyjax.methods.cbln.config import BayesianSettings
from nesyjax.methods.cbln.em import MergeSettings
from nesyjax.methods.cbln.gaussians import Gaussians
from nesyjax.methods.cbln.mixture import (
    Mixture,
    add_task,
    checked_merge,
    empty_mixture,
    merge_mixture,
    pack_mixture,
    unpack_mixture,
)
from nesyjax.methods.cbln.predictive import (
    MakePredictive,
    Posterior,
    Predictive,
    posterior_predictive,
)
from nesyjax.methods.cbln.trainer import BayesianTrainer
from nesyjax.methods.cbln.uncertainty import MEASURES, Uncertainty
from nesyjax.nets.network import ModelState
from nesyjax.training.contexts import only_task
from nesyjax.training.per_task import appended, no_tasks_like
from nesyjax.training.trainer import require_converged

Merge = Callable[[Key, Mixture], Mixture]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CblnConfig(BayesianSettings, MergeSettings):
    """Settings of `cbln`, beside those of `BayesianSettings` and `MergeSettings`.

    Attributes:
        merge: "sequential" folds each new task into the mixture; "parallel" merges all tasks at
            once, so it also keeps them unmerged; "none" merges nothing. A function
            `(key, mixture) -> mixture` is used like "sequential".
        uncertainty: "variance", "entropy", "mutual_information", or a JAX function from
            probabilities `[draws, examples, classes]` to `[examples]`.
        align: before the merge, put the new network's hidden units in the order that matches the
            merged ones best. "random" is its control, a random order. Neither is in the paper.
        same_start: every task's network starts from the same weights; the other control.
    """

    hidden: tuple[int, ...] = (10, 10)
    merge: str | Merge = "sequential"
    uncertainty: str | Uncertainty = "variance"
    align: bool | str = False
    same_start: bool = False

    def __post_init__(self) -> None:
        BayesianSettings.__post_init__(self)
        MergeSettings.__post_init__(self)
        if not callable(self.merge):
            require_choice("merge", self.merge, ("sequential", "parallel", "none"))
        if not callable(self.uncertainty):
            require_choice("uncertainty", self.uncertainty, MEASURES)
        if not isinstance(self.align, bool) and self.align != "random":
            raise InputError(f'align must be True, False or "random"; got {self.align!r}')
        if self.align and self.network is not None:
            raise InputError("align knows the units of the default MLP alone, not of a network")
        require_flag("same_start", self.same_start)


class CblnMemory(NamedTuple):
    merged: Mixture
    unmerged: Mixture  # empty unless merging is parallel
    outputs: np.ndarray  # [tasks]: how many labels were known when each task was learnt
    model_states: ModelState  # each task's own, such as its BatchNorm statistics
    training: Any = None  # a `Training`, within a task
    start: Any = None  # under `same_start`, the data of the key that draws every network


@configured_by(CblnConfig)
def cbln(config: CblnConfig) -> Learner:
    """A Bayesian neural network for each task, merged weight by weight; the surest one answers.

    Every known label has an output that takes part in training, whether or not the task has that
    class. A task's score is the negated uncertainty of its network. `end_task` merges on the host,
    so it cannot be traced; it needs no examples.

    Example:
        >>> import numpy as np, nesyjax
        >>> y = np.arange(200) % 4
        >>> stream = nesyjax.stream_from_arrays(3 * np.eye(4)[y], y, tasks=2)
        >>> learner = nesyjax.cbln(steps=200, learning_rate=0.01, draws=20)
        >>> nesyjax.compare(learner, stream)[0].a_all
        1.0

    Reference:
        Li, Barnaghi, Enshaeifar and Ganz, "Continual Learning Using Bayesian Neural Networks",
        https://arxiv.org/abs/1910.04112
    """
    measure, trainer = config.uncertainty, BayesianTrainer(config)
    predictive = posterior_predictive(config, measure if callable(measure) else MEASURES[measure])

    def init(key: Key, spec: Spec) -> CblnMemory:
        memory = _no_tasks(no_tasks_like(config.classifier.shapes(spec.shape, 1).model_state))
        return memory._replace(start=jax.random.key_data(key) if config.same_start else None)

    def begin_task(key: Key, state: State, size: int | None) -> CblnMemory:
        syllabus = state.syllabus
        if len(syllabus.labels) < 2:
            raise InputError(
                "a network with one output is never unsure, so cbln needs two labels or more; "
                "list those of later tasks in Spec.labels"
            )
        allowed = np.arange(label_capacity(syllabus)) < len(syllabus.labels)
        same = state.memory.start
        start = _keys_of(key).start if same is None else jax.random.wrap_key_data(same)
        training = trainer.begin_fresh(start, syllabus.spec.shape, allowed, size)
        return state.memory._replace(training=training)

    def step(key: Key, state: State, batch: Examples) -> tuple[CblnMemory, Info]:
        training, info = trainer.step(key, state.memory.training, only_task(*batch), {})
        return state.memory._replace(training=training), info

    def many_steps(key: Key, state: State, data: Examples, size: int) -> tuple[CblnMemory, Info]:
        training, info = trainer.in_order(key, state.memory.training, only_task(*data), {}, size)
        return state.memory._replace(training=training), info

    def in_training(state: State) -> Posterior:
        syllabus = state.syllabus
        return trainer.posterior(state.memory.training, syllabus.spec.shape, len(syllabus.labels))

    def end_task(key: Key, state: State, examples: Examples | None) -> CblnMemory:
        require_converged(state.memory.training)
        return _remember(config, key, state, in_training(state), len(state.syllabus.labels))

    def batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
        keys = _keys_of(key)
        return trainer.batches(keys.order, keys.train, examples)

    def learn(key: Key, state: State, examples: Examples) -> tuple[CblnMemory, Info]:
        keys, memory = _keys_of(key), begin_task(key, state, len(examples.y))
        source = trainer.source(keys.order, only_task(*examples))
        training, info = trainer.fit(keys.train, memory.training, source, {})
        memory = end_task(key, State(state.syllabus, memory._replace(training=training)), None)
        return memory, {**info, "parameters": memory.merged.parameters}

    def under_task(key: Key, state: State, task: int) -> Callable[[Any], tuple[Any, Any]]:
        """`x -> (log-probabilities among the task's classes, the task's score)`."""
        syllabus = state.syllabus
        training = syllabus.in_task and task == len(syllabus.tasks) - 1
        predict = task_predictive(
            predictive, key, state, task, in_training(state) if training else None
        )
        readout = readout_of(syllabus, syllabus.tasks[task], syllabus.tasks[task])
        return lambda x: _read(readout, predict(x))

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        def run(x: Any, task: int) -> tuple[Any, Any]:
            return under_task(key, state, task)(features_of(x))

        return lambda x: _surest(functools.partial(run, x), state.syllabus, task, jnp)

    def outputs(key: Key, state: State, x: Inputs, task: int | None) -> Outputs:
        # Task by task and not chunk by chunk, so that one task's draws are held at a time.
        def run(task: int) -> tuple[Any, Any]:
            return map_chunks(under_task(key, state, task), features_of(x))

        return _surest(run, state.syllabus, task, np)

    return make_learner(
        name="cbln",
        config=config,
        init=init,
        learn=learn,
        traceable=Traceable(
            begin_task=begin_task,
            step=step,
            end_task=end_task,
            forward=forward,
            batches=batches,
            many_steps=many_steps,
        ),
        outputs=outputs,
        derive=("task_scores",),
        footprint=lambda state: Footprint(state.memory.merged.parameters),
        compact=functools.partial(_map_mixtures, pack_mixture),
        expand=functools.partial(_map_mixtures, unpack_mixture),
    )


def task_predictive(
    predictive: MakePredictive, key: Key, state: State, task: int, training: Posterior | None = None
) -> Callable[[Any], Predictive]:
    """Of one task's merged network, or of the network that is still in `training`."""
    syllabus, memory = state
    posterior = training or _posterior_of(memory, task)
    outputs = len(syllabus.labels) if training else memory.outputs[task]
    allowed = array_namespace(outputs).arange(label_capacity(syllabus)) < outputs
    return predictive(jax.random.fold_in(key, task), posterior, allowed, syllabus.spec.shape)


def merge_afterwards(config: CblnConfig, keys: Sequence[Key], state: State) -> State:
    """From a state that was never merged, the one that `config` gives with the same keys."""
    unmerged = state.memory
    memory = _no_tasks(take(unmerged.model_states, slice(0)))._replace(start=unmerged.start)
    for task, key in enumerate(keys):
        weights, model_state = _posterior_of(unmerged, task)
        posterior = Posterior(take(weights, unmerged.merged.owner[task] >= 0), model_state)
        last_only = config.merge == "parallel" and task < len(keys) - 1  # it starts anew each time
        outputs = unmerged.outputs[task]
        so_far = State(state.syllabus, memory)
        memory = _remember(config, key, so_far, posterior, outputs, merge=not last_only)
    return State(state.syllabus, memory)


class _TaskKeys(NamedTuple):
    start: Key
    order: Key
    train: Key
    merge: Key


def _keys_of(key: Key) -> _TaskKeys:
    return _TaskKeys(*jax.random.split(key, len(_TaskKeys._fields)))


def _no_tasks(model_states: ModelState) -> CblnMemory:
    return CblnMemory(empty_mixture(), empty_mixture(), np.zeros(0, np.int32), model_states)


def _posterior_of(memory: CblnMemory, task: int) -> Posterior:
    weights = Gaussians(memory.merged.mean[task], memory.merged.deviation[task])
    return Posterior(weights, take(memory.model_states, task))


@jax.jit
def _read(readout: Readout, predictive: Predictive) -> tuple[Array, Array]:
    if predictive.uncertainty.ndim != 1:
        raise InputError("uncertainty must map [draws, examples, classes] to [examples]")
    return read_scores(readout, predictive.log_probs).log_probs, -predictive.uncertainty


def _surest(run: Callable[[int], Any], syllabus: Syllabus, task: int | None, xp: Any) -> Outputs:
    """Each example's answer under `task` or, with none, under the task with the best score."""
    log_probs, best = run(task or 0)
    scores = [best]
    for other in range(1, len(syllabus.tasks)) if task is None else ():
        own, score = run(other)
        log_probs = xp.where((score > best)[:, None], own, log_probs)
        best = xp.maximum(best, score)
        scores.append(score)
    return Outputs(log_probs[:, : len(syllabus.labels)], xp.stack(scores) if task is None else None)


def _remember(
    config: CblnConfig,
    key: Key,
    state: State,
    posterior: Posterior,
    outputs: int,
    merge: bool = True,
) -> CblnMemory:
    memory, parallel = state.memory, config.merge == "parallel"
    earlier, weights = memory.unmerged if parallel else memory.merged, posterior.weights
    if config.align and len(earlier.owner):
        shapes = config.classifier.shapes(state.syllabus.spec.shape, int(outputs)).params
        weights = _aligned(config, key, weights, shapes, earlier)
    grown = add_task(earlier, weights)
    return CblnMemory(
        merged=_merge_function(config)(_keys_of(key).merge, grown) if merge else grown,
        unmerged=grown if parallel else memory.unmerged,
        outputs=np.append(memory.outputs, np.int32(outputs)),
        model_states=appended(memory.model_states, posterior.model_state),
        start=memory.start,
    )


def _aligned(
    config: CblnConfig, key: Key, weights: Gaussians, shapes: Any, earlier: Mixture
) -> Gaussians:
    if config.align != "random":
        return reordered(weights, shapes, nearest_order(weights, earlier))
    rng = host_rng(key)
    return reordered(weights, shapes, lambda sources, slots: rng.permutation(len(slots)))


def _merge_function(config: CblnConfig) -> Merge:
    if callable(config.merge):
        return functools.partial(checked_merge, config.merge)
    if config.merge == "none":
        return lambda key, mixture: mixture
    return functools.partial(merge_mixture, settings=config.merge_settings())


def _map_mixtures(convert: Callable, state: State) -> CblnMemory:
    memory = state.memory
    return memory._replace(merged=convert(memory.merged), unmerged=convert(memory.unmerged))
