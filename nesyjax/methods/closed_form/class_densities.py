"""The class-conditional Gaussians of `density` and `cbln_routed`: their memory, and its answers.

They are the components of a mixture. Each entry, which is one class of one task, has a Gaussian
that it may share with earlier entries of its class. Kernels get them padded to a capacity.
"""

import dataclasses
import functools
import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.batching import CHUNK, capacity_for, map_chunks, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.config import Config, Count, one_of
from nesyjax.core.evidence import UNSEEN
from nesyjax.core.inputs import take
from nesyjax.core.readout import class_capacity
from nesyjax.core.records import Kind, Spec, State, Syllabus
from nesyjax.features.fixed import fixed_features
from nesyjax.features.ranges import Ranges, is_table, no_ranges
from nesyjax.features.scaling import Scaling, no_scaling
from nesyjax.statistics.bounds import Bounds, log_chances, no_bounds, select_bounds
from nesyjax.statistics.low_rank import Subspaces, measure, no_subspaces, typical_variance

# The grid that held-out examples choose from. Noise variances are shares of the typical variance.
NOISE_SHARES = 2 ** np.arange(-7, 3, dtype=np.float32)
INVERSE_TEMPERATURES = 2 ** np.arange(-8, 0.5, 0.5, dtype=np.float32)
# A log-normal prior on both, which decides while held-out examples say little.
USUAL_NOISE_SHARE = 0.25
_USUAL_INVERSE_TEMPERATURE = 0.25
_PRIOR_VARIANCE = 2.0
ENOUGH_EXAMPLES = 60  # of a class, for its novelty limit to be trusted
_ENOUGH_TESTS = 9  # as many as a class of that size holds out
KEPT_DISTANCES = 128  # of a Gaussian; a conformal quantile of 99% takes 99 or more
_LEAST_SHARE = 1e-6  # with no tested class to go by, a tested small one keeps its own limit
_NEAREST = 1e-12  # keeps the log of a distance finite at a class's very mean
_CHUNK_VALUES = 2**16  # narrow rows go in longer chunks, or calling would cost more than computing


@dataclasses.dataclass(frozen=True, kw_only=True)
class DensityConfig(Config):
    """Settings of `density`.

    Attributes:
        rank: principal components kept for each class of each task.
        features: "fixed" takes histograms of oriented gradients of images, and random dilated
            convolutions of series; "raw" takes the scaled inputs.
    """

    rank: Count = 80
    features: Annotated[str, one_of("fixed", "raw")] = "fixed"


class DensityMemory(NamedTuple):
    """What `density` keeps.

    Attributes:
        scaling: follows the `ranges`, until they are final.
        subspaces: the Gaussians. The first task's come first.
        limits: the squared distance from each beyond which input is novel.
        losses: of each cell of the grid, on the held-out examples of all tasks so far.
        ranges: of the inputs.
        distances: for each Gaussian, those of the latest examples that it was not yet fitted to,
            after zeros. They renew its limit when its class returns.
        mean_shares: a low estimate of their mean, as a share of the limit; 0 if it is unknown.
        bounds: for each Gaussian of a table, those of its unscaled examples.
        component_indices: which Gaussian each entry has.
        sizes: the number of examples of each entry.
        running: the estimate of a task in progress; `None` between tasks.
    """

    scaling: Scaling
    subspaces: Subspaces
    limits: Float[Array | np.ndarray, " gaussians"]
    losses: Float[Array | np.ndarray, "noise_shares inverse_temperatures"]
    ranges: Ranges
    distances: Float[Array | np.ndarray, "gaussians kept"]
    mean_shares: Float[Array | np.ndarray, " gaussians"]
    bounds: Bounds
    component_indices: Int[Array | np.ndarray, " entries"]
    sizes: Int[Array | np.ndarray, " entries"]
    running: Any = None


class Calibration(NamedTuple):
    """The settings that held-out examples have chosen, and the limits of novelty.

    Attributes:
        noise_variances: the one that classifies, and the one that measures novelty.
    """

    noise_variances: Float[Array, " 2"]
    inverse_temperature: Float[Array, ""]
    limits: Float[Array, " capacity"]


