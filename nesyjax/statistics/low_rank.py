"""A Gaussian for each class, with the covariance Uᵀ · diag(λ) · U + noise variance · I.

That is probabilistic PCA with a noise variance that all classes share. `fit_subspaces` fits it
exactly, from the host. `update_sketches` keeps a running estimate under `jit`.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.batching import CHUNK, capacity_for, chunks_of, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.tracing import array_namespace
from nesyjax.statistics.gram import gram
from nesyjax.statistics.moments import (
    ClassMeans,
    RunningSum,
    init_means,
    update_means,
    zero_remainders,
)

_LONE_VARIANCE = 1e-2  # stands in while no class has shown any
_NO_VARIANCE = 1e-12  # of inputs of unit range, less is rounding
_WIDEST = 10  # times the first task's widest class: the most that one adds to the typical variance
_TARGET_CLASSES = 10  # the newest large classes make the shrinkage target; more would only cost
_RESOLUTION = 1e-5  # an eigenvalue below this share of the largest is float32's rounding
_RESERVED_ROWS = 1024  # kernels for classes up to this size are compiled with the first task's
_SCATTER_CHUNK = 1024  # rows; each chunk rewrites the whole scatter matrix


class Subspaces(NamedTuple):
    """Each class's mean and leading principal components. What is unused is zeros.

    Attributes:
        bases: in float16, which halves the size and is far finer than their sampling error.
        traces: the total variance of each class, in all directions.
    """

    counts: Int[Array | np.ndarray, " classes"]
    means: Float[Array | np.ndarray, "classes features"]
    bases: Float[Array | np.ndarray, "classes rank features"]
    variances: Float[Array | np.ndarray, "classes rank"]
    traces: Float[Array | np.ndarray, " classes"]


class Sketches(NamedTuple):
    """Running moments of some classes, with no features × features matrix.

    Attributes:
        factors: for each class, rows whose `gram` is the leading part of its scatter.
        squares: `[classes, features]`, the diagonal of the whole scatter.
    """

    classes: ClassMeans
    factors: Float[Array | np.ndarray, "classes rank features"]
    squares: RunningSum


def no_subspaces() -> Subspaces:
    empty = np.zeros(0, np.float32)
    return Subspaces(empty.astype(np.int32), empty, empty, empty, empty)


def join_subspaces(old: Subspaces, new: Subspaces) -> Subspaces:
    if not len(old.counts):
        return new
    return Subspaces(*map(array_namespace(old, new).concatenate, zip(old, new, strict=True)))


def typical_variance(
    counts: Int[Array | np.ndarray, " classes"],
    traces: Float[Array | np.ndarray, " classes"],
    first: Bool[Array, " classes"],
    features: int,
) -> Float[Array, ""]:
    """Returns the pooled variance of one feature within one class.

    No class counts for much more than the `first` ones did, or an outlier would blur them all.
    """
    freedom = jnp.maximum(counts - 1, 0)
    widest = jnp.where(first, traces, 0).max()
    traces = jnp.where(widest > _NO_VARIANCE, jnp.minimum(traces, _WIDEST * widest), traces)
    total = (freedom * traces).sum() / features
    return jnp.where(total > _NO_VARIANCE, total / jnp.maximum(freedom.sum(), 1), _LONE_VARIANCE)


@jax.jit
def measure(
    subspaces: Subspaces, x: Float[Array, "n features"], noise_variances: Float[Array, " noises"]
) -> tuple[Float[Array, "noises n classes"], Float[Array, "noises n classes"]]:
    """Returns log densities and squared Mahalanobis distances. It skips empty classes."""
    noise = noise_variances[:, None]

    def distances_to(own: Subspaces) -> Array:
        centred = x - own.means
        along = jnp.matmul(centred, own.bases.astype(x.dtype).T, precision="highest") ** 2
        beside = jnp.maximum((centred**2).sum(axis=1) - along.sum(axis=1), 0)
        inside = jnp.matmul(1 / (own.variances + noise), along.T, precision="highest")
        return inside + beside / noise

    def skip(own: Subspaces) -> Array:
        return jnp.zeros((len(noise), x.shape[0]), jnp.result_type(x, noise))

    distances = jax.lax.map(
        lambda own: jax.lax.cond(own.counts > 0, distances_to, skip, own), subspaces
    ).transpose(1, 2, 0)
    volumes = jnp.log1p(subspaces.variances / noise[..., None]).sum(axis=2)
    volumes += x.shape[1] * jnp.log(2 * np.pi * noise)
    return -(distances + volumes[:, None]) / 2, distances


def distances_from(own: Subspaces, x: np.ndarray, noise_variance: float) -> np.ndarray:
    """Returns `measure`'s squared distances from one class, in NumPy, which compiles nothing."""
    centred = x - own.means
    along = (centred @ own.bases.astype(np.float32).T) ** 2
    beside = np.maximum((centred**2).sum(axis=1) - along.sum(axis=1), 0)
    return along @ (1 / (own.variances + noise_variance)) + beside / noise_variance


