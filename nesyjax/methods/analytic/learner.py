"""`analytic`: Bayesian ridge regression on fixed features, from sums that ignore the order."""

import dataclasses
import math
from typing import Annotated, Any

import numpy as np
from jax.tree_util import Partial

from nesyjax.core.batching import host_rng, resize
from nesyjax.core.config import Config, Flag, OptionalCount, OptionalPositive, at_least
from nesyjax.core.factories import configured_by
from nesyjax.core.learner import Learner
from nesyjax.core.method import Batches, padded_batches
from nesyjax.core.records import Examples, Info, Key, Spec, State
from nesyjax.core.tracing import is_traced
from nesyjax.errors import InputError
from nesyjax.features.feature_map import FeatureMap
from nesyjax.features.kinds import feature_map_for
from nesyjax.methods.analytic import kernels
from nesyjax.methods.analytic.removal import forget, unlearn
from nesyjax.methods.closed_form import skeleton
from nesyjax.methods.closed_form.skeleton import BATCH, MAX_WIDTH, Memory
from nesyjax.statistics.held_out import init_calibration
from nesyjax.statistics.ridge import init_posterior
from nesyjax.statistics.sums import init_sums

MAX_INPUTS = 2**16  # values in a row of a table; each has a weight in every feature
UNLABELLED = -2  # the label of a row that sets the feature map and is not learnt; -1 is padding
_WIDTH_STEP = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnalyticConfig(Config):
    """Settings of `analytic`.

    Attributes:
        width: how many features there are, a multiple of 64. Size and time grow as its square. By
            default it is 4,096, or less for a table of under 16 columns.
        half_life: after this many later examples, an example counts half. By default none fades.
        embedding: the inputs are a pretrained encoder's features. It then has one kernel, on their
            direction, and a default width of 11,264. A `Model` with an encoder sets it.
        table_inputs: with `embedding`, the last so many inputs are a table's columns. They get a
            table's kernels, and the evidence weighs those against the embedding's.
    """

    width: OptionalCount = None
    half_life: OptionalPositive = None
    embedding: Flag = False
    table_inputs: Annotated[int, at_least(0)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width is not None and (self.width % _WIDTH_STEP or self.width > MAX_WIDTH):
            raise InputError(
                f"width must be a multiple of {_WIDTH_STEP} up to {MAX_WIDTH}; got {self.width}"
            )


@configured_by(AnalyticConfig)
def analytic(config: AnalyticConfig) -> Learner:
    """Fits a Bayesian linear model on fixed random features φ(x): nearly a Gaussian process.

    The one-hot label of class c is b_c + w_cᵀφ plus noise of variance σ², under the prior
    w_c ~ N(0, σ² · diag(v)). With m the mean of φ and π_c the share of the class, the posterior is

        A = Σ (φ − m)(φ − m)ᵀ + diag(v)⁻¹,    μ_c = A⁻¹ · Σ_{class c} (φ − m),
        w_c ~ N(μ_c, σ² A⁻¹).

    An example gets the regression π_c + μ_cᵀ(φ − m), with the variance σ² (φ − m)ᵀ A⁻¹ (φ − m). The
    probabilities are a softmax of the regressions, scaled up for small classes. The evidence
    chooses v, for each group of features.

    It keeps Σ φφᵀ and each class's Σ φ, so any order and any batching of the same examples give the
    same scores, once the first batch has set the features' scale. The features suit `spec.kind`:
    kernels for tables, convolutions for series, patches for images.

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

    def map_for(spec: Spec) -> FeatureMap:
        return feature_map_for(
            spec.shape, spec.kind, config.width, config.embedding, config.table_inputs
        )

    def map_of(state: State) -> FeatureMap:
        return map_for(state.syllabus.spec)

    def init(key: Key, spec: Spec) -> Memory:
        width, params = len(map_for(spec).groups), kernels.init_features(map_for(spec), key)
        return Memory(init_sums(0, width), init_posterior(width), params, init_calibration())

    def features(state: State, x: Any) -> Any:
        return kernels.compute_features(map_of(state), state.memory.feature_params, x)

    def step(key: Key, state: State, batch: Examples) -> tuple[Memory, Info]:
        sums, _, params, calibration = state.memory
        y, unlabelled = skeleton.class_rows(state.syllabus, batch.y), batch.y == UNLABELLED
        params = kernels.adapt_features(map_of(state), params, batch.x, (y >= 0) | unlabelled)
        if is_traced(batch) or not unlabelled.all():
            found = kernels.batch_features(map_of(state), params, batch.x, y)
            sums, calibration = kernels.update_statistics(sums, calibration, found, y, half_life)
        return Memory(sums, None, params, calibration), {}

    def calibrate(key: Key, state: State, examples: Examples) -> Memory:
        posterior, factor = kernels.solve_posterior(map_of(state), state.memory.statistics)
        if not np.isfinite(posterior.residual_error):
            raise InputError("the model's sums are those of no data: was something unlearnt twice?")
        memory = state.memory._replace(solution=posterior)
        # Only of the newest examples is it known here how far they have faded.
        x, y = _sample_batch(key, examples, newest=half_life is not None)
        found = kernels.batch_features(map_of(state), memory.feature_params, x, y)
        return memory._replace(calibration=kernels.calibrate(memory, factor, found, y, half_life))

    method = skeleton.closed_form_method(
        name="analytic",
        config=config,
        init=init,
        features=features,
        step=step,
        solve=lambda state: kernels.solve_posterior(map_of(state), state.memory.statistics)[0],
        score=lambda memory: Partial(kernels.score, memory.solution, memory.calibration),
        calibrate=calibrate,
        class_fields=kernels.CLASS_FIELDS,
        batches=_batches,
        detects_novelty=True,
        order_invariant=True,
        self_scaling=("vector", "series"),
        refusal=_refuse_wide_rows,
        footprint=lambda state: skeleton.count_statistics(state, 1, len(map_of(state).groups)),
        forget=lambda state, label: forget(map_of(state), state, label),
        unlearn=lambda state, examples: unlearn(map_of(state), half_life, state, examples),
    )
    return Learner(method)


def _batches(key: Key, state: State, examples: Examples) -> Batches:
    """Starts a long task with an unlabelled sample, since its first rows may be unlike the rest."""
    if len(examples.y) > BATCH:
        x, y = _sample_batch(key, examples, newest=False)
        yield key, Examples(x, np.full_like(y, UNLABELLED))
    yield from padded_batches(key, examples, BATCH)


def _sample_batch(key: Key, examples: Examples, newest: bool) -> Examples:
    """Returns one padded batch of the newest examples or of random ones, in their order."""
    count = len(examples.y)
    rows = np.sort((np.arange(count) if newest else host_rng(key).permutation(count))[-BATCH:])
    y = examples.y[rows].astype(np.int32)
    return Examples(resize(examples.x[rows], BATCH), resize(y, BATCH, -1))


def _refuse_wide_rows(spec: Spec) -> str | None:
    inputs = math.prod(spec.shape)
    if spec.kind in ("vector", "percepts") and inputs > MAX_INPUTS:
        return f"it takes rows of at most {MAX_INPUTS} values, not {inputs}"
    return None
