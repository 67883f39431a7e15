"""The exact fit of a task's class densities, and their calibration on held-out examples."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nesyjax.core.batching import map_chunks, resize
from nesyjax.core.evidence import HeldOut
from nesyjax.core.inputs import take
from nesyjax.core.records import Examples, State, Syllabus
from nesyjax.features import ranges
from nesyjax.features.scaling import Scaling, scale_ranges
from nesyjax.methods.closed_form.class_densities import (
    INVERSE_TEMPERATURES,
    KEPT_DISTANCES,
    NOISE_SHARES,
    USUAL_NOISE_SHARE,
    DensityConfig,
    DensityMemory,
    bounded_values,
    density_features,
    feature_kind,
    first_task,
    gaussian_capacity,
    log_joint,
    novelty_noise,
    pad_rows,
)
from nesyjax.statistics.bounds import fit_bounds, log_chances, select_bounds
from nesyjax.statistics.low_rank import (
    Subspaces,
    distances_from,
    fit_subspaces,
    join_subspaces,
    mean_distances,
    measure,
    rescale_subspaces,
    typical_variance,
)

_GRID_CHUNK = 64  # examples; each has a score for every entry in every cell of the grid
_MOST_TESTED = 1000  # held-out examples of a task; enough to choose a cell of the grid
_LABEL_NOISE = 1e-4  # added to a probability, so that one wrong label cannot decide
_KNOWN_SHARE = 0.99  # of a class's new examples lie within its limit
# The quantile of few examples falls short. These, over their number, widen it.
_RELATIVE_SLACK = 4
_ABSOLUTE_SLACK = 20
# With no examples to go by, a limit is this many times the distance of a typical one.
_BLIND_MARGIN = 4
_BLIND_EXTRA_FEATURES = 4  # as if there were more, since with few the distances vary most
# Unseen examples lie further from a Gaussian than its own do. With this share of that gap, enough
# of a returning class's examples are unseen to renew its limit.
_LEAST_GAP = 1 / 3
_CLEAR = 2.5  # standard errors, which chance exceeds less than once in a hundred times


_novelty_noise = jax.jit(novelty_noise, static_argnums=3)


def fit_density(
    config: DensityConfig, state: State, examples: Examples, held: HeldOut
) -> tuple[DensityMemory, DensityMemory]:
    """Returns the memory with the newest task, and the same fitted without the held-out rows."""
    syllabus = state.syllabus
    x, y = examples
    before = jax.device_get(state.memory._replace(running=None))
    memory = _rescale(syllabus, before, x)
    kind = feature_kind(config, syllabus.spec)
    features = map_chunks(functools.partial(density_features, memory.scaling, kind=kind), x)
    # An outlier would drag its class's mean away, and blur every class.
    kept = ~ranges.spare_far_classes(ranges.find_outliers(x, syllabus.spec.kind), y)
    tested = held.tested & kept
    members = [kept & (y == each) for each in syllabus.tasks[-1]]
    indices = _assign_gaussians(syllabus, memory, features, members)
    earlier = memory.subspaces
    joins = [take(earlier, index) if index < len(earlier.counts) else None for index in indices]
    # Of the earlier Gaussians followed by the new ones, each new one goes to its index.
    order = np.arange(max(len(earlier.counts), indices.max() + 1))
    order[indices] = len(earlier.counts) + np.arange(len(indices))
    values = bounded_values(x, syllabus.spec)

    def fit(rows: np.ndarray) -> tuple[Subspaces, np.ndarray]:
        new = fit_subspaces([features[rows & own] for own in members], config.rank, earlier, joins)
        bounds = [
            fit_bounds(values[rows & own], old and before.bounds[index])
            for index, old, own in zip(indices, joins, members, strict=True)
        ]
        return take((join_subspaces(earlier, new), np.vstack([before.bounds, bounds])), order)

    (whole, bounds), (trial, trial_bounds) = fit(kept), fit(kept & ~held.hidden)
    gaussians = len(whole.counts)
    noise = _noise_of(syllabus, whole)
    carried = *_carry_limits(syllabus, before, earlier, noise), np.array(before.mean_shares)
    limits, distances, shares = pad_rows(carried, gaussians)
    typical = mean_distances(whole, noise)
    for index, old, own in zip(indices, joins, members, strict=True):
        unseen, rows = _unseen(distances[index]), own & held.distinct
        if old and _are_fitted(old, unseen, features[rows], noise):  # so its limit stays
            tested &= ~own
            continue
        # If most of a class came earlier, its old fit can be tested on all the new examples.
        gaussian, rows = (
            (old, rows) if old and old.counts >= own.sum() else (take(trial, index), own & tested)
        )
        new = np.maximum(distances_from(gaussian, features[rows], noise), 1)
        found = np.append(unseen, new)
        # Those from a fit of under half the examples would overstate the distances to come.
        found = found[-max(whole.counts[index] // 2, len(new), 1) :]
        limits[index] = novelty_limit(np.maximum(found, typical[index]), features.shape[1])
        distances[index] = resize(found[::-1], KEPT_DISTANCES)[::-1]
        if len(found):  # less its standard error, or one far example would make nothing novel
            error = found.std() / max(len(found) - 1, 1) ** 0.5
            shares[index] = (found.mean() - error) / limits[index]
    memory = memory._replace(
        subspaces=whole,
        limits=limits,
        distances=distances,
        mean_shares=shares,
        bounds=bounds,
        component_indices=np.append(memory.component_indices, indices).astype(np.int32),
        sizes=np.append(memory.sizes, [own.sum() for own in members]).astype(np.int32),
    )
    on_trial = memory._replace(subspaces=trial, bounds=trial_bounds)
    evenly = np.flatnonzero(tested)[:: max(math.ceil(tested.sum() / _MOST_TESTED), 1)]
    held_rows = take((features, values, y.astype(np.int32)), evenly)
    losses = (memory.losses + _held_out_losses(syllabus, on_trial, held_rows)).astype(np.float32)
    return memory._replace(losses=losses), on_trial._replace(losses=losses)


def adds_little(syllabus: Syllabus, memory: DensityMemory) -> bool:
    """Tells whether each class of the newest task joined a Gaussian of at least its own size."""
    indices, sizes = take(
        (memory.component_indices, memory.sizes), syllabus.rows_of(len(syllabus.tasks) - 1)
    )
    return bool((memory.subspaces.counts[indices] >= 2 * sizes).all())


def novelty_limit(distances: Float[np.ndarray, " held"], features: int) -> float:
    """Returns a high quantile of the squared distances of held-out examples, widened if few."""
    if not (held := len(distances)):
        return blind_limit(features)
    quantile = np.quantile(distances, _KNOWN_SHARE)
    return float(quantile * (1 + _RELATIVE_SLACK / held) + _ABSOLUTE_SLACK / held)


def blind_limit(features: int) -> float:
    return _BLIND_MARGIN * (features + _BLIND_EXTRA_FEATURES) / USUAL_NOISE_SHARE


def _rescale(syllabus: Syllabus, memory: DensityMemory, x: np.ndarray) -> DensityMemory:
    """Widens the ranges by `x`, and moves a table's Gaussians to the new scaling."""
    spec = syllabus.spec
    wider = ranges.widen_ranges(memory.ranges, x, spec.kind)
    new, old, subspaces = scale_ranges(wider, revisable=True), memory.scaling, memory.subspaces
    if len(subspaces.counts):
        changed = np.not_equal(wider, memory.ranges).any(axis=0)
        new = Scaling(*np.where(changed, new, old))
        if changed.any() and ranges.is_table(spec.shape, spec.kind):
            means = new(old.offset + old.unit * subspaces.means.astype(float))
            means = np.where(changed, means, subspaces.means)
            # A column that was constant holds only rounding, which a new unit must not blow up.
            varied = memory.ranges.high > memory.ranges.low
            ratio = np.where(varied, old.unit.astype(float) / new.unit, 1)
            subspaces = rescale_subspaces(subspaces, ratio, means)
    return memory._replace(scaling=new, ranges=wider, subspaces=subspaces)


