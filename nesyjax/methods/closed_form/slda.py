"""SLDA: streaming linear discriminant analysis."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.core.batching import resize
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method, Preview
from nesyjax.core.readout import Readout, look_up, outputs_in_chunks, read_scores, readout_of
from nesyjax.core.records import Examples, Footprint, Info, Key, Outputs, Spec, State, Syllabus
from nesyjax.errors import require_fraction, require_positive
from nesyjax.methods.closed_form.batches import in_order
from nesyjax.statistics.discriminant import discriminant_scores, discriminant_weights
from nesyjax.statistics.moments import ClassMeans, RunningSum, gram, sum_from, update_means
from nesyjax.training.heads import heads_of

MAX_FEATURES = 16_384  # the covariance of more would take gigabytes
_BATCH = 1024  # each step rewrites the whole scatter matrix, so few large steps are quickest


@dataclasses.dataclass(frozen=True, kw_only=True)
class SldaConfig:
    """Settings of `slda`.

    Attributes:
        shrinkage: ε, which moves the covariance to (1 − ε) · Σ + ε · I.
    """

    shrinkage: float = 1e-4

    def __post_init__(self) -> None:
        require_positive("shrinkage", self.shrinkage)
        require_fraction("shrinkage", self.shrinkage)


class SldaMemory(NamedTuple):
    """Between tasks. Classes are in the order of their arrival, and spare rows follow them."""

    counts: Int[Array | np.ndarray, " classes"]
    means: Float[Array | np.ndarray, "classes features"]
    scatter: Float[Array | np.ndarray, "features features"]  # summed within classes
    weights: Float[Array | np.ndarray, "classes features"]  # see `discriminant_weights`


class SldaMoments(NamedTuple):
    """The memory during a task."""

    classes: ClassMeans
    scatter: RunningSum


@configured_by(SldaConfig)
def slda(config: SldaConfig) -> Learner:
    """A mean for each class and one covariance for all, on the inputs as they are.

    The paper updates the covariance example by example, which depends on their order. Here `step`
    folds in each batch exactly, so the result is that of all data at once. It takes no gradient.
    `end_task` needs no examples and can be traced. During a task, each call of `apply` solves for
    the weights, and a class has no probability until `step` has seen it.

    Example:
        >>> import jax, nesyjax
        >>> learner, key = nesyjax.slda(), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(1,), scenario="class"))
        >>> state = learner.begin_task(key, state, ["low", "high"])
        >>> y = state.syllabus.indices(["low", "low", "high", "high"])
        >>> state, _ = learner.step(key, state, ([[0.0], [1.0], [8.0], [9.0]], y))
        >>> nesyjax.classify(learner, key, learner.end_task(key, state), [[2.0], [7.0]]).tolist()
        ['low', 'high']

    Reference:
        Hayes and Kanan, "Lifelong Machine Learning with Deep Streaming Linear Discriminant
        Analysis", https://arxiv.org/abs/1909.01520
    """

    def end_task(key: Key, state: State, examples: Any) -> SldaMemory:
        return _solved(state.memory, config.shrinkage)

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        syllabus = state.syllabus
        memory = end_task(key, state, None) if syllabus.in_task else state.memory
        classes = list(syllabus.seen if task is None else syllabus.tasks[task])
        readout = readout_of(syllabus, classes, _rows(syllabus)[classes].tolist())
        shared = jax.device_put((readout, memory.counts, memory.means, memory.weights))
        return lambda x: _outputs(*shared, features_of(x))

    return Learner(
        Method(
            name="slda",
            config=config,
            init=_init,
            begin_task=_begin_task,
            step=_step,
            end_task=end_task,
            apply=lambda key, state, x, task: outputs_in_chunks(forward(key, state, task), x),
            batches=_batches,
            chunk_size=None,
            compact=_compact,
            expand=_expand,
            refusal=_refusal,
            footprint=_footprint,
        )
    )


def _init(key: Key, spec: Spec) -> SldaMemory:
    features = math.prod(spec.shape)
    rows = np.zeros((0, features), np.float32)
    return SldaMemory(np.zeros(0, np.int32), rows, np.zeros((features, features), np.float32), rows)


def _begin_task(key: Key, state: State, preview: Preview) -> SldaMoments:
    memory = state.memory
    capacity = heads_of(state.syllabus, "per_class").capacity
    classes = ClassMeans(resize(memory.counts, capacity), sum_from(resize(memory.means, capacity)))
    return SldaMoments(classes, sum_from(memory.scatter))


def _step(key: Key, state: State, batch: Examples) -> tuple[SldaMoments, Info]:
    rows = look_up(_rows(state.syllabus), batch.y)
    return _folded(state.memory, features_of(batch.x), rows), {}


def _batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
    return in_order(key, examples, _BATCH)


def _rows(syllabus: Syllabus) -> Int[np.ndarray, " labels"]:
    """Each label's row in the memory, or -1 if no task has had it."""
    rows = np.full(len(syllabus.labels), -1, np.int32)
    for classes, own in zip(syllabus.tasks, heads_of(syllabus, "per_class").outputs, strict=True):
        rows[list(classes)] = own
    return rows


