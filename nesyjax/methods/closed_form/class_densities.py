"""The class-conditional Gaussians of `density` and `cbln_routed`: their memory, and its answers.

Each entry of an ended task has a Gaussian, which it may share with earlier entries of its class.
Kernels get the Gaussians padded to a capacity.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.batching import CHUNK, capacity_for, map_chunks, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.config import Config
from nesyjax.core.evidence import (
    UNSEEN,
    LogWeights,
    entry_capacity,
    entry_readout,
    read_entries,
)
from nesyjax.core.inputs import features_of, take
from nesyjax.core.packing import unpack_syllabus
from nesyjax.core.readout import class_capacity
from nesyjax.core.records import Inputs, Kind, Outputs, Spec, State, Syllabus
from nesyjax.errors import require_choice, require_count
from nesyjax.features.columns import is_table
from nesyjax.features.fixed import fixed_features
from nesyjax.features.ranges import SHOWN, Ranges, no_ranges
from nesyjax.features.scaling import Scaling, no_scaling
from nesyjax.statistics.bounds import Bounds, binding, log_chances, no_bounds
from nesyjax.statistics.low_rank import Subspaces, measure, no_subspaces, typical_variance

# The grid that held-out examples choose from. Noise variances are shares of the typical variance.
NOISE_SHARES = 2 ** np.arange(-7, 3, dtype=np.float32)
INVERSE_TEMPERATURES = 2 ** np.arange(-8, 0.5, 0.5, dtype=np.float32)
# A log-normal prior on both, which decides while held-out examples say little.
USUAL_NOISE_SHARE = 0.25
_USUAL_INVERSE_TEMPERATURE = 0.25
_PRIOR_VARIANCE = 2.0
ENOUGH_EXAMPLES = 60  # of a class, for its novelty limit to be trusted
KEPT_DISTANCES = 128  # of a Gaussian; a conformal quantile of 99% takes 99 or more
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

    rank: int = 80
    features: str = "fixed"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("rank", self.rank)
        require_choice("features", self.features, ("fixed", "raw"))


class DensityMemory(NamedTuple):
    """What `density` keeps.

    Attributes:
        scaling: follows the `ranges`, until they are settled.
        subspaces: the Gaussians. The first task's come first.
        limits: the squared distance from each beyond which input is novel.
        losses: of each cell of the grid, on the held-out examples of all tasks so far.
        ranges: of the inputs.
        distances: for each Gaussian, those of the latest examples that it was not yet fitted to,
            after zeros. They renew its limit when its class returns.
        bounds: for each Gaussian of a table, those of its unscaled examples.
        homes: the Gaussian of each entry.
        sizes: the number of examples of each entry.
        running: the estimate of a task in progress; `None` between tasks.
    """

    scaling: Scaling
    subspaces: Subspaces
    limits: Float[Array | np.ndarray, " gaussians"]
    losses: Float[Array | np.ndarray, "noise_shares inverse_temperatures"]
    ranges: Ranges
    distances: Float[Array | np.ndarray, "gaussians kept"]
    bounds: Bounds
    homes: Int[Array | np.ndarray, " entries"]
    sizes: Int[Array | np.ndarray, " entries"]
    running: Any = None


class Calibration(NamedTuple):
    """What all entries have a say in.

    Attributes:
        noise_variances: the one that classifies, and the one that measures novelty.
    """

    noise_variances: Float[Array, " 2"]
    inverse_temperature: Float[Array, ""]
    limits: Float[Array, " capacity"]


def no_density(spec: Spec) -> DensityMemory:
    noise = np.log(NOISE_SHARES / USUAL_NOISE_SHARE) ** 2
    temperature = np.log(INVERSE_TEMPERATURES / _USUAL_INVERSE_TEMPERATURE) ** 2
    prior = (noise[:, None] + temperature) / (2 * _PRIOR_VARIANCE)
    distances = np.zeros((0, KEPT_DISTANCES), np.float32)
    bounds = no_bounds(0, bounded_columns(spec))
    limits, entries = np.zeros(0, np.float32), np.zeros(0, np.int32)
    return DensityMemory(
        no_scaling(),
        no_subspaces(),
        limits,
        prior,
        no_ranges(),
        distances,
        bounds,
        entries,
        entries,
    )


def bounded_columns(spec: Spec) -> int:
    return spec.shape[0] if is_table(spec.shape, spec.kind) else 0


def bounded(x: Any, columns: int) -> Any:
    """The values that `bounds` are of."""
    return x if columns else np.zeros((len(x), 0), np.float32)


def migrate_density(
    arrays: Mapping[str, np.ndarray], folder: str = "memory"
) -> Mapping[str, np.ndarray]:
    """Release 0.1 had a Gaussian for each entry, and a scaling that was settled from the start."""
    needed = [f"{folder}/{name}" for name in ("scaling/offset", "scaling/unit", "subspaces/counts")]
    if f"{folder}/homes" in arrays or not all(name in arrays for name in needed):
        return arrays
    offset, unit, counts = (arrays[name] for name in needed)
    columns = slice(None if len(counts) else 0)  # before any task there are no ranges
    added = {
        "ranges/low": offset[columns],
        "ranges/high": (offset + unit)[columns],
        "ranges/moved": np.full(len(offset), SHOWN, np.int32)[columns],
        "distances": np.zeros((len(counts), KEPT_DISTANCES), np.float32),
        "bounds": no_bounds(len(counts), bounded_columns(unpack_syllabus(arrays).spec)),
        "homes": np.arange(len(counts), dtype=np.int32),
        "sizes": counts,
    }
    return {**arrays, **{f"{folder}/{name}": array for name, array in added.items()}}


def density_parameters(memory: DensityMemory) -> int:
    subspaces = memory.subspaces
    return subspaces.means.size + subspaces.bases.size + subspaces.variances.size


def compact_density(memory: DensityMemory) -> DensityMemory:
    """Files hold the limits and the losses in float64."""
    return _with_precision(memory, np.float64)


def expand_density(memory: DensityMemory) -> DensityMemory:
    return _with_precision(memory, np.float32)


def density_forward(
    config: DensityConfig, state: State, task: int | None
) -> Callable[[Any], Outputs]:
    """The traceable forward pass, of a memory with no task in progress."""
    readout = jax.device_put(entry_readout(state.syllabus, task))
    assess = _assessor(config, state, None)

    def outputs(x: Any) -> Outputs:
        evidence, novelty = assess(features_of(x))
        return read_entries(readout, evidence)._replace(novelty=novelty)

    return outputs


def density_assessment(
    config: DensityConfig, state: State, x: Inputs, task: int | None
) -> tuple[LogWeights, np.ndarray | None]:
    """On the host. Given a task, it measures only that task's classes, and gives no novelty."""
    evidence, novelty = _on_host(config, state, x, task)
    return evidence, novelty if task is None else None


