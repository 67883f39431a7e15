"""CBLN's merged networks as experts: one for each task, with outputs for that task's classes alone.

Something else finds the task, so a network need not be unsure of other tasks' examples.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from nesyjax.core.batching import map_chunks
from nesyjax.core.compiling import quick_jit
from nesyjax.core.config import Count, Flag
from nesyjax.core.method import Preview
from nesyjax.core.records import Key, Spec, State
from nesyjax.methods.cbln.elbo import BayesianSettings, elbo_of_step
from nesyjax.methods.cbln.em import MergeSettings
from nesyjax.methods.cbln.learner import BayesianTrainer
from nesyjax.methods.cbln.mixture import Mixture, add_task, empty_mixture, merge_mixture
from nesyjax.methods.cbln.predictive import posterior_predictive
from nesyjax.methods.nesybicl.reasoner import IntegrationHead, reasoner_loss_of_step
from nesyjax.nets.network import ModelState, Params, Variables
from nesyjax.training.contexts import Scalar, StepContext
from nesyjax.training.per_task import append_task, no_tasks_like
from nesyjax.training.trainer import require_converged

_LEAST_PROBABILITY = 1e-6  # so that no network can veto a class alone


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExpertSettings(BayesianSettings, MergeSettings):
    """Settings of the networks, beside those of `BayesianSettings` and `MergeSettings`.

    Attributes:
        components: the most Gaussians of one weight. Beyond it, the closest two are joined.
        network_alone: within a task, its network answers alone. This shows what that half can do.
    """

    hidden: tuple[int, ...] = (16, 16)
    draws: int = 10
    samples: int = 20
    iterations: int = 10
    components: Count = 11
    network_alone: Flag = False


class MergedNetworks(NamedTuple):
    """Each network has a row of the mixture, and a model state of its own."""

    merged: Mixture
    model_states: ModelState
    frozen: Params
    training: Any = None  # a `Training`, while one is learnt


class CountedExamples(NamedTuple):
    """A network's inputs and their classes, with the counts for any integration loss."""

    x: Any
    y: Any
    counts: Any


class Experts(BayesianTrainer):
    """Trains, merges and asks the networks, whose memory is a `MergedNetworks`.

    They minimise CBLN's `elbo_loss`. With an `integration_weight`, its likelihood term is
    NeSyBiCL's `reasoner_loss`.
    """

    config: ExpertSettings

    def __init__(self, config: ExpertSettings, integration_weight: float = 0.0) -> None:
        integrated = functools.partial(_integrated_elbo, integration_weight=integration_weight)
        super().__init__(config, integrated if integration_weight else elbo_of_step)
        self.integration_weight = integration_weight
        self._predictive = posterior_predictive(config)

    def init(self, key: Key, spec: Spec) -> MergedNetworks:
        model_states = no_tasks_like(self.network.shapes(spec.shape, 1).model_state)
        return MergedNetworks(empty_mixture(), model_states, self.init_frozen(key, spec))

    def init_network(self, key: Key, spec: Spec, outputs: int, preview: Preview) -> Variables:
        start = super().init_network(key, spec, outputs, preview)
        if not self.integration_weight:
            return start
        width, counts = start.params["head"].shape[1] - 1, preview.examples.counts.shape[1]
        return start._replace(params=start.params | {"integration": _init_head(key, width, counts)})

    def learn(self, key: Key, state: State, examples: Any) -> MergedNetworks:
        """Trains a network on the newest task's `CountedExamples`, and merges it in."""
        syllabus, networks = state
        state = State(syllabus, self.begin_task(key, state, Preview(len(examples.y), examples)))
        state = State(syllabus, self.run_steps(state, self.batches(key, state, examples))[0])
        require_converged(state.memory.training)
        posterior = self.posterior(state, max(map(len, syllabus.tasks)))
        grown = add_task(networks.merged, posterior.weights)
        merged = merge_mixture(self.task_keys(key).end, grown, self.config.merge_settings())
        return networks._replace(
            merged=cap_components(merged, self.config.components),
            model_states=append_task(networks.model_states, posterior.model_state),
        )

    def ask(
        self, key: Key, state: State, task: int, row: int, x: np.ndarray
    ) -> Float[np.ndarray, "examples classes"]:
        """Returns the log-probabilities of a task's classes, by its network in that row."""
        classes = len(state.syllabus.tasks[task])
        if not len(x):
            return np.zeros((len(x), classes))
        posterior, allowed = self.merged_posterior(state, row), self.outputs_in_use(state[0], task)
        predict = self._predictive(jax.random.fold_in(key, task), posterior, allowed, x.shape[1:])
        return np.log(np.exp(map_chunks(predict, x).log_probs[:, :classes]) + _LEAST_PROBABILITY)


def _integrated_elbo(
    config: ExpertSettings, params: Params, step: StepContext, integration_weight: float
) -> Scalar:
    def log_likelihood(weights: Params, y: Any) -> Scalar:
        return -reasoner_loss_of_step(params | weights, step, integration_weight)

    return elbo_of_step(
        config, params, step, model=lambda weights, x: weights, likelihood=log_likelihood
    )


@functools.partial(quick_jit, work="once", static_argnums=(1, 2))
def _init_head(key: Key, width: int, counts: int) -> Params:
    return IntegrationHead(counts).init(key, jnp.zeros((1, width)))["params"]


def cap_components(mixture: Mixture, components: int) -> Mixture:
    """Joins the two Gaussians that move a weight's means least, where it has one too many.

    That is Ward's rule. The joined Gaussian has the moments of the tasks that share it.
    """
    crowded = np.flatnonzero(mixture.distinct.sum(axis=0) > components)
    if not len(crowded):
        return mixture
    mean, deviation, owner = (table[:, crowded] for table in mixture)
    columns = np.arange(len(crowded))
    sharers = np.zeros(owner.shape)
    for row in owner:
        sharers[row, columns] += row >= 0
    rising = np.argsort(np.where(sharers > 0, mean, np.inf), axis=0)[: components + 1]
    counts, gaps = sharers[rising, columns], np.diff(mean[rising, columns], axis=0)
    cheapest = (gaps**2 / (1 / counts[1:] + 1 / counts[:-1])).argmin(axis=0)
    pair = rising[[cheapest, cheapest + 1], columns]
    members = (owner == pair[0]) | (owner == pair[1])
    centre = mean.mean(axis=0, where=members)
    spread = np.sqrt((deviation**2 + (mean - centre) ** 2).mean(axis=0, where=members))
    tables = [table.copy() for table in mixture]
    for table, joined in zip(tables, (centre, spread, pair.min(axis=0)), strict=True):
        table[:, crowded] = np.where(members, joined, table[:, crowded])
    return Mixture(*tables)