def _noise_of(syllabus: Syllabus, subspaces: Subspaces) -> float:
    capacity = gaussian_capacity(syllabus, len(subspaces.counts))
    counts, traces = pad_rows((subspaces.counts, subspaces.traces), capacity)
    first = first_task(syllabus, capacity)
    return float(_novelty_noise(counts, traces, first, subspaces.means.shape[1]))


def _carry_limits(
    syllabus: Syllabus, before: DensityMemory, rescaled: Subspaces, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rescales the old limits and distances in proportion to each class's mean distance."""
    ratio = np.ones(len(before.limits), np.float32)
    if len(ratio):
        then = mean_distances(before.subspaces, _noise_of(syllabus, before.subspaces))
        ratio = np.maximum(mean_distances(rescaled, noise), 1) / np.maximum(then, 1)
    ratio = np.asarray(ratio, np.float32)
    return np.asarray(before.limits) * ratio, np.asarray(before.distances) * ratio[:, None]


def _labels_of(syllabus: Syllabus, memory: DensityMemory) -> np.ndarray:
    """Returns the class of each Gaussian."""
    labels = np.zeros(len(memory.limits), np.int32)
    labels[memory.component_indices] = np.concatenate(syllabus.tasks)[
        : len(memory.component_indices)
    ]
    return labels


def _assign_gaussians(
    syllabus: Syllabus, memory: DensityMemory, features: np.ndarray, members: list[np.ndarray]
) -> np.ndarray:
    """Returns the index of the Gaussian that each class of the newest task is fitted to.

    A class that returns joins its nearest Gaussian, unless most of its examples are novel to it, or
    they are easier and would make the earlier ones novel. A handful cannot show that the class has
    changed, so they stay apart only if they are outliers.
    """
    labels, subspaces = _labels_of(syllabus, memory), memory.subspaces
    joinable = (subspaces.counts > 0) & (syllabus.spec.scenario == "class")
    noise = _noise_of(syllabus, subspaces) if joinable.any() else 0.0
    indices, unused = [], itertools.count(len(labels))
    for label, own in zip(syllabus.tasks[-1], members, strict=True):
        found = np.flatnonzero(joinable & (labels == label) & own.any())
        if enough := own.sum() >= ranges.HANDFUL:
            olds = ((take(subspaces, row), _unseen(memory.distances[row])) for row in found)
            found = found[[not _are_easier(*old, features[own], noise) for old in olds]]
        ratios = [
            np.median(distances_from(take(subspaces, row), features[own], noise))
            / memory.limits[row]
            for row in found
        ]
        near = min(ratios, default=np.inf) <= (1 if enough else ranges.OUTLIER_GAP**2)
        indices.append(found[np.argmin(ratios)] if near else next(unused))
    return np.array(indices)


def _are_easier(old: Subspaces, unseen: np.ndarray, x: np.ndarray, noise: float) -> bool:
    """Tells whether `x` is clearly less varied than the examples of a Gaussian were."""
    squares = ((x - old.means) ** 2).sum(axis=1)
    error = squares.std() * (1 / len(x) + 1 / old.counts) ** 0.5
    tighter = squares.mean() + _CLEAR * error < old.traces * (1 - 1 / old.counts)
    # The trace alone would mislead where it was shrunk toward those of wider classes.
    return bool(tighter) and _are_nearer(distances_from(old, x, noise), unseen)


def _are_fitted(old: Subspaces, unseen: np.ndarray, x: np.ndarray, noise: float) -> bool:
    """Tells whether `x` lies as near to a Gaussian as its own examples, and so cannot test it."""
    new, own = distances_from(old, x, noise), mean_distances(take(old, np.newaxis), noise)[0]
    gap = unseen.mean() - own if len(unseen) else 0
    return bool(new.mean() <= own + _LEAST_GAP * gap) and _are_nearer(new, unseen)


def _are_nearer(new: np.ndarray, unseen: np.ndarray) -> bool:
    """Tells whether the `new` distances are clearly less than the `unseen` ones, if any."""
    if not len(unseen):
        return True
    now, then = np.log(np.maximum(new, 1)), np.log(np.maximum(unseen, 1))
    error = np.append(now - now.mean(), then - then.mean()).std()
    return bool(then.mean() - now.mean() > _CLEAR * error * (1 / len(now) + 1 / len(then)) ** 0.5)


def _unseen(distances: Any) -> np.ndarray:
    """Returns one Gaussian's kept distances, without the zeros before them."""
    return distances[distances > 0]


def _held_out_losses(
    syllabus: Syllabus, trial: DensityMemory, rows: tuple[np.ndarray, ...]
) -> Float[np.ndarray, "noise_shares inverse_temperatures"]:
    """Returns the loss in each cell of the grid, summed over the held-out rows."""
    capacity, count = gaussian_capacity(syllabus, len(trial.limits)), len(rows[0])
    sizes = np.bincount(trial.component_indices, trial.sizes).astype(np.int32)
    shared = pad_rows((trial.subspaces, trial.bounds, sizes, _labels_of(syllabus, trial)), capacity)
    first = first_task(syllabus, capacity)
    kernel = functools.partial(_grid_losses, *jax.device_put((*shared, first)))
    # At least one row, so that a task with none held out compiles the kernel as any other does.
    losses = map_chunks(kernel, pad_rows(rows, max(count, 1)), _GRID_CHUNK)
    return losses[:count].sum(axis=0, dtype=float)


@jax.jit
def _grid_losses(
    trial: Subspaces,
    bounds: Array,
    counts: Array,
    labels: Array,
    first: Array,
    rows: tuple[Array, ...],
) -> Float[Array, "n noise_shares inverse_temperatures"]:
    """Returns the negative log-likelihood of each example's label among all classes so far."""
    features, values, y = rows
    chances = log_chances(select_bounds(bounds, trial.counts), trial.counts, values)
    grid = NOISE_SHARES * typical_variance(trial.counts, trial.traces, first, features.shape[1])
    densities, _ = measure(trial, features, grid)
    right = labels == y[:, None]

    def loss(inverse_temperature: Array) -> Array:
        probabilities = jax.nn.softmax(log_joint(densities, inverse_temperature, counts) + chances)
        return -jnp.log((probabilities * right).sum(axis=2) + _LABEL_NOISE)

    return jax.lax.map(loss, INVERSE_TEMPERATURES).T