def feature_kind(config: DensityConfig, spec: Spec) -> Kind:
    return spec.kind if config.features == "fixed" else "vector"


@functools.partial(jax.jit, static_argnames="kind")
def scaled_features(scaling: Scaling, x: Any, kind: Kind) -> Float[Array, "n features"]:
    return fixed_features(scaling(x), kind)


def padded(tree: Any, capacity: int) -> Any:
    """The rows that fill a capacity have a count of 0, which marks them as unused."""
    return jax.tree.map(lambda rows: resize(rows, capacity), tree)


def gaussian_capacity(syllabus: Syllabus, gaussians: int) -> int:
    """As `entry_capacity`, which it is unless classes have returned."""
    spec = syllabus.spec
    return capacity_for(gaussians, max(len(spec.labels), spec.tasks * spec.task_classes))


def first_task(syllabus: Syllabus, capacity: int) -> Bool[np.ndarray, " capacity"]:
    return np.arange(capacity) < len(syllabus.tasks[0])


def novelty_noise(counts: Any, traces: Any, first: Any, features: int) -> Float[Array, ""]:
    """The noise variance for novelty. The first task fixes it, so that limits stay true."""
    return USUAL_NOISE_SHARE * typical_variance(counts * first, traces, first, features)


def tempered(densities: Array, inverse_temperature: Array, counts: Any) -> Array:
    """log p(x, entry), with priors in proportion to the counts."""
    priors = jnp.log(jnp.maximum(counts, 1))
    return jnp.where(counts > 0, inverse_temperature * densities + priors, UNSEEN)


