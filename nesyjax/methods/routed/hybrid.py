"""A generative model that finds the task, joined with its merged Bayesian neural network."""

import dataclasses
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
    read_assessment,
    read_evidence,
)
from nesyjax.core.inputs import take
from nesyjax.core.learner import make_learner
from nesyjax.core.records import (
    Examples,
    Footprint,
    Info,
    Inputs,
    Key,
    Learner,
    Spec,
    State,
    Syllabus,
)
from nesyjax.methods.cbln.mixture import pack_mixture, unpack_mixture
from nesyjax.methods.nesybicl.reasoner import ReasonerBatch
from nesyjax.methods.routed.experts import Experts, ExpertSettings, MergedNetworks

_NETWORK_ALONE = np.array([0, 1])  # the inverse temperatures that ignore the generative model
_GENERATIVE_ALONE = np.array([1, 0])
_NO_NETWORK = np.array([0, 0])  # marks a task that got none; no fit gives this pair


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generative:
    """The generative half. Its functions get a state whose memory is its own.

    Attributes:
        empty: `(spec) ->` its memory before any task.
        extend: `(key, state, examples, held) -> (memory, evidence of the held-out examples)`.
        evidence: `(state, x, task or None) -> log-weights`.
        assess: the same arguments `-> (log-weights, novelty)`, from one pass.
        parameters: `(memory) -> count`.
        inputs: `(memory, x, task) -> array` for that task's network.
        counts: `(x) -> [examples, counts]` for the integration loss.
        adds_little: `(state) ->` whether the newest task is mostly more of what was known. It then
            gets no network, or they would pile up while classes return.
        compact, expand: from its memory to what a file holds, and back.
    """

    empty: Callable[[Spec], Any]
    extend: Callable[[Key, State, Examples, np.ndarray], tuple[Any, LogWeights]]
    evidence: Callable[[State, Inputs, int | None], LogWeights]
    assess: Callable[[State, Inputs, int | None], tuple[LogWeights, np.ndarray]]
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

    def learn(key: Key, state: State, examples: Examples) -> tuple[HybridMemory, Info]:
        held_key, train_key, ask_key = jax.random.split(key, 3)
        syllabus, memory = state
        held = held_out(held_key, examples.y)
        generative, first = half.extend(jax.random.fold_in(held_key, 1), own(state), examples, held)

        def grown(networks: MergedNetworks, pair: np.ndarray) -> tuple[HybridMemory, Info]:
            pairs = np.vstack([memory.inverse_temperatures, pair])
            info = {"powers": pair.tolist(), "parameters": networks.mixture.parameters}
            return HybridMemory(generative, networks, pairs), info

        needless = half.adds_little(State(syllabus, generative)) and not config.network_alone
        if needless or len(syllabus.tasks[-1]) == 1:
            return grown(memory.networks, _NO_NETWORK)
        targets = np.searchsorted(syllabus.tasks[-1], examples.y).astype(np.int32)
        task = len(syllabus.tasks) - 1
        inputs = half.inputs(generative, examples.x, task)
        data = ReasonerBatch(inputs, targets, half.counts(examples.x))
        networks = experts.learn(train_key, syllabus, memory.networks, take(data, ~held))
        if config.network_alone:
            return grown(networks, _NETWORK_ALONE)
        row = _have_networks(syllabus, memory.inverse_temperatures).sum()
        second = experts.ask(ask_key, syllabus, networks, task, row, data.features[held])
        return grown(networks, fit_inverse_temperatures(first, second, targets[held]))

    def alone(key: Key, state: State, x: Inputs, task: int | None) -> LogWeights:
        return half.evidence(own(state), x, task)

    def joined(
        key: Key, state: State, x: Inputs, task: int | None, first: LogWeights
    ) -> LogWeights:
        syllabus, (generative, networks, stored) = state
        have = _have_networks(syllabus, stored)

        def second(asked: int, rows: np.ndarray) -> LogWeights:
            inputs = half.inputs(generative, take(x, rows), asked)
            return experts.ask(key, syllabus, networks, asked, have[:asked].sum(), inputs)

        pairs = np.where(have[:, None], stored, _GENERATIVE_ALONE)
        return product_of_experts(syllabus, task, first, second, pairs)

    def evidence(key: Key, state: State, x: Inputs, task: int | None) -> LogWeights:
        return joined(key, state, x, task, alone(key, state, x, task))

    def assess(key: Key, state: State, x: Inputs, task: int | None) -> tuple[LogWeights, Any]:
        first, novelty = half.assess(own(state), x, task)
        return joined(key, state, x, task, first), novelty

    def compact(state: State) -> dict[str, Any]:
        """Under the names that files have."""
        return {
            "generative": half.compact(state.memory.generative),
            "mixture": pack_mixture(state.memory.networks.mixture),
            "model_states": state.memory.networks.model_states,
            "powers": state.memory.inverse_temperatures,
        }

    def expand(state: State) -> HybridMemory:
        stored = state.memory
        generative = half.expand(stored["generative"])
        networks = MergedNetworks(unpack_mixture(stored["mixture"]), stored["model_states"])
        return HybridMemory(generative, networks, stored["powers"])

    def footprint(state: State) -> Footprint:
        generative, networks, _ = state.memory
        return Footprint(half.parameters(generative) + networks.mixture.parameters)

    return make_learner(
        config=config,
        init=lambda key, spec: HybridMemory(half.empty(spec), experts.init(spec), np.zeros((0, 2))),
        learn=learn,
        **read_evidence(evidence, by_task=alone),
        **read_assessment(assess),
        novelty=lambda key, state, x: half.assess(own(state), x, None)[1],
        footprint=footprint,
        compact=compact,
        expand=expand,
        **fields,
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