def mean_distances(subspaces: Subspaces, noise_variance: Any) -> Any:
    """Returns the mean squared Mahalanobis distance of each class's own examples."""
    variances = subspaces.variances
    beside = (subspaces.traces - variances.sum(axis=1)).clip(0)
    return (variances / (variances + noise_variance)).sum(axis=1) + beside / noise_variance


def rescale_subspaces(subspaces: Subspaces, ratio: np.ndarray, means: np.ndarray) -> Subspaces:
    """Returns, on the host, the fit of features `ratio` times as large, about new `means`.

    It is exact but for the variance beside the components, which is taken to be evenly spread.
    """
    counts, _, bases, variances, traces = jax.device_get(subspaces)
    rows = np.sqrt(variances, dtype=float)[..., None] * bases * ratio
    values, vectors = np.linalg.eigh(rows @ rows.swapaxes(1, 2))
    values = np.where(values > _RESOLUTION * values[:, -1:], values, 0)
    lengths = np.sqrt(np.where(values > 0, values, np.inf))
    beside = (traces - variances.sum(axis=1)).clip(0) * np.minimum(ratio**2, 1).mean()
    return Subspaces(
        counts,
        means.astype(np.float32),
        (vectors.swapaxes(1, 2) @ rows / lengths[..., None]).astype(np.float16),
        values.astype(np.float32),
        (values.sum(axis=1) + beside).astype(np.float32),
    )


def init_sketches(classes: int, features: int, rank: int) -> Sketches:
    factors = np.zeros((classes, min(rank, features), features), np.float32)
    squares = RunningSum(np.zeros((classes, features), np.float32))
    return zero_remainders(Sketches(init_means(classes, features), factors, squares))


def update_sketches(
    sketches: Sketches, x: Float[Array, "n features"], y: Int[Array, " n"]
) -> Sketches:
    """Adds a batch by incremental SVD, which is exact while a class stays within the rank.

    Rows whose class is -1 are padding. See Ross, Lim, Lin and Yang, "Incremental Learning for
    Robust Visual Tracking".
    """
    classes, deviations = update_means(sketches.classes, x, y)
    members = y == jnp.arange(len(classes.counts))[:, None]

    def update(factor: Array, own: Array) -> Array:
        rows = jnp.vstack([factor, own[:, None] * deviations])
        basis, values, _ = _components_of_rows(rows, len(factor))
        return jnp.sqrt(values)[:, None] * basis

    factors = jax.lax.map(
        lambda pair: jax.lax.cond(pair[1].any(), update, lambda factor, own: factor, *pair),
        (sketches.factors, members),
    )
    squares = jnp.matmul(members.astype(x.dtype), deviations**2, precision="highest")
    return Sketches(classes, factors, sketches.squares.add(squares))


def rescale_sketches(
    sketches: Sketches, ratio: Float[Array, " features"], shift: Float[Array, " features"]
) -> Sketches:
    """Returns the sketches of ratio · x + shift. The next update makes the factors orthogonal."""
    counts, means = sketches.classes
    value = jnp.where(counts[:, None] > 0, ratio * means.value + shift, 0)
    classes = ClassMeans(counts, RunningSum(value, ratio * means.remainder))
    squares = RunningSum(*(ratio * (ratio * part) for part in sketches.squares))
    return Sketches(classes, ratio * sketches.factors, squares)


def subspaces_of(sketches: Sketches) -> Subspaces:
    counts, means = sketches.classes
    freedom = jnp.maximum(counts - 1, 1).astype(jnp.float32)
    rank = sketches.factors.shape[1]
    bases, values, _ = jax.lax.map(lambda rows: _components_of_rows(rows, rank), sketches.factors)
    traces = sketches.squares.value.sum(axis=1) / freedom
    variances = values / freedom[:, None]
    return Subspaces(counts, means.value, bases.astype(jnp.float16), variances, traces)


def fit_subspaces(
    groups: Sequence[Float[np.ndarray, "_n features"]],
    rank: int,
    earlier: Subspaces | None = None,
    joins: Sequence[Subspaces | None] = (),
) -> Subspaces:
    """Fits a Gaussian to each group of examples.

    A class with too few examples to fill its components is shrunk toward those with enough, or any
    of those would explain its examples better than it does itself. `joins` may give each group the
    fit of its class's earlier examples, which then count too.
    """
    rank = min(rank, groups[0].shape[1])
    pairs = list(zip(groups, joins or [None] * len(groups), strict=True))
    large = {
        index: _fit(x, old, rank)
        for index, (x, old) in enumerate(pairs)
        if len(x) + (old.counts if old else 0) > rank
    }
    known = earlier or no_subspaces()
    target = None
    if len(large) < len(groups):
        fits = _stack_fits(list(large.values())) if large else None
        target = _shrinkage_target(known if fits is None else join_subspaces(known, fits), rank)
    return _stack_fits([large.get(i) or _fit(*pair, rank, target) for i, pair in enumerate(pairs)])


