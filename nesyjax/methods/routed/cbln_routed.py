"""CBLN for single examples: `density` finds the task, in place of a pool's uncertainty."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of, take
from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, Key, State
from nesyjax.features.columns import is_table
from nesyjax.features.ranges import ranges_of
from nesyjax.features.scaling import Scaling
from nesyjax.methods.closed_form.class_densities import (
    DensityConfig,
    DensityMemory,
    compact_density,
    density_assessment,
    density_parameters,
    expand_density,
    no_density,
)
from nesyjax.methods.closed_form.density_fit import adds_little, extend_density
from nesyjax.methods.routed.experts import ExpertSettings
from nesyjax.methods.routed.hybrid import Generative, hybrid_learner

_UNREAD = np.finfo(np.float32).max  # a unit that makes any value 0
_NO_SCALINGS = Scaling(np.zeros((0, 1), np.float32), np.zeros((0, 1), np.float32))


class RoutedDensity(NamedTuple):
    """`density`'s scaling may move on, so each task's network keeps the one that it learnt with."""

    density: DensityMemory
    scalings: Scaling  # with a row for each task


@dataclasses.dataclass(frozen=True, kw_only=True)
class CblnRoutedConfig(ExpertSettings, DensityConfig):
    """The settings of `ExpertSettings` and `DensityConfig` together."""


@configured_by(CblnRoutedConfig)
def cbln_routed(config: CblnRoutedConfig) -> Learner:
    """`density` weighs the tasks, and in each it shares the answer with CBLN's merged network.

    The networks read the scaled inputs, not the fixed features, so the two halves err differently.
    A task that only brings more examples of known classes, and no more than they had, gets none.
    It has the host layer alone: `step` and `apply` are `None`.

    Example:
        >>> import jax, nesyjax
        >>> learner, key = nesyjax.cbln_routed(hidden=(4,), steps=10), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(1,), scenario="class"))
        >>> state, _ = learner.learn(key, state, ([[0.0], [1.0], [8.0], [9.0]], list("aabb")))
        >>> nesyjax.classify(learner, key, state, [[0.5], [8.5]]).tolist()
        ['a', 'b']

    Reference:
        Li, Barnaghi, Enshaeifar and Ganz, "Continual Learning Using Bayesian Neural Networks",
        https://arxiv.org/abs/1910.04112
    """

    def own(state: State) -> State:
        return State(state.syllabus, state.memory.density)

    def extend(
        key: Key, state: State, examples: Examples, held: np.ndarray
    ) -> tuple[RoutedDensity, Any]:
        density, evidence = extend_density(config, own(state), examples, held)
        new = _network_scaling(state, density.scaling, features_of(examples.x))
        rows = zip(state.memory.scalings, new, strict=True)
        scalings = Scaling(*(np.stack([*old, row]) for old, row in rows))
        return RoutedDensity(density, scalings), evidence

    half = Generative(
        init=lambda spec: RoutedDensity(no_density(spec), _NO_SCALINGS),
        fit=extend,
        score=lambda state, x, task: density_assessment(config, own(state), x, task),
        parameters=lambda memory: density_parameters(memory.density),
        inputs=lambda memory, x, task: take(memory.scalings, task)(features_of(x)),
        adds_little=lambda state: adds_little(*own(state)),
        compact=_compacted,
        expand=_expanded,
    )
    return hybrid_learner(half, config, name="cbln_routed", self_scaling=("vector",))


def _network_scaling(state: State, scaling: Scaling, x: np.ndarray) -> Scaling:
    """A table's network reads its task at unit size, and no column that taught it nothing."""
    spec = state.syllabus.spec
    if not is_table(spec.shape, spec.kind):
        return scaling
    low, high, _ = ranges_of(x, spec.kind)
    unit = np.where(high > low, np.maximum(high - low, scaling.unit), _UNREAD)
    return Scaling(low.astype(np.float32), unit.astype(np.float32))


def _compacted(memory: RoutedDensity) -> dict[str, Any]:
    return compact_density(memory.density)._asdict() | {"scalings": memory.scalings}


def _expanded(stored: dict[str, Any]) -> RoutedDensity:
    density = DensityMemory(*(stored[name] for name in DensityMemory._fields))
    return RoutedDensity(expand_density(density), stored["scalings"])
