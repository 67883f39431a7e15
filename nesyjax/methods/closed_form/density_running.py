"""The running estimate of a task's class densities, which `step` keeps at fixed shapes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nesyjax.core.readout import class_capacity, class_positions
from nesyjax.core.records import Examples, Kind, State
from nesyjax.core.tracing import array_namespace
from nesyjax.features.fixed import feature_count, is_flattened
from nesyjax.features.ranges import ENOUGH_VALUES, Ranges, is_table, scaled_columns
from nesyjax.features.scaling import Scaling, no_scaling, scale_ranges
from nesyjax.methods.closed_form.class_densities import (
    ENOUGH_EXAMPLES,
    KEPT_DISTANCES,
    DensityConfig,
    DensityMemory,
    bounded_columns,
    density_features,
    feature_kind,
    novelty_noise,
    pad_rows,
)
from nesyjax.methods.closed_form.density_fit import blind_limit
from nesyjax.statistics.bounds import no_bounds
from nesyjax.statistics.low_rank import (
    Sketches,
    Subspaces,
    init_sketches,
    join_subspaces,
    mean_distances,
    rescale_sketches,
    subspaces_of,
    update_sketches,
)

# With nothing held out, a limit is this many times the mean distance of the class's own examples.
# In a Gaussian of three or more dimensions, 99% lie within that.
_MARGIN = 4
_EXAMPLES_PER_COMPONENT = 4  # with fewer, its own examples lie much nearer a class than new ones


class Running(NamedTuple):
    """The current task's classes, and the range of each column while the scaling is open."""

    sketches: Sketches
    ranges: Ranges


def begin_running(config: DensityConfig, state: State) -> DensityMemory:
    syllabus, memory = state
    spec = syllabus.spec
    features = feature_count(spec.shape, feature_kind(config, spec))
    sketches = init_sketches(class_capacity(syllabus), features, config.rank)
    columns = scaled_columns(spec.shape, spec.kind)
    endless = np.full(columns, np.inf, np.float32)
    scaling = no_scaling(columns) if len(syllabus.tasks) == 1 else memory.scaling
    ranges = Ranges(endless, -endless, np.zeros(columns, np.int32))
    return memory._replace(scaling=scaling, running=Running(sketches, ranges))


def update_running(config: DensityConfig, state: State, batch: Examples) -> DensityMemory:
    syllabus, memory = state
    scaling, running = _update(
        memory.scaling,
        memory.running,
        batch.x,
        class_positions(syllabus, batch.y),
        len(syllabus.tasks) == 1,
        feature_kind(config, syllabus.spec),
    )
    return memory._replace(scaling=scaling, running=running)


def keep_running(state: State) -> DensityMemory:
    """Returns the memory with the running estimate as the current task's fit."""
    syllabus, memory = state
    earlier = memory.subspaces
    first_rows = pad_rows((earlier.counts, earlier.traces), len(syllabus.tasks[0]))
    first = pad_rows(first_rows, class_capacity(syllabus))
    new, limits = pad_rows(_estimate(memory.running.sketches, first), len(syllabus.tasks[-1]))
    xp = array_namespace(memory, limits)
    ranges = memory.ranges
    if len(syllabus.tasks) == 1:  # the scaling stands, but where a column has been constant
        offset, unit = memory.scaling
        varied = memory.running.ranges.high > memory.running.ranges.low
        ranges = Ranges(offset, offset + unit * varied, (ENOUGH_VALUES * varied).astype(np.int32))
    additions = {
        "limits": limits,
        "distances": np.zeros((len(limits), KEPT_DISTANCES), np.float32),
        "mean_shares": np.zeros(len(limits), np.float32),
        "bounds": no_bounds(len(limits), bounded_columns(syllabus.spec)),
        "component_indices": len(memory.limits) + np.arange(len(limits), dtype=np.int32),
        "sizes": new.counts,
    }
    longer = {name: xp.concatenate([getattr(memory, name), additions[name]]) for name in additions}
    subspaces = join_subspaces(earlier, new)
    return memory._replace(subspaces=subspaces, ranges=ranges, running=None, **longer)


@functools.partial(jax.jit, static_argnames="kind")
def _update(
    scaling: Scaling, running: Running, x: Array, y: Array, first_task: Array, kind: Kind
) -> tuple[Scaling, Running]:
    x = x.astype(jnp.float32)
    scaling, running = jax.lax.cond(
        first_task & (y >= 0).any(),
        lambda: _widen_ranges(scaling, running, x, y >= 0, kind),
        lambda: (scaling, running),
    )
    sketches = update_sketches(running.sketches, density_features(scaling, x, kind), y)
    return scaling, running._replace(sketches=sketches)


def _widen_ranges(
    old: Scaling, running: Running, x: Array, real: Array, kind: Kind
) -> tuple[Scaling, Running]:
    """Moves the scaling to the range so far, and the moments with it, during the first task.

    Moments of nonlinear features cannot be moved, so there the first batch fixes the scaling.
    """
    before = running.ranges
    columns = x.reshape(len(x), -1, len(before.low))
    real = real[:, None, None]
    low = jnp.minimum(before.low, columns.min(axis=(0, 1), where=real, initial=jnp.inf))
    high = jnp.maximum(before.high, columns.max(axis=(0, 1), where=real, initial=-jnp.inf))
    counts = before.counts + (real & (columns > low)).sum(axis=(0, 1), dtype=jnp.int32)
    counts = (
        counts if is_table(x.shape[1:], kind) else ENOUGH_VALUES * (high > low).astype(jnp.int32)
    )
    ranges = Ranges(low, high, jnp.minimum(counts, ENOUGH_VALUES))
    new = scale_ranges(ranges)
    sketches = running.sketches
    if is_flattened(x.shape[1:], kind):
        ratio = jnp.broadcast_to(old.unit / new.unit, x.shape[1:]).ravel()
        shift = jnp.broadcast_to((old.offset - new.offset) / new.unit, x.shape[1:]).ravel()
        return new, Running(rescale_sketches(sketches, ratio, shift), ranges)
    fixed = (before.high > before.low).any()  # a blank first batch shows no range
    return jax.tree.map(functools.partial(jnp.where, fixed), old, new), Running(sketches, ranges)


@jax.jit
def _estimate(sketches: Sketches, first: tuple[Array, Array]) -> tuple[Subspaces, Array]:
    """Returns the Gaussians and their novelty limits.

    `first` has the first task's counts and traces, or zeros during that task.
    """
    subspaces = subspaces_of(sketches)
    _, rank, features = subspaces.bases.shape
    own = subspaces.counts, subspaces.traces
    counts, traces = jax.tree.map(functools.partial(jnp.where, first[0].any()), first, own)
    noise_variance = novelty_noise(counts, traces, counts > 0, features)
    limits = _MARGIN * jnp.maximum(mean_distances(subspaces, noise_variance), 1)
    enough = subspaces.counts >= max(ENOUGH_EXAMPLES, _EXAMPLES_PER_COMPONENT * rank)
    return subspaces, jnp.where(enough, limits, blind_limit(features))
