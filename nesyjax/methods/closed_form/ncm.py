"""NCM: the nearest class mean."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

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
from nesyjax.errors import require_choice
from nesyjax.features.vectors import flat, unit_length
from nesyjax.methods.closed_form import class_rows
from nesyjax.methods.closed_form.batches import in_order
from nesyjax.statistics.moments import ClassMeans, sum_from, update_means

_BATCH = 1024
_COSINE_SCALE = 16.0  # a softmax of bare cosines is nearly flat; no label depends on it


@dataclasses.dataclass(frozen=True, kw_only=True)
class NcmConfig:
    """Settings of `ncm`.

    Attributes:
        metric: "cosine", as is usual on pretrained features, or "euclidean".
    """

    metric: Literal["cosine", "euclidean"] = "cosine"

    def __post_init__(self) -> None:
        require_choice("metric", self.metric, ("cosine", "euclidean"))


class NcmMemory(NamedTuple):
    """Between tasks. During one, the memory is a `ClassMeans`."""

    counts: Int[Array | np.ndarray, " classes"]
    means: Float[Array | np.ndarray, "classes features"]


@configured_by(NcmConfig)
def ncm(config: NcmConfig) -> Learner:
    """The mean of each class, on the inputs as they are. The nearest mean gives the label.

    It is the cheapest learner that forgets nothing, and so the control for any other. `step` folds
    in each batch exactly and takes no gradient. `end_task` needs no examples and can be traced. Its
    probabilities rank the classes, and are not calibrated.

    Example:
        >>> import jax, nesyjax
        >>> learner, key = nesyjax.ncm(), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(2,), scenario="class"))
        >>> state, _ = learner.learn(key, state, ([[1.0, 0.1], [2.0, 0.0]], ["east"] * 2))
        >>> state, _ = learner.learn(key, state, ([[0.1, 1.0], [0.0, 2.0]], ["north"] * 2))
        >>> nesyjax.classify(learner, key, state, [[9.0, 1.0], [1.0, 3.0]]).tolist()
        ['east', 'north']

    References:
        Mensink et al., "Distance-Based Image Classification: Generalizing to New Classes at
        Near-Zero Cost", https://doi.org/10.1109/TPAMI.2013.83
        Janson et al., "A Simple Baseline that Questions the Use of Pretrained-Models in Continual
        Learning", https://arxiv.org/abs/2210.04428
    """

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        memory = _end_task(key, state, None) if state.syllabus.in_task else state.memory
        shared = jax.device_put((class_rows.readout_for(state.syllabus, task), memory))
        return lambda x: _outputs(*shared, features_of(x), config.metric)

    return Learner(
        Method(
            name="ncm",
            config=config,
            init=_init,
            begin_task=_begin_task,
            step=_step,
            end_task=_end_task,
            apply=lambda key, state, x, task: outputs_in_chunks(forward(key, state, task), x),
            batches=_batches,
            chunk_size=None,
            compact=lambda state: class_rows.seen_rows(state.memory, state.syllabus),
            expand=lambda state: class_rows.from_seen_rows(state.memory, state.syllabus),
            footprint=lambda state: Footprint(
                len(state.syllabus.seen) * state.memory.means.shape[1]
            ),
        )
    )


def _init(key: Key, spec: Spec) -> NcmMemory:
    return NcmMemory(np.zeros(0, np.int32), np.zeros((0, math.prod(spec.shape)), np.float32))


def _begin_task(key: Key, state: State, preview: Preview) -> ClassMeans:
    counts, means = class_rows.with_room(state.memory, state.syllabus)
    return ClassMeans(counts, sum_from(means))


def _step(key: Key, state: State, batch: Examples) -> tuple[ClassMeans, Info]:
    rows = class_rows.rows_of_task(state.syllabus, batch.y)
    return _folded(state.memory, features_of(batch.x), rows), {}


def _end_task(key: Key, state: State, examples: Any) -> NcmMemory:
    return NcmMemory(state.memory.counts, state.memory.means.value)


def _batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
    return in_order(key, examples, _BATCH)


@jax.jit
def _folded(classes: ClassMeans, x: Array, rows: Array) -> ClassMeans:
    return update_means(classes, flat(x), rows)[0]


@functools.partial(jax.jit, static_argnames="metric")
def _outputs(readout: Readout, memory: NcmMemory, x: Array, metric: str) -> Outputs:
    x = flat(x)
    means = jnp.asarray(memory.means)
    if metric == "cosine":
        cosines = jnp.matmul(unit_length(x), unit_length(means).T, precision="highest")
        scores = _COSINE_SCALE * cosines
    else:
        # Differences, as the expanded square would lose the distance to a large offset.
        scores = jax.lax.map(lambda mean: -jnp.square(x - mean).sum(axis=1) / 2, means).T
    return read_scores(readout, jnp.where(memory.counts > 0, scores, UNSEEN))