@jax.jit
def _folded(moments: SldaMoments, x: Array, rows: Array) -> SldaMoments:
    classes, deviations = update_means(moments.classes, _flat(x), rows)
    return SldaMoments(classes, moments.scatter.plus(gram(deviations)))


@functools.partial(jax.jit, static_argnames="shrinkage")
def _solved(moments: SldaMoments, shrinkage: float) -> SldaMemory:
    counts, means = moments.classes
    # A product may round its two triangles apart, and a file keeps only the upper one.
    scatter = jnp.triu(moments.scatter.value) + jnp.triu(moments.scatter.value, 1).T
    weights = discriminant_weights(means.value, scatter / jnp.maximum(counts.sum(), 1), shrinkage)
    return SldaMemory(counts, means.value, scatter, weights)


@jax.jit
def _outputs(readout: Readout, counts: Array, means: Array, weights: Array, x: Array) -> Outputs:
    allowed = jnp.isin(jnp.arange(len(counts)), readout) & (counts > 0)
    return read_scores(readout, discriminant_scores(means, weights, allowed, _flat(x)))


def _flat(x: Array) -> Array:
    return x.reshape(len(x), -1).astype(jnp.float32)


def _compact(state: State) -> SldaMemory:
    """Files hold the scatter's upper triangle, and Σ⁻¹ · μ for each class, in float64."""
    counts, means, scatter, weights = jax.device_get(state.memory)
    used = len(state.syllabus.seen)
    weights = weights[:used].astype(np.float64)
    weights[1:] += weights[:1]
    upper = scatter[_upper(len(scatter))].astype(np.float64)
    return SldaMemory(counts[:used], means[:used], upper, weights)


def _expand(state: State) -> SldaMemory:
    counts, means, upper, weights = state.memory
    features = means.shape[1]
    scatter = np.zeros((features, features), np.float32)
    scatter[_upper(features)] = upper
    scatter.T[_upper(features)] = upper
    weights = np.concatenate([weights[:1], weights[1:] - weights[:1]]).astype(np.float32)
    capacity = heads_of(state.syllabus, "per_class").capacity
    counts, means, weights = (resize(each, capacity) for each in (counts, means, weights))
    return SldaMemory(counts, means, scatter, weights)


def _upper(size: int) -> np.ndarray:
    return np.tri(size, dtype=bool).T


def _footprint(state: State) -> Footprint:
    features = math.prod(state.syllabus.spec.shape)
    return Footprint(len(state.syllabus.seen) * features + features * (features + 1) // 2)


def _refusal(spec: Spec) -> str | None:
    features = math.prod(spec.shape)
    if features > MAX_FEATURES:
        return f"it takes at most {MAX_FEATURES} features, not {features}"
    return None
