"""Joins a generative model, which finds the task, with CBLN's merged Bayesian networks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from nesyjax.core.batching import resize
from nesyjax.core.evidence import (
    HeldOut,
    LogWeights,
    fit_inverse_temperatures,
    held_out,
    product_of_experts,
    read_evidence,
)
from nesyjax.core.inputs import features_of, take
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method
from nesyjax.core.records import Examples, Footprint, Info, Inputs, Key, Outputs, Spec, State
from nesyjax.methods.cbln.mixture import pack_mixture, unpack_mixture
from nesyjax.methods.nesybicl.reasoner import attribute_counts
from nesyjax.methods.routed.experts import CountedExamples, Experts, ExpertSettings, MergedNetworks
from nesyjax.nets.classifier import count_parameters

_NETWORK_ALONE = np.array([0, 1])  # the inverse temperatures that ignore the generative model
_GENERATIVE_ALONE = np.array([1, 0])
_NO_NETWORK = np.array([0, 0])  # marks a task that got none; no fit gives this pair


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generative:
    """The generative half of a hybrid. Its functions get a state whose memory is its own.

    Attributes:
        init: `(spec) -> memory` before any task.
        fit: `(key, state, examples, held) -> (memory, log-weights of the tested examples)`. With
            `None` for those, `score` gives them.
        score: `(state, x, task or None) -> (log-weights, novelty)`. Given a task, the novelty may
            be `None`.
        parameters: `(memory) -> count`.
        inputs: `(memory, x, task) -> array` for that task's network; by default the features.
        adds_little: `(state) ->` whether the newest task is too small or too familiar to need a
            network. Networks would otherwise pile up while classes return.
    """

    init: Callable[[Spec], Any]
    fit: Callable[[Key, State, Examples, HeldOut], tuple[Any, LogWeights | None]]
    score: Callable[[State, Any, int | None], tuple[LogWeights, Any]]
    parameters: Callable[[Any], int]
    inputs: Callable[[Any, Inputs, int], np.ndarray] = lambda memory, x, task: features_of(x)
    adds_little: Callable[[State], bool] = lambda state: False


class HybridMemory(NamedTuple):
    generative: Any
    networks: MergedNetworks
    inverse_temperatures: Float[np.ndarray, "tasks 2"]


def hybrid_learner(
    half: Generative, config: ExpertSettings, integration_weight: float = 0.0, **fields: Any
) -> Learner:
    """Returns the learner with p(class | x) = Σ p(task | x) · p(class | x, task), over the tasks.

    The first factor is the generative model's. The second is a product of experts,
    ∝ generativeᵃ · networkᵇ, whose inverse temperatures are fitted on examples that the network
    did not train on. `fields` go to its `Method`.
    """
    experts = Experts(config, integration_weight)
    fields.setdefault("chunk_size", None)

    def fit(key: Key, state: State, examples: Examples) -> tuple[HybridMemory, Info]:
        held_key, train_key, ask_key = jax.random.split(key, 3)
        syllabus, (_, networks, pairs) = state
        x, y, task = examples.x, examples.y, len(syllabus.tasks) - 1
        held, fit_key = held_out(held_key, x, y), jax.random.fold_in(held_key, 1)
        generative, first = half.fit(fit_key, generative_state(state), examples, held)

        def finish(networks: MergedNetworks, pair: np.ndarray) -> tuple[HybridMemory, Info]:
            return HybridMemory(generative, networks, np.vstack([pairs, pair])), {}

        needless = half.adds_little(State(syllabus, generative)) and not config.network_alone
        if needless or len(syllabus.tasks[-1]) == 1:
            return finish(networks, _NO_NETWORK)
        inputs = half.inputs(generative, x, task)
        counts = attribute_counts(x.objects) if integration_weight else np.zeros((len(y), 1), "f4")
        data = take(CountedExamples(inputs, y, counts), ~held.hidden)
        networks = experts.learn(train_key, State(syllabus, networks), data)
        if config.network_alone:
            return finish(networks, _NETWORK_ALONE)
        row, tested = _have_networks(pairs).sum(), held.tested
        second = experts.ask(ask_key, State(syllabus, networks), task, row, inputs[tested])
        if not tested.any():  # there is nothing to score, and the prior alone decides
            first = np.zeros_like(second)
        elif first is None:
            first, _ = half.score(State(syllabus, generative), take(x, tested), task)
        targets = np.searchsorted(syllabus.tasks[-1], y[tested])
        return finish(networks, fit_inverse_temperatures(first, second, targets))

    def apply(key: Key, state: State, x: Inputs, task: int | None) -> Outputs:
        syllabus, (generative, networks, stored) = state
        first, novelty = half.score(generative_state(state), x, task)
        have = _have_networks(stored)

        def second(asked: int, rows: np.ndarray) -> LogWeights:
            inputs = half.inputs(generative, take(x, rows), asked)
            return experts.ask(key, State(syllabus, networks), asked, have[:asked].sum(), inputs)

        pairs = np.where(have[:, None], stored, _GENERATIVE_ALONE)
        evidence = product_of_experts(syllabus, task, first, second, pairs)
        return read_evidence(syllabus, task, evidence, novelty)

    def convert(mixture: Callable, state: State) -> HybridMemory:
        networks = state.memory.networks
        return state.memory._replace(networks=networks._replace(merged=mixture(networks.merged)))

    def init(key: Key, spec: Spec) -> HybridMemory:
        return HybridMemory(half.init(spec), experts.init(key, spec), np.zeros((0, 2)))

    def footprint(state: State) -> Footprint:
        generative, networks, _ = state.memory
        weights = networks.merged.parameters + count_parameters(networks.frozen)
        return Footprint(half.parameters(generative) + weights)

    return Learner(
        Method(
            config=config,
            init=init,
            fit=fit,
            apply=apply,
            detects_novelty=True,
            task_info=lambda state: state.memory.networks.merged.count_parameters(),
            footprint=footprint,
            compact=functools.partial(convert, pack_mixture),
            expand=functools.partial(convert, unpack_mixture),
            **fields,
        )
    )


def generative_state(state: State) -> State:
    """Returns a hybrid's state with only the memory of its generative half."""
    return State(state.syllabus, state.memory.generative)


def ignore_networks(memory: HybridMemory, tasks: list[int]) -> HybridMemory:
    """Stops asking these tasks' networks, which stay in the mixture. A new task has none."""
    pairs = resize(
        memory.inverse_temperatures, max(len(memory.inverse_temperatures), max(tasks) + 1)
    )
    pairs = np.array(pairs)
    pairs[tasks] = np.where(_have_networks(pairs[tasks])[:, None], _GENERATIVE_ALONE, _NO_NETWORK)
    return memory._replace(inverse_temperatures=pairs)


def _have_networks(pairs: Float[np.ndarray, "tasks 2"]) -> Bool[np.ndarray, " tasks"]:
    return (pairs != _NO_NETWORK).any(axis=1)
