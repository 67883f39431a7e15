"""CBLN's merged networks as experts: one for each task, with outputs for that task's classes alone.

Something else finds the task, so a network need not be unsure of other tasks' examples.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from nesyjax.core.batching import map_chunks
from nesyjax.core.inputs import take
from nesyjax.core.readout import class_capacity
from nesyjax.core.records import Key, Spec, Syllabus
from nesyjax.errors import require_count, require_flag
from nesyjax.methods.cbln.config import BayesianSettings
from nesyjax.methods.cbln.em import MergeSettings
from nesyjax.methods.cbln.gaussians import Gaussians
from nesyjax.methods.cbln.mixture import Mixture, add_task, empty_mixture, merge_mixture
from nesyjax.methods.cbln.predictive import Posterior, posterior_predictive
from nesyjax.methods.cbln.trainer import BayesianTrainer
from nesyjax.methods.nesybicl.reasoner import ReasonerBatch
from nesyjax.nets.network import ModelState
from nesyjax.training.contexts import only_task
from nesyjax.training.per_task import appended, no_tasks_like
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
    components: int = 11
    network_alone: bool = False

    def __post_init__(self) -> None:
        BayesianSettings.__post_init__(self)
        MergeSettings.__post_init__(self)
        require_count("components", self.components)
        require_flag("network_alone", self.network_alone)


class MergedNetworks(NamedTuple):
    """Each has a row of the mixture, and a model state of its own."""

    mixture: Mixture
    model_states: ModelState


class Experts(NamedTuple):
    """For tasks of two classes or more.

    Attributes:
        init: `(spec) -> networks`.
        learn: `(key, syllabus, networks, batch) -> networks`, with the newest task's merged in.
        ask: `(key, syllabus, networks, task, row, x) -> [examples, its classes]`, the
            log-probabilities from the task's network, which is in that row.
    """

    init: Callable[[Spec], MergedNetworks]
    learn: Callable[[Key, Syllabus, MergedNetworks, ReasonerBatch], MergedNetworks]
    ask: Callable[[Key, Syllabus, MergedNetworks, int, int, np.ndarray], np.ndarray]


def make_experts(settings: ExpertSettings, integration_weight: float = 0.0) -> Experts:
    """Training minimises CBLN's loss, plus NeSyBiCL's integration loss on the batch's counts."""
    trainer = BayesianTrainer(settings, integration_weight)
    predictive = posterior_predictive(settings)

    def init(spec: Spec) -> MergedNetworks:
        model_state = settings.classifier.shapes(spec.shape, 1).model_state
        return MergedNetworks(empty_mixture(), no_tasks_like(model_state))

    def learn(
        key: Key, syllabus: Syllabus, networks: MergedNetworks, data: ReasonerBatch
    ) -> MergedNetworks:
        start_key, order_key, train_key, merge_key = jax.random.split(key, 4)
        shape = syllabus.spec.shape
        counts = data.counts.shape[1] if integration_weight else 0
        training = trainer.begin_fresh(
            start_key, shape, _allowed(syllabus, -1), len(data.y), counts
        )
        source = trainer.source(order_key, only_task(data.features, data.y))
        training, _ = trainer.fit(train_key, training, source, {"counts": data.counts})
        require_converged(training)
        posterior = trainer.posterior(training, shape, max(map(len, syllabus.tasks)))
        grown = add_task(networks.mixture, posterior.weights)
        merged = merge_mixture(merge_key, grown, settings.merge_settings())
        model_states = appended(networks.model_states, posterior.model_state)
        return MergedNetworks(capped(merged, settings.components), model_states)

    def ask(
        key: Key, syllabus: Syllabus, networks: MergedNetworks, task: int, row: int, x: np.ndarray
    ) -> Float[np.ndarray, "n classes"]:
        classes = len(syllabus.tasks[task])
        if not len(x):
            return np.zeros((len(x), classes))
        mixture, model_state = take(networks, row)
        posterior = Posterior(Gaussians(mixture.mean, mixture.deviation), model_state)
        own_key = jax.random.fold_in(key, task)
        predict = predictive(own_key, posterior, _allowed(syllabus, task), x.shape[1:])
        log_probs = map_chunks(predict, x).log_probs[:, :classes]
        return np.log(np.exp(log_probs) + _LEAST_PROBABILITY)

    return Experts(init, learn, ask)


def capped(mixture: Mixture, components: int) -> Mixture:
    """Where a weight has one Gaussian too many, joins the two that move its tasks' means least.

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


def _allowed(syllabus: Syllabus, task: int) -> np.ndarray:
    return np.arange(class_capacity(syllabus)) < len(syllabus.tasks[task])
