"""FeCAM: the nearest class by the Mahalanobis distance of its own covariance."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.core.evidence import UNSEEN
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method, Preview
from nesyjax.core.readout import Readout, outputs_in_chunks, read_scores
from nesyjax.core.records import Examples, Footprint, Info, Key, Outputs, Spec, State
from nesyjax.errors import require_positive
from nesyjax.features.vectors import flat, unit_length
from nesyjax.methods.closed_form import class_rows
from nesyjax.methods.closed_form.batches import in_order
from nesyjax.statistics.moments import ClassMeans, gram, sum_from, update_means

MAX_FEATURES = 2048  # a ResNet-50's; each class then takes 34 MB of memory
_BATCH = 512
_LEAST_VARIANCE = 1e-12  # of unit vectors: less is rounding. A class without any gets the identity


@dataclasses.dataclass(frozen=True, kw_only=True)
class FecamConfig:
    """Settings of `fecam`.

    Attributes:
        shrinkage: γ₁, how many times a class's mean variance is added to its diagonal.
    """

    shrinkage: float = 1.0

    def __post_init__(self) -> None:
        require_positive("shrinkage", self.shrinkage)


class FecamMoments(NamedTuple):
    """The memory during a task."""

    classes: ClassMeans
    scatters: Float[Array | np.ndarray, "classes features features"]


class FecamMemory(NamedTuple):
    """Between tasks. A whitener W has WᵀW as the inverse of the class's correlation matrix."""

    counts: Int[Array | np.ndarray, " classes"]
    means: Float[Array | np.ndarray, "classes features"]
    scatters: Float[Array | np.ndarray, "classes features features"]
    whiteners: Any


@configured_by(FecamConfig)
def fecam(config: FecamConfig) -> Learner:
    """A mean and a covariance for each class, of inputs that are scaled to unit length.

    Each covariance is shrunk, Σ + γ₁ · mean(diag Σ) · I, and normalised to correlations, so that
    the distances to different classes compare. This is the paper's form for pretrained
    transformers, whose features may be negative: it has no Tukey transform, and γ₂ = 0.

    `step` folds in each batch exactly and takes no gradient. `end_task` needs no examples and can
    be traced. During a task, each call of `apply` factorises the covariances. Its probabilities
    rank the classes, and are not calibrated.

    Example:
        >>> import jax, nesyjax
        >>> learner, key = nesyjax.fecam(), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(2,), scenario="class"))
        >>> state, _ = learner.learn(key, state, ([[1.0, 0.1], [2.0, 0.0]], ["east"] * 2))
        >>> state, _ = learner.learn(key, state, ([[0.1, 1.0], [0.0, 2.0]], ["north"] * 2))
        >>> nesyjax.classify(learner, key, state, [[9.0, 1.0], [1.0, 3.0]]).tolist()
        ['east', 'north']

    Reference:
        Goswami et al., "FeCAM: Exploiting the Heterogeneity of Class Distributions in
        Exemplar-Free Continual Learning", https://arxiv.org/abs/2309.14062
    """

    def whitened(counts: Any, means: Any, scatters: Any) -> FecamMemory:
        return FecamMemory(counts, means, scatters, _whiteners(counts, scatters, config.shrinkage))

    def end_task(key: Key, state: State, examples: Any) -> FecamMemory:
        (counts, means), scatters = state.memory
        return whitened(counts, means.value, scatters)

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        memory = end_task(key, state, None) if state.syllabus.in_task else state.memory
        readout = class_rows.readout_for(state.syllabus, task)
        shared = jax.tree.map(jnp.asarray, (readout, memory.counts, memory.means, memory.whiteners))
        return lambda x: _outputs(*shared, features_of(x))

    def expand(state: State) -> FecamMemory:
        counts, means, lower, _ = class_rows.from_seen_rows(state.memory, state.syllabus)
        rows, columns = np.tril_indices(means.shape[1])
        scatters = np.zeros((*means.shape, means.shape[1]), np.float32)
        scatters[:, rows, columns] = lower
        scatters[:, columns, rows] = lower
        return whitened(counts, means, scatters)

    return Learner(
        Method(
            name="fecam",
            config=config,
            init=_init,
            begin_task=_begin_task,
            step=_step,
            end_task=end_task,
            apply=lambda key, state, x, task: outputs_in_chunks(forward(key, state, task), x),
            batches=_batches,
            chunk_size=None,
            compact=_compact,
            expand=expand,
            refusal=_refusal,
            footprint=_footprint,
        )
    )


