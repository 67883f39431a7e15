"""`analytic`: Bayesian ridge regression on fixed features, from sums that ignore the order."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from nesyjax.core.batching import host_rng
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method
from nesyjax.core.readout import label_capacity, look_up, outputs_in_chunks, readout_of
from nesyjax.core.records import Examples, Footprint, Info, Key, Outputs, Spec, State
from nesyjax.core.tracing import is_traced
from nesyjax.errors import InputError, require_count, require_flag, require_positive
from nesyjax.features.feature_map import FeatureMap
from nesyjax.features.kinds import feature_map_for
from nesyjax.methods.analytic import kernels
from nesyjax.methods.analytic.kernels import UNLABELLED, AnalyticMemory
from nesyjax.methods.analytic.removal import BATCH, forget, unlearn, with_rows
from nesyjax.methods.closed_form.batches import in_order
from nesyjax.statistics.held_out import no_tallies
from nesyjax.statistics.ridge import no_posterior
from nesyjax.statistics.sums import no_sums

MAX_WIDTH = 16_384  # the Gram matrix of more would take gigabytes
MAX_INPUTS = 2**16  # values in a row of a table; each has a weight in every feature
_WIDTH_STEP = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnalyticConfig:
    """Settings of `analytic`.

    Attributes:
        width: how many features there are, a multiple of 64. Size and time grow as its square. By
            default it is 4,096, or less for a table of under 16 columns.
        half_life: after this many later examples, an example counts half. By default none fades.
        embedding: the inputs are a pretrained encoder's features. It then has one kernel, on their
            direction, and a default width of 11,264. A `Model` with an encoder sets it.
    """

    width: int | None = None
    half_life: float | None = None
    embedding: bool = False

    def __post_init__(self) -> None:
        require_flag("embedding", self.embedding)
        if self.width is not None:
            require_count("width", self.width)
            if self.width % _WIDTH_STEP or self.width > MAX_WIDTH:
                raise InputError(
                    f"width must be a multiple of {_WIDTH_STEP} up to {MAX_WIDTH}; got {self.width}"
                )
        if self.half_life is not None:
            require_positive("half_life", self.half_life)


@configured_by(AnalyticConfig)
def analytic(config: AnalyticConfig) -> Learner:
    """The posterior of a linear model on fixed random features: nearly a Gaussian process.

    It keeps Σ φφᵀ and each class's Σ φ, so any order and any batching of the same examples give the
    same scores, once the first batch has set the features' scale. The features suit `spec.kind`:
    kernels for tables, convolutions for series, patches for images. The evidence chooses the prior.

    `step` adds a batch to the sums, and takes no gradient; a row with the label -1 is ignored, and
    one with -2 only sets the scale. `end_task` solves. Given the examples, it also calibrates
    confidence and novelty by leaving each out, on the host; without them it can be traced. During
    a task, each call of `apply` solves. The learner also has `forget` and `unlearn`.

    Example:
        >>> import jax, nesyjax
        >>> learner, key = nesyjax.analytic(width=256), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(1,), scenario="class"))
        >>> state, _ = learner.learn(key, state, ([[0.0], [1.0], [2.0]], ["low"] * 3))
        >>> state, _ = learner.learn(key, state, ([[7.0], [8.0], [9.0]], ["high"] * 3))
        >>> nesyjax.classify(learner, key, state, [[1.5], [8.5]]).tolist()
        ['low', 'high']
        >>> nesyjax.classify(learner, key, learner.forget(state, "low"), [[1.5]]).tolist()
        ['high']

    References:
        Rahimi and Recht, "Random Features for Large-Scale Kernel Machines",
        https://papers.nips.cc/paper/3182-random-features-for-large-scale-kernel-machines
        MacKay, "Bayesian Interpolation", https://doi.org/10.1162/neco.1992.4.3.415
    """
    half_life = config.half_life and float(config.half_life)

    def map_of(state: State) -> FeatureMap:
        spec = state.syllabus.spec
        return feature_map_for(spec.shape, spec.kind, config.width, config.embedding)

    def init(key: Key, spec: Spec) -> AnalyticMemory:
        feature_map = feature_map_for(spec.shape, spec.kind, config.width, config.embedding)
        width = len(feature_map.groups)
        parameters = kernels.drawn(feature_map, key)
        return AnalyticMemory(parameters, no_sums(0, width), no_posterior(0, width), no_tallies())

    def adapt(state: State, x: Any, y: Any) -> AnalyticMemory:
        parameters = kernels.adapted(map_of(state), state.memory.parameters, features_of(x), y)
        return state.memory._replace(parameters=parameters)

    def step(key: Key, state: State, batch: Examples) -> tuple[AnalyticMemory, Info]:
        if not is_traced(batch) and (batch.y == UNLABELLED).all():  # no sum changes
            return adapt(state, *batch), {}
        # An index past the labels would be clipped to the last class.
        y = look_up(np.arange(len(state.syllabus.labels), dtype=np.int32), batch.y)
        memory = adapt(state, batch.x, y - (batch.y == UNLABELLED))
        features = kernels.real_features(map_of(state), memory.parameters, features_of(batch.x), y)
        sums, tallies = kernels.absorbed(memory.sums, memory.tallies, features, y, half_life)
        return memory._replace(sums=sums, tallies=tallies), {}

    def end_task(key: Key, state: State, examples: Examples | None) -> AnalyticMemory:
        posterior, factor = kernels.solved(map_of(state), state.memory.sums)
        memory = state.memory._replace(posterior=posterior)
        if examples is None:
            return memory
        if not np.isfinite(posterior.misfit):
            raise InputError("the model's sums are those of no data: was something unlearnt twice?")
        # Only of the newest examples is it known here how far they have faded.
        x, y = _sample(key, examples, newest=half_life is not None)
        features = kernels.real_features(map_of(state), memory.parameters, x, y)
        return memory._replace(tallies=kernels.tallied(memory, factor, features, y, half_life))

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        syllabus = state.syllabus
        memory = end_task(key, state, None) if syllabus.in_task else state.memory
        classes = syllabus.seen if task is None else syllabus.tasks[task]
        readout = readout_of(syllabus, classes, classes)
        parameters = jax.device_put(memory.parameters)
        shared = jax.device_put((memory.posterior, memory.tallies, readout))
        return lambda x: kernels.outputs(
            *shared, kernels.features(map_of(state), parameters, features_of(x))
        )

    return Learner(
        Method(
            name="analytic",
            config=config,
            init=init,
            begin_task=lambda key, state, size: _with_room(state),
            step=step,
            end_task=end_task,
            apply=lambda key, state, x, task: outputs_in_chunks(forward(key, state, task), x),
            batches=_batches,
            chunk_size=None,
            detects_novelty=True,
            order_invariant=True,
            self_scaling=("vector", "series"),
            compact=lambda state: with_rows(state.memory, len(state.syllabus.labels)),
            expand=_with_room,
            refusal=_refusal,
            footprint=_footprint,
            forget=lambda state, label: forget(map_of(state), state, label),
            unlearn=lambda state, examples: unlearn(map_of(state), half_life, state, examples),
        )
    )


def _with_room(state: State) -> AnalyticMemory:
    return with_rows(state.memory, label_capacity(state.syllabus))


def _batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
    """A long task starts with a sample, since its first rows may be unlike the rest."""
    if len(examples.y) > BATCH:
        x, y = _sample(key, examples, newest=False)
        yield key, Examples(x, np.full_like(y, UNLABELLED))
    yield from in_order(key, Examples(examples.x, examples.y.astype(np.int32)), BATCH)


def _sample(key: Key, examples: Examples, newest: bool) -> Examples:
    """One batch, in order."""
    count = len(examples.y)
    rows = (np.arange(count) if newest else host_rng(key).permutation(count))[-BATCH:]
    rows.sort()
    chosen = Examples(features_of(examples.x)[rows], examples.y[rows].astype(np.int32))
    return next(in_order(key, chosen, BATCH))[1]


def _footprint(state: State) -> Footprint:
    width = len(state.memory.sums.origin)
    return Footprint(len(state.syllabus.seen) * width + width * (width + 1) // 2)


def _refusal(spec: Spec) -> str | None:
    inputs = math.prod(spec.shape)
    if spec.kind in ("vector", "percepts") and inputs > MAX_INPUTS:
        return f"it takes rows of at most {MAX_INPUTS} values, not {inputs}"
    return None
