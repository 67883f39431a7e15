"""A generative model that finds the task, joined with its merged Bayesian neural network."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from nesyjax.core.evidence import (
    LogWeights,
    fit_inverse_temperatures,
    held_out,
    product_of_experts,
    read_evidence,
)
from nesyjax.core.inputs import take
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method
from nesyjax.core.records import (
    Examples,
    Footprint,
    Info,
    Inputs,
    Key,
    Outputs,
    Spec,
    State,
    Syllabus,
)
from nesyjax.methods.cbln.mixture import pack_mixture, unpack_mixture
from nesyjax.methods.routed.experts import CountedExamples, Experts, ExpertSettings, MergedNetworks
from nesyjax.nets.classifier import count_parameters

_NETWORK_ALONE = np.array([0, 1])  # the inverse temperatures that ignore the generative model
_GENERATIVE_ALONE = np.array([1, 0])
_NO_NETWORK = np.array([0, 0])  # marks a task that got none; no fit gives this pair


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generative:
    """The generative half. Its functions get a state whose memory is its own.

    Attributes:
        empty: `(spec) ->` its memory before any task.
        extend: `(key, state, examples, held) -> (memory, evidence of the held-out examples)`.
        assess: `(state, x, task or None) -> (log-weights, novelty)`. Given a task, the novelty may
            be `None`.
        parameters: `(memory) -> count`.
        inputs: `(memory, x, task) -> array` for that task's network.
        counts: `(x) -> [examples, counts]` for the integration loss.
        adds_little: `(state) ->` whether the newest task is mostly more of what was known. It then
            gets no network, or they would pile up while classes return.
        compact, expand: from its memory to what a file holds, and back.
    """

    empty: Callable[[Spec], Any]
    extend: Callable[[Key, State, Examples, np.ndarray], tuple[Any, LogWeights]]
    assess: Callable[[State, Inputs, int | None], tuple[LogWeights, Any]]
    parameters: Callable[[Any], int]
    inputs: Callable[[Any, Inputs, int], np.ndarray]
    counts: Callable[[Inputs], np.ndarray]
    adds_little: Callable[[State], bool] = lambda state: False
    compact: Callable[[Any], Any] = lambda memory: memory
    expand: Callable[[Any], Any] = lambda memory: memory


class HybridMemory(NamedTuple):
    generative: Any
    networks: MergedNetworks
    inverse_temperatures: Float[np.ndarray, "tasks 2"]


def hybrid_learner(
    half: Generative, experts: Experts, config: ExpertSettings, **fields: Any
) -> Learner:
    """p(class | x) = Σ p(task | x) · p(class | x, task), over the tasks.

    The first factor is the generative model's. The second is a product of experts,
    ∝ generativeᵃ · networkᵇ, with the inverse temperatures that foretold best the examples that
    the task held out from both.
    """

    def own(state: State) -> State:
        return State(state.syllabus, state.memory.generative)

    def fit(key: Key, state: State, examples: Examples) -> tuple[HybridMemory, Info]:
        held_key, train_key, ask_key = jax.random.split(key, 3)
        syllabus, memory = state
        held = held_out(held_key, examples.y)
        generative, first = half.extend(jax.random.fold_in(held_key, 1), own(state), examples, held)

        def grown(networks: MergedNetworks, pair: np.ndarray) -> tuple[HybridMemory, Info]:
            pairs = np.vstack([memory.inverse_temperatures, pair])
            info = {"parameters": networks.merged.parameters}
            return HybridMemory(generative, networks, pairs), info

        needless = half.adds_little(State(syllabus, generative)) and not config.network_alone
        if needless or len(syllabus.tasks[-1]) == 1:
            return grown(memory.networks, _NO_NETWORK)
        targets = np.searchsorted(syllabus.tasks[-1], examples.y).astype(np.int32)
        task = len(syllabus.tasks) - 1
        inputs = half.inputs(generative, examples.x, task)
        data = CountedExamples(inputs, examples.y, half.counts(examples.x))
        networks = experts.learn(train_key, State(syllabus, memory.networks), take(data, ~held))
        if config.network_alone:
            return grown(networks, _NETWORK_ALONE)
        row = _have_networks(syllabus, memory.inverse_temperatures).sum()
        second = experts.ask(ask_key, State(syllabus, networks), task, row, inputs[held])
        return grown(networks, fit_inverse_temperatures(first, second, targets[held]))

    def apply(key: Key, state: State, x: Inputs, task: int | None) -> Outputs:
        syllabus, (generative, networks, stored) = state
        first, novelty = half.assess(own(state), x, task)
        have = _have_networks(syllabus, stored)

        def second(asked: int, rows: np.ndarray) -> LogWeights:
            inputs = half.inputs(generative, take(x, rows), asked)
            return experts.ask(key, State(syllabus, networks), asked, have[:asked].sum(), inputs)

        pairs = np.where(have[:, None], stored, _GENERATIVE_ALONE)
        evidence = product_of_experts(syllabus, task, first, second, pairs)
        return read_evidence(syllabus, task, evidence, novelty)

    def convert(generative: Callable, mixture: Callable, state: State) -> HybridMemory:
        memory, networks = state.memory, state.memory.networks
        networks = networks._replace(merged=mixture(networks.merged))
        return memory._replace(generative=generative(memory.generative), networks=networks)

    def init(key: Key, spec: Spec) -> HybridMemory:
        return HybridMemory(half.empty(spec), experts.init(key, spec), np.zeros((0, 2)))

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
            footprint=footprint,
            compact=functools.partial(convert, half.compact, pack_mixture),
            expand=functools.partial(convert, half.expand, unpack_mixture),
            **{"chunk_size": None} | fields,
        )
    )


def without_networks(memory: HybridMemory, tasks: Sequence[int]) -> HybridMemory:
    """These tasks' networks stay in the mixture, and are no longer asked."""
    pairs = np.array(memory.inverse_temperatures)
    for task in tasks:
        pairs[task] = _GENERATIVE_ALONE if (pairs[task] != _NO_NETWORK).any() else _NO_NETWORK
    return memory._replace(inverse_temperatures=pairs)


def _have_networks(syllabus: Syllabus, pairs: np.ndarray) -> Bool[np.ndarray, " tasks"]:
    """Of the tasks with these inverse temperatures. Release 0.1 did not mark those of one class."""
    several = np.array([len(each) > 1 for each in syllabus.tasks[: len(pairs)]], bool)
    return several & (pairs != _NO_NETWORK).any(axis=1)