def _init(key: Key, spec: Spec) -> FecamMemory:
    features = math.prod(spec.shape)
    matrices = np.zeros((0, features, features), np.float32)
    return FecamMemory(np.zeros(0, np.int32), matrices[:, 0], matrices, matrices)


def _begin_task(key: Key, state: State, preview: Preview) -> FecamMoments:
    counts, means, scatters = class_rows.with_room(state.memory[:3], state.syllabus)
    return FecamMoments(ClassMeans(counts, sum_from(means)), scatters)


def _step(key: Key, state: State, batch: Examples) -> tuple[FecamMoments, Info]:
    syllabus = state.syllabus
    classes = class_rows.task_classes(syllabus)
    rows = class_rows.rows_of_task(syllabus, batch.y)
    return _folded(state.memory, classes, features_of(batch.x), rows), {}


def _batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
    """Class by class, so that a step has few scatter matrices to update."""
    order = np.argsort(examples.y, kind="stable")
    return in_order(key, Examples(features_of(examples.x)[order], examples.y[order]), _BATCH)


@jax.jit
def _folded(moments: FecamMoments, classes: Array, x: Array, rows: Array) -> FecamMoments:
    means, deviations = update_means(moments.classes, unit_length(flat(x)), rows)

    def add(scatters: Array, row: Array) -> tuple[Array, None]:
        own = (rows == row) & (row >= 0)
        scatter = jax.lax.cond(
            own.any(),
            lambda: gram(jnp.where(own[:, None], deviations, 0)),
            lambda: jnp.zeros_like(scatters[0]),
        )
        return scatters.at[row].add(scatter), None

    return FecamMoments(means, jax.lax.scan(add, jnp.asarray(moments.scatters), classes)[0])


@jax.jit
def _whiteners(counts: Array, scatters: Array, shrinkage: Array) -> Array:
    identity = jnp.eye(scatters.shape[1], dtype=scatters.dtype)

    def whitener(count: Array, scatter: Array) -> Array:
        variance = jnp.maximum(jnp.diag(scatter).mean(), _LEAST_VARIANCE * count)
        shrunk = scatter + shrinkage * variance * identity
        scale = jax.lax.rsqrt(jnp.diag(shrunk))
        # It reads the lower triangle alone, which is all that a file keeps.
        factor = jax.lax.linalg.cholesky(shrunk * scale * scale[:, None], symmetrize_input=False)
        return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)

    return jax.lax.map(
        lambda own: jax.lax.cond(own[0] > 0, whitener, lambda *_: identity, *own),
        (counts, scatters),
    )


@jax.jit
def _outputs(readout: Readout, counts: Array, means: Array, whiteners: Array, x: Array) -> Outputs:
    x = unit_length(flat(x))
    # A Gaussian's log density, if each feature of a unit vector has an equal share of its length.
    precision = x.shape[1]

    def score(mean: Array, whitener: Array) -> Array:
        white = jnp.matmul(x - unit_length(mean), whitener.T, precision="highest")
        return -precision * jnp.square(white).sum(axis=1) / 2

    def unseen(*_: Array) -> Array:
        return jnp.full(len(x), UNSEEN, x.dtype)

    scores = jax.lax.map(
        lambda own: jax.lax.cond(own[0] > 0, score, unseen, *own[1:]), (counts, means, whiteners)
    )
    return read_scores(readout, scores.T)


def _compact(state: State) -> FecamMemory:
    counts, means, scatters = class_rows.seen_rows(state.memory[:3], state.syllabus)
    return FecamMemory(counts, means, scatters[:, *np.tril_indices(means.shape[1])], None)


def _footprint(state: State) -> Footprint:
    features = math.prod(state.syllabus.spec.shape)
    return Footprint(len(state.syllabus.seen) * (features + features * (features + 1) // 2))


def _refusal(spec: Spec) -> str | None:
    features = math.prod(spec.shape)
    if features > MAX_FEATURES:
        return f"it takes at most {MAX_FEATURES} features, not {features}"
    return None