def _on_host(
    config: DensityConfig, state: State, x: Inputs, task: int | None
) -> tuple[LogWeights, np.ndarray]:
    syllabus, memory = state
    width = max(
        math.prod(syllabus.spec.shape), memory.subspaces.means.shape[1], entry_capacity(syllabus)
    )
    size = max(_CHUNK_VALUES // width, CHUNK)
    used = len(memory.homes) if task is None else len(syllabus.tasks[task])
    assess = _assessor(config, state, task)

    def kernel(chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        evidence, novelty = jax.device_get(assess(chunk))
        return evidence[:, :used].astype(np.float64), novelty

    return map_chunks(kernel, features_of(x), size)


def _assessor(
    config: DensityConfig, state: State, task: int | None
) -> Callable[[Any], tuple[Array, Array]]:
    """`x -> (evidence, novelty)` among all entries, or among those of one task."""
    syllabus, memory = state
    subspaces = memory.subspaces
    capacity = gaussian_capacity(syllabus, len(memory.limits))
    entries = padded((memory.homes, memory.sizes), entry_capacity(syllabus))
    first = first_task(syllabus, capacity)
    rows = padded((subspaces.counts, subspaces.traces, memory.limits), capacity)
    calibration = _calibration(*rows, first, memory.losses, subspaces.means.shape[1])
    bounds = binding(padded(memory.bounds, capacity), rows[0])
    if task is not None:
        capacity = class_capacity(syllabus)
        homes, sizes = take(jax.device_get((memory.homes, memory.sizes)), syllabus.rows_of(task))
        subspaces, limits, bounds = take(
            jax.device_get((subspaces, calibration.limits, bounds)), homes
        )
        bounds = resize(bounds, capacity)
        entries = padded((np.arange(len(homes), dtype=np.int32), sizes), capacity)
        calibration = calibration._replace(limits=resize(limits, capacity))
    fixed = memory.scaling, padded(subspaces, capacity), bounds, calibration, entries
    # One by one, as `vmap` cannot put batched and unbatched arrays together.
    scaling, *rest = jax.tree.map(jax.device_put, fixed)
    kind, columns = feature_kind(config, syllabus.spec), bounded_columns(syllabus.spec)
    return lambda x: _assessed(*rest, scaled_features(scaling, x, kind), bounded(x, columns))


@functools.partial(quick_jit, work="once", static_argnames="features")
def _calibration(
    counts: Array, traces: Array, limits: Array, first: Array, losses: Array, features: int
) -> Calibration:
    row, column = jnp.unravel_index(losses.argmin(), losses.shape)
    noise = jnp.asarray(NOISE_SHARES)[row] * typical_variance(counts, traces, first, features)
    # A small class's limit is a guess, and a wide one would make nothing novel.
    trusted = counts >= ENOUGH_EXAMPLES
    narrowest = jnp.where(trusted, limits, jnp.inf).min()
    return Calibration(
        jnp.stack([noise, novelty_noise(counts, traces, first, features)]),
        jnp.asarray(INVERSE_TEMPERATURES)[column],
        jnp.where(trusted, limits, jnp.minimum(limits, narrowest)),
    )


@quick_jit
def _assessed(
    subspaces: Subspaces,
    bounds: Bounds,
    calibration: Calibration,
    entries: tuple[Array, Array],
    features: Array,
    x: Array,
) -> tuple[Array, Array]:
    """Novelty is the log of the squared distance to a class over its limit, for the nearest."""
    densities, distances = measure(subspaces, features, calibration.noise_variances)
    used = subspaces.counts > 0
    ratios = distances[1] / jnp.where(used, calibration.limits, 1)
    nearest = ratios.min(axis=1, where=used, initial=jnp.finfo(ratios.dtype).max)
    homes, sizes = entries
    evidence = tempered(densities[0][:, homes], calibration.inverse_temperature, sizes)
    evidence += log_chances(bounds, subspaces.counts, x)[:, homes]
    return evidence, jnp.log(nearest + _NEAREST)


def _with_precision(memory: DensityMemory, dtype: type) -> DensityMemory:
    return memory._replace(
        limits=np.asarray(memory.limits, dtype), losses=np.asarray(memory.losses, dtype)
    )
