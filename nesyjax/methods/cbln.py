"""CBLN: Li, Barnaghi, Enshaeifar and Ganz, "Continual Learning Using Bayesian Neural Networks"."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from nesyjax.base import Examples, Footprint, Info, Inputs, Key, Learner, Spec, State, Syllabus
from nesyjax.batching import capacity_for, host_rng
from nesyjax.bayes.em import MergeSettings
from nesyjax.bayes.gaussians import Gaussians
from nesyjax.bayes.mixture import (
    Mixture,
    add_task,
    empty_mixture,
    merge_mixture,
    pack_mixture,
    unpack_mixture,
)
from nesyjax.bayes.network import BayesianSettings, Beliefs, bayesian_network, count_weights
from nesyjax.bayes.uncertainty import MEASURES, Uncertainty
from nesyjax.bayes.variational import posterior_of
from nesyjax.errors import InputError, require_choice
from nesyjax.inputs import features_of
from nesyjax.learner import configured_by, make_learner
from nesyjax.training import shuffled_feed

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
    """

    hidden: tuple[int, ...] = (10, 10)
    merge: str | Merge = "sequential"
    uncertainty: str | Uncertainty = "variance"

    def __post_init__(self) -> None:
        BayesianSettings.__post_init__(self)
        MergeSettings.__post_init__(self)
        if not callable(self.merge):
            require_choice("merge", self.merge, ("sequential", "parallel", "none"))
        if not callable(self.uncertainty):
            require_choice("uncertainty", self.uncertainty, MEASURES)


class CblnMemory(NamedTuple):
    merged: Mixture
    unmerged: Mixture  # empty unless merging is parallel
    outputs: np.ndarray  # [tasks]: how many labels were known when each task was learnt


@configured_by(CblnConfig)
def cbln(config: CblnConfig) -> Learner:
    """A Bayesian network for each task, merged weight by weight; the surest one answers.

    Every known label has an output that takes part in training, whether or not the task has that
    class. A task's score is the negated uncertainty of its network. `CblnConfig` has the settings.
    """
    measure = config.uncertainty
    network = bayesian_network(config, measure if callable(measure) else MEASURES[measure])
    prior = Gaussians(*np.float32([0, config.prior_deviation]))  # type: ignore[arg-type, misc]
    merge, flatten = _merge_function(config), jax.jit(posterior_of)

    def init(key: Key, spec: Spec) -> CblnMemory:
        return CblnMemory(empty_mixture(), empty_mixture(), np.zeros(0, np.int32))

    def learn(key: Key, state: State, examples: Examples) -> tuple[CblnMemory, Info]:
        start_key, order_key, train_key, merge_key = jax.random.split(key, 4)
        (x, y), syllabus, memory = examples, state.syllabus, state.memory
        shape, outputs = syllabus.spec.shape, len(syllabus.labels)
        allowed = _first_outputs(syllabus, outputs)
        data = (features_of(x), y, np.zeros_like(y))
        feed = shuffled_feed(host_rng(order_key), data, config.steps_for(len(y)), config.batch_size)
        params = network.fresh(start_key, shape, len(allowed))
        params, loss = network.train(train_key, params, prior, len(y), allowed[None], feed)

        weights = count_weights(config.body, shape, outputs)
        posterior = jax.tree.map(lambda values: np.asarray(values)[:weights], flatten(params))
        parallel = config.merge == "parallel"
        grown = add_task(memory.unmerged if parallel else memory.merged, posterior)
        merged = merge(merge_key, grown)
        unmerged = grown if parallel else memory.unmerged
        memory = CblnMemory(merged, unmerged, np.append(memory.outputs, np.int32(outputs)))
        return memory, {"loss": loss, "parameters": merged.parameters}

    def believe(key: Key, state: State, x: Inputs, task: int) -> Beliefs:
        mixture = state.memory.merged
        posterior = Gaussians(mixture.mean[task], mixture.deviation[task])
        allowed = _first_outputs(state.syllabus, state.memory.outputs[task])
        return network.believe(jax.random.fold_in(key, task), posterior, allowed, features_of(x))

    def predict(key: Key, state: State, x: Inputs, task: int) -> np.ndarray:
        classes = state.syllabus.tasks[task]
        own = believe(key, state, x, task).probabilities[:, classes] + np.float32(1e-30)
        return state.syllabus.spread(own / own.sum(axis=1, keepdims=True), classes)

    def task_scores(key: Key, state: State, x: Inputs) -> np.ndarray:
        tasks = range(len(state.syllabus.tasks))
        return -np.stack([believe(key, state, x, task).uncertainty for task in tasks])

    return make_learner(
        name="cbln",
        config=config,
        init=init,
        learn=learn,
        predict=predict,
        task_scores=task_scores,
        footprint=lambda state: Footprint(state.memory.merged.parameters),
        compact=functools.partial(_map_mixtures, pack_mixture),
        expand=functools.partial(_map_mixtures, unpack_mixture),
    )


def _first_outputs(syllabus: Syllabus, count: int) -> np.ndarray:
    """Marks the outputs in use, among those of a network with spare ones."""
    reserved = len(syllabus.spec.labels) or syllabus.spec.tasks * syllabus.spec.task_classes
    return np.arange(capacity_for(count, reserved)) < count


def _merge_function(config: CblnConfig) -> Merge:
    if callable(config.merge):
        return functools.partial(_checked_merge, config.merge)
    if config.merge == "none":
        return lambda key, mixture: mixture
    names = [field.name for field in dataclasses.fields(MergeSettings)]
    settings = MergeSettings(**{name: getattr(config, name) for name in names})
    return functools.partial(merge_mixture, settings=settings)


def _checked_merge(merge: Merge, key: Key, mixture: Mixture) -> Mixture:
    result = merge(key, Mixture(*(table.copy() for table in mixture)))
    if not isinstance(result, Mixture) or any(np.shape(t) != mixture.owner.shape for t in result):
        raise InputError("merge must return a Mixture of the shape that it was given")
    tables = zip(result, mixture, strict=True)
    merged = Mixture(*(np.asarray(new, old.dtype) for new, old in tables))
    in_range = (merged.owner <= np.arange(len(merged.owner))[:, None]).all()
    present = merged.owner >= 0
    if not in_range or any(
        (kept != table)[present].any()
        for kept, table in zip(unpack_mixture(pack_mixture(merged)), merged, strict=True)
    ):
        raise InputError("merge must give tasks with one owner the same Gaussian as that owner")
    return merged


def _map_mixtures(convert: Callable, state: State) -> CblnMemory:
    merged, unmerged, outputs = state.memory
    return CblnMemory(convert(merged), convert(unmerged), outputs)