def init_density(spec: Spec) -> DensityMemory:
    noise = np.log(NOISE_SHARES / USUAL_NOISE_SHARE) ** 2
    temperature = np.log(INVERSE_TEMPERATURES / _USUAL_INVERSE_TEMPERATURE) ** 2
    prior = (noise[:, None] + temperature) / (2 * _PRIOR_VARIANCE)
    entries = np.zeros(0, np.int32)
    return DensityMemory(
        scaling=no_scaling(),
        subspaces=no_subspaces(),
        limits=np.zeros(0, np.float32),
        losses=prior,
        ranges=no_ranges(),
        distances=np.zeros((0, KEPT_DISTANCES), np.float32),
        mean_shares=np.zeros(0, np.float32),
        bounds=no_bounds(0, bounded_columns(spec)),
        component_indices=entries,
        sizes=entries,
    )


def bounded_columns(spec: Spec) -> int:
    return spec.shape[0] if is_table(spec.shape, spec.kind) else 0


def bounded_values(x: Any, spec: Spec) -> Any:
    """Returns the values that have `bounds`: all of a table's, and none of any other input."""
    return x.reshape(x.shape[0], math.prod(spec.shape))[:, : bounded_columns(spec)]


def density_parameters(memory: DensityMemory) -> int:
    subspaces = memory.subspaces
    return subspaces.means.size + subspaces.bases.size + subspaces.variances.size


