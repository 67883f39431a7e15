"""RanPAC: ridge regression on a wide random projection."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from nesyjax.core.batching import capacity_for, host_rng, resize
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method, Preview
from nesyjax.core.readout import outputs_in_chunks
from nesyjax.core.records import Examples, Footprint, Info, Key, Outputs, Spec, State
from nesyjax.errors import InputError, require_count, require_positive
from nesyjax.methods.closed_form import class_rows
from nesyjax.methods.closed_form import ranpac_kernels as kernels
from nesyjax.methods.closed_form.batches import in_order
from nesyjax.methods.closed_form.ranpac_kernels import ClassRows, RanpacMemory

MAX_WIDTH = 16_384  # the Gram matrix of more would take gigabytes
MAX_FEATURES = 16_384  # and so would the projection
_BATCH = 512  # each step rewrites the whole Gram matrix, so few large steps are quickest
_FOLDS = 5  # the paper holds out a fifth of the task
_MOST_SEARCHED = 5120  # examples, since the search is cubic in them; a task of CIFAR-100 fits
_LEAST_HELD = 64  # rows that the search is padded to, so that small tasks compile it once
_FIRST_RIDGE = 1.0  # the middle of the search's range


@dataclasses.dataclass(frozen=True, kw_only=True)
class RanpacConfig:
    """Settings of `ranpac`.

    Attributes:
        width: M, the columns of the projection. Size and time grow as its square.
        ridge: a fixed λ. By default each task chooses one from 1e-8 to 1e8.
    """

    width: int = 10_000
    ridge: float | None = None

    def __post_init__(self) -> None:
        require_count("width", self.width)
        if self.width > MAX_WIDTH:
            raise InputError(f"width must be at most {MAX_WIDTH}; got {self.width}")
        if self.ridge is not None:
            require_positive("ridge", self.ridge)


@configured_by(RanpacConfig)
def ranpac(config: RanpacConfig) -> Learner:
    """Ridge regression onto one-hot labels from H = ReLU(x · W), for a fixed standard-normal W.

    It keeps HᵀH and HᵀY, and has none of the paper's adaptation to the first task. After each task
    it takes the λ that, fitted to four fifths of that task, has the least squared error on the
    rest. Of a large task it searches on a sample. Tasks of one class tell it little: fix `ridge`.

    `step` adds a batch to the sums and takes no gradient. `end_task` solves. Given the examples, it
    first searches for λ, on the host; without them it keeps the last λ, and can be traced. During a
    task, each call of `apply` solves. Its probabilities rank the classes, and are not calibrated.

    Example:
        >>> import jax, nesyjax
        >>> learner, key = nesyjax.ranpac(width=64, ridge=1.0), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(2,), scenario="class"))
        >>> state, _ = learner.learn(key, state, ([[1.0, 0.1], [2.0, 0.0]], ["east"] * 2))
        >>> state, _ = learner.learn(key, state, ([[0.1, 1.0], [0.0, 2.0]], ["north"] * 2))
        >>> nesyjax.classify(learner, key, state, [[9.0, 1.0], [1.0, 3.0]]).tolist()
        ['east', 'north']

    Reference:
        McDonnell et al., "RanPAC: Random Projections and Pre-trained Models for Continual
        Learning", https://arxiv.org/abs/2307.02251
    """

    def init(key: Key, spec: Spec) -> RanpacMemory:
        rows = np.zeros((0, config.width), np.float32)
        return RanpacMemory(
            projection=jax.random.normal(key, (math.prod(spec.shape), config.width), np.float32),
            gram=kernels.no_gram(config.width),
            classes=ClassRows(np.zeros(0, np.int32), rows, rows),
            ridge=jax.numpy.asarray(config.ridge or _FIRST_RIDGE, np.float32),
        )

    def end_task(key: Key, state: State, examples: Examples | None) -> RanpacMemory:
        memory = state.memory
        if config.ridge is None and examples is not None and len(examples.y) >= _FOLDS:
            memory = memory._replace(ridge=_searched(key, state, examples))
        weights = kernels.solved(memory.gram, memory.classes.sums, memory.ridge)
        return memory._replace(classes=memory.classes._replace(weights=weights))

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        memory = end_task(key, state, None) if state.syllabus.in_task else state.memory
        readout = class_rows.readout_for(state.syllabus, task)
        shared = jax.device_put((readout, memory.projection, memory.classes))
        return lambda x: kernels.outputs(*shared, features_of(x))

    return Learner(
        Method(
            name="ranpac",
            config=config,
            init=init,
            begin_task=_begin_task,
            step=_step,
            end_task=end_task,
            apply=lambda key, state, x, task: outputs_in_chunks(forward(key, state, task), x),
            batches=_batches,
            chunk_size=None,
            task_info=lambda state: {"ridge": float(state.memory.ridge)},
            compact=lambda state: _with_rows(class_rows.seen_rows, state),
            expand=lambda state: _with_rows(class_rows.from_seen_rows, state),
            refusal=_refusal,
            footprint=_footprint,
        )
    )


def _with_rows(change: Callable[..., ClassRows], state: State) -> RanpacMemory:
    return state.memory._replace(classes=change(state.memory.classes, state.syllabus))


def _begin_task(key: Key, state: State, preview: Preview) -> RanpacMemory:
    return _with_rows(class_rows.with_room, state)


def _step(key: Key, state: State, batch: Examples) -> tuple[RanpacMemory, Info]:
    projection, gram, classes, ridge = state.memory
    rows = class_rows.rows_of_task(state.syllabus, batch.y)
    gram, classes = kernels.absorbed(projection, gram, classes, features_of(batch.x), rows)
    return RanpacMemory(projection, gram, classes, ridge), {}


def _batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
    return in_order(key, examples, _BATCH)


def _searched(key: Key, state: State, examples: Examples) -> jax.Array:
    rows = host_rng(key).permutation(len(examples.y))[:_MOST_SEARCHED]
    held = -(-len(rows) // _FOLDS)
    room = capacity_for(held, _LEAST_HELD)

    def padded(own: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        y = examples.y[own].astype(np.int32)
        return resize(features_of(examples.x)[own], size), resize(y, size, -1)

    return kernels.best_ridge(
        state.memory.projection,
        padded(rows[held:], (_FOLDS - 1) * room),
        padded(rows[:held], room),
        class_rows.task_classes(state.syllabus),
    )


def _footprint(state: State) -> Footprint:
    width = state.memory.projection.shape[1]
    return Footprint(len(state.syllabus.seen) * width + width * (width + 1) // 2)


def _refusal(spec: Spec) -> str | None:
    features = math.prod(spec.shape)
    if features > MAX_FEATURES:
        return f"it takes at most {MAX_FEATURES} features, not {features}"
    return None