def _shrinkage_target(known: Subspaces, rank: int) -> np.ndarray | None:
    """Returns rows whose `gram` is the mean covariance of the newest large classes, if any."""
    counts, _, bases, variances, _ = jax.device_get(known)
    large = np.flatnonzero(counts > rank)[-_TARGET_CLASSES:]
    if not len(large):
        return None
    spreads = np.sqrt(variances[large, :, None] / len(large))
    return (spreads * bases[large]).reshape(-1, bases.shape[2])


def _stack_fits(fits: Sequence[tuple[np.ndarray, ...]]) -> Subspaces:
    return Subspaces(*map(np.stack, zip(*fits, strict=True)))


def _fit(
    x: np.ndarray, old: Subspaces | None, rank: int, target: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """Fits one class. The fewer its examples, the more its covariance moves to the target's."""
    count = len(x)
    mean = (x.sum(axis=0, dtype=float) / max(count, 1)).astype(np.float32)
    rows, beside = x - mean, 0.0
    if old is not None:  # the scatters add up, with that of the two means
        before = int(old.counts)
        new_share, move = count / (before + count), mean - old.means
        scatter = np.sqrt((before - 1) * old.variances)[:, None] * old.bases
        rows = np.vstack([rows, scatter, (before * new_share) ** 0.5 * move])
        count, mean = before + count, (old.means + new_share * move).astype(np.float32)
        beside = max(float(old.traces - old.variances.sum()), 0) * (before - 1) / max(count - 1, 1)
    rows = rows / np.float32(max(count - 1, 1) ** 0.5)
    if target is not None and count:
        share = 1 - (count - 1) / rank
        rows = np.vstack([(1 - share) ** 0.5 * rows, share**0.5 * target])
        rows *= (1 + 1 / count) ** 0.5  # the mean is uncertain too
    rows = rows.astype(np.float32, copy=False)
    _compile_up_to(capacity_for(len(rows), _RESERVED_ROWS), x.shape[1], rank)
    basis, variances, trace = jax.device_get(_components(rows, rank))
    trace = trace + np.float32(beside)
    return np.array(count, np.int32), mean, basis.astype(np.float16), variances, trace


def _components(rows: np.ndarray, rank: int) -> tuple[Array, Array, Array]:
    """Runs `_components_of_rows` on any number of rows, by kernels of a few fixed shapes."""
    features = rows.shape[1]
    capacity = capacity_for(max(len(rows), rank), CHUNK)
    if capacity < features:
        return _components_of_rows(resize(rows, capacity), rank)
    scatter: Any = np.zeros((features, features), np.float32)
    for chunk in chunks_of(rows, _SCATTER_CHUNK):
        scatter = _add_gram(scatter, chunk).block_until_ready()
    return _components_of_scatter(scatter, rank)


@functools.cache
def _compile_up_to(capacity: int, features: int, rank: int) -> None:
    """Runs the kernel of each capacity once, so that a class of another size compiles nothing."""
    if capacity > CHUNK:
        _compile_up_to(capacity // 2, features, rank)
    if capacity == CHUNK or capacity // 2 < features:
        _components(np.zeros((capacity, features), np.float32), rank)


@jax.jit
def _add_gram(scatter: Array, rows: Array) -> Array:
    return scatter + gram(rows)


@functools.partial(quick_jit, static_argnames="rank")
def _components_of_rows(rows: Array, rank: int) -> tuple[Array, Array, Array]:
    """Returns `_components_of_scatter(gram(rows))`, from the smaller of the two products."""
    if len(rows) >= rows.shape[1]:
        return _components_of_scatter(gram(rows), rank)
    vectors, values, trace = _components_of_scatter(gram(rows.T), rank)
    lengths = jnp.sqrt(jnp.where(values > 0, values, 1))
    return jnp.matmul(vectors, rows, precision="highest") / lengths[:, None], values, trace


@functools.partial(quick_jit, static_argnames="rank")
def _components_of_scatter(scatter: Array, rank: int) -> tuple[Array, Array, Array]:
    """Returns the leading eigenvectors as rows, their rising eigenvalues, and the trace."""
    values, vectors = jnp.linalg.eigh(scatter)
    real = values[-rank:] > _RESOLUTION * values[-1]
    basis = jnp.where(real[:, None], vectors[:, -rank:].T, 0)
    return basis, jnp.where(real, values[-rank:], 0), jnp.trace(scatter)