def assess_density(
    config: DensityConfig, state: State, x: Any, task: int | None
) -> tuple[Any, Any]:
    """Returns log p(x, entry) and the novelty, from a memory with no task in progress.

    NumPy inputs go through in chunks. Given a task, they are measured against its Gaussians alone,
    and get no novelty. JAX arrays can be traced, and always get one.
    """
    syllabus, memory = state
    spec, subspaces = syllabus.spec, memory.subspaces
    width = subspaces.means.shape[1]
    capacity = gaussian_capacity(syllabus, len(memory.limits))
    counts, traces, bounds = pad_rows((subspaces.counts, subspaces.traces, memory.bounds), capacity)
    tests = pad_rows((memory.limits, memory.distances, memory.mean_shares), capacity)
    first = first_task(syllabus, capacity)
    calibration = _choose_calibration(counts, traces, tests, first, memory.losses, width)
    bounds = select_bounds(bounds, counts)
    indices, sizes = memory.component_indices, memory.sizes
    entry_capacity = widest = gaussian_capacity(syllabus, len(sizes))
    asked = slice(len(sizes)) if task is None else syllabus.rows_of(task)
    on_host = isinstance(x, np.ndarray)
    if alone := on_host and task is not None:
        own, sizes = take(jax.device_get((indices, sizes)), asked)
        subspaces, limits, bounds = take(
            jax.device_get((subspaces, calibration.limits, bounds)), own
        )
        indices, asked = np.arange(len(own), dtype=np.int32), slice(len(own))
        entry_capacity = capacity = class_capacity(syllabus)
        limits, bounds = pad_rows((limits, bounds), capacity)
        calibration = calibration._replace(limits=limits)
    entries = pad_rows((indices, sizes), entry_capacity)
    fixed = memory.scaling, pad_rows(subspaces, capacity), bounds, calibration, entries
    # One by one, as `vmap` cannot put batched and unbatched arrays together.
    scaling, *rest = jax.tree.map(jax.device_put, fixed)

    def assess(chunk: Any) -> tuple[Array, Array]:
        features = density_features(scaling, chunk, feature_kind(config, spec))
        return _assess(*rest, features, bounded_values(chunk, spec))

    size = max(_CHUNK_VALUES // max(math.prod(spec.shape), width, widest), CHUNK)
    evidence, novelty = map_chunks(assess, x, size)
    return evidence[:, asked].astype(float if on_host else np.float32), None if alone else novelty


def feature_kind(config: DensityConfig, spec: Spec) -> Kind:
    return spec.kind if config.features == "fixed" else "vector"


@functools.partial(jax.jit, static_argnames="kind")
def density_features(scaling: Scaling, x: Any, kind: Kind) -> Float[Array, "n features"]:
    return fixed_features(scaling(x), kind)


def pad_rows(tree: Any, capacity: int) -> Any:
    """Pads each array with rows of zeros, whose count of 0 marks them as unused."""
    return jax.tree.map(lambda rows: resize(rows, capacity), tree)


def gaussian_capacity(syllabus: Syllabus, gaussians: int) -> int:
    """Returns a capacity for the tasks that the spec reserves, even if they share their labels."""
    spec = syllabus.spec
    return capacity_for(gaussians, max(len(spec.labels), spec.tasks * spec.task_classes))


def first_task(syllabus: Syllabus, capacity: int) -> Bool[np.ndarray, " capacity"]:
    return np.arange(capacity) < len(syllabus.tasks[0])


def novelty_noise(counts: Any, traces: Any, first: Any, features: int) -> Float[Array, ""]:
    """Returns the noise variance for novelty. The first task fixes it, so that limits hold."""
    return USUAL_NOISE_SHARE * typical_variance(counts * first, traces, first, features)


def log_joint(densities: Array, inverse_temperature: Array, counts: Any) -> Array:
    """Returns log p(x, entry) from tempered densities, and priors in proportion to the counts."""
    priors = jnp.log(jnp.maximum(counts, 1).astype(jnp.float32))
    return jnp.where(counts > 0, inverse_temperature * densities + priors, UNSEEN)


@functools.partial(quick_jit, work="once", static_argnames="features")
def _choose_calibration(
    counts: Array, traces: Array, tests: Any, first: Array, losses: Array, features: int
) -> Calibration:
    row, column = jnp.unravel_index(losses.argmin(), losses.shape)
    noise = jnp.asarray(NOISE_SHARES)[row] * typical_variance(counts, traces, first, features)
    return Calibration(
        jnp.stack([noise, novelty_noise(counts, traces, first, features)]),
        jnp.asarray(INVERSE_TEMPERATURES)[column],
        _cap_limits(counts, *tests),
    )


def _cap_limits(counts: Array, limits: Array, distances: Array, mean_shares: Array) -> Array:
    """Narrows the limits of small classes, which are guesses: a wide one would make nothing novel.

    Each keeps the least margin beyond its own mean distance that a trusted class has beyond its
    own, and at least the narrowest trusted limit.
    """
    # Copies make a class large without testing its limit.
    few_tests = (mean_shares > 0) & ((distances > 0).sum(axis=1) < _ENOUGH_TESTS)
    trusted = (counts >= ENOUGH_EXAMPLES) & ~few_tests
    tightest = jnp.maximum((trusted * mean_shares).max(), _LEAST_SHARE)
    narrowest = jnp.where(trusted, limits, jnp.inf).min()
    needed = jnp.maximum(limits * mean_shares / tightest, narrowest)
    return jnp.where(trusted, limits, jnp.minimum(limits, needed))


@quick_jit
def _assess(
    subspaces: Subspaces,
    bounds: Bounds,
    calibration: Calibration,
    entries: tuple[Array, Array],
    features: Array,
    x: Array,
) -> tuple[Array, Array]:
    """Returns the evidence, and as novelty the least log(squared distance / limit) of a class."""
    densities, distances = measure(subspaces, features, calibration.noise_variances)
    used = subspaces.counts > 0
    ratios = distances[1] / jnp.where(used, calibration.limits, 1)
    nearest = ratios.min(axis=1, where=used, initial=jnp.finfo(ratios.dtype).max)
    indices, sizes = entries
    evidence = log_joint(densities[0][:, indices], calibration.inverse_temperature, sizes)
    evidence += log_chances(bounds, subspaces.counts, x)[:, indices]
    return evidence, jnp.log(nearest + _NEAREST)
