"""The symbolic reasoner with a distribution over scenes in place of each prototype graph."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nesyjax.core.config import Config, Positive
from nesyjax.core.evidence import LogWeights, entries_of, read_evidence
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import take
from nesyjax.core.learner import Learner
from nesyjax.core.method import Method
from nesyjax.core.percepts import NamedObjects, Objects
from nesyjax.core.records import Examples, Footprint, Info, Key, Outputs, State
from nesyjax.errors import InputError
from nesyjax.methods.nesybicl.symbolic import ON_SCENES
from nesyjax.scenes.graphs.soft_matching import (
    DETECTED,
    Detections,
    Prototype,
    detections_of,
    log_likelihood,
)
from nesyjax.scenes.graphs.soft_prototypes import (
    fit_prototype,
    log_likelihoods,
    stacked,
    with_values,
)

_NOVEL_SHARE = 0.01  # of a class's own scenes are less likely than its limit
# The fewer its scenes, the better a prototype fits them than new ones. A limit is lowered by this
# for each coordinate, over the number of scenes.
_OPTIMISM = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class SymbolicSoftConfig(Config):
    """Settings of `symbolic_soft`.

    Attributes:
        shrinkage: scales how far covariances move toward a simple one. At 1, they go as far as
            chance explains the difference.
    """

    shrinkage: Positive = 1.0


class SoftMemory(NamedTuple):
    unit: Float[np.ndarray, ""]  # the deviation of all positions in the first task
    sizes: Int[np.ndarray, " attributes"]
    prototypes: Prototype  # one for each entry
    counts: Int[np.ndarray, " entries"]
    limits: Float[np.ndarray, " entries"]  # the log-likelihood below which a scene is novel


@configured_by(SymbolicSoftConfig)
def symbolic_soft(config: SymbolicSoftConfig) -> Learner:
    """Each class is some objects with a joint Gaussian over their positions. It needs `Percepts`.

    A scene's likelihood sums over which object is which, and over the detector's uncertainty about
    presence and attributes. Classes are fitted apart, so none is forgotten.
    It has the host layer alone: `step` and `apply` are `None`.

    Example:
        >>> import jax, numpy as np, nesyjax
        >>> centres = np.array([[[0, 0], [9, 0]]] * 4 + [[[0, 0], [0, 9]]] * 4)  # two objects each
        >>> boxes = np.concatenate([centres - 1, centres + 1], axis=2)
        >>> objects = nesyjax.Objects(np.ones((8, 2)), centres, boxes, (np.ones((8, 2, 1)),))
        >>> scenes = nesyjax.Percepts(np.zeros((8, 1)), objects)
        >>> learner, key = nesyjax.symbolic_soft(), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(1,), kind="percepts", scenario="class"))
        >>> state, _ = learner.learn(key, state, (scenes, ["row"] * 4 + ["column"] * 4))
        >>> nesyjax.classify(learner, key, state, scenes)[3:5].tolist()
        ['row', 'column']

    Reference:
        Banayeeanzade and Rostami, "Hybrid Learners Do Not Forget: A Brain-Inspired Neuro-Symbolic
        Approach to Continual Learning", https://arxiv.org/abs/2503.12635
    """

    def fit(key: Key, state: State, examples: Examples) -> tuple[SoftMemory, Info]:
        return extend_prototypes(config, state, examples), {}

    def apply(key: Key, state: State, x: Any, task: int | None) -> Outputs:
        return read_evidence(state.syllabus, task, *soft_assessment(state, x, task))

    return Learner(
        Method(
            name="symbolic_soft",
            config=config,
            init=lambda key, spec: no_prototypes(),
            fit=fit,
            apply=apply,
            **ON_SCENES,
            detects_novelty=True,
            footprint=lambda state: Footprint(soft_parameters(state.memory)),
        )
    )


def no_prototypes() -> SoftMemory:
    empty = np.zeros(0, np.float32)
    counts = np.zeros(0, np.int32)
    return SoftMemory(np.ones(()), counts, Prototype(*[empty] * 5), counts, empty)


def soft_parameters(memory: SoftMemory) -> int:
    return sum(each.size for each in memory.prototypes)


def extend_prototypes(config: SymbolicSoftConfig, state: State, examples: Examples) -> SoftMemory:
    syllabus, memory = state
    x, y = examples
    first = len(syllabus.tasks) == 1
    if first:
        memory = memory._replace(unit=_unit(x.objects), sizes=_sizes(x.objects))
    memory = widened(memory, x.objects)
    seen = _seen(memory, x)
    batches = []
    counts = []
    limits = []
    for each in syllabus.tasks[-1]:
        own = take(seen, y == each)
        prototype = fit_prototype(own, config.shrinkage)
        scores = log_likelihood(prototype, own)
        batches.append(take(prototype, np.newaxis))
        counts.append(len(scores))
        optimism = _OPTIMISM * prototype.mean.size / len(scores)
        limits.append(np.quantile(scores, _NOVEL_SHARE) - optimism)
    return memory._replace(
        prototypes=stacked(batches if first else [memory.prototypes, *batches]),
        counts=np.append(memory.counts, np.array(counts, np.int32)),
        limits=np.append(memory.limits, np.array(limits, np.float32)),
    )


def soft_assessment(state: State, x: Any, task: int | None) -> tuple[LogWeights, Any]:
    """Returns the evidence for each entry of `task` or, with the novelty too, of all tasks.

    Novelty is how far the log-likelihood under the likeliest class lies below that class's limit.
    """
    memory = widened(state.memory, x.objects)
    entries = entries_of(state.syllabus, task)
    scores = log_likelihoods(take(memory.prototypes, entries), _seen(memory, x))
    novelty = memory.limits[scores.argmax(axis=1)] - scores.max(axis=1) if task is None else None
    return scores + np.log(memory.counts[entries]), novelty


def widened(memory: SoftMemory, objects: Objects) -> SoftMemory:
    """For objects with these attributes. Only named ones may bring more, after the known ones."""
    old, new = memory.sizes, _sizes(objects)
    if np.array_equal(old, new):
        return memory
    if (
        not isinstance(objects, NamedObjects)
        or len(new) < len(old)
        or (new[: len(old)] < old).any()
    ):
        raise InputError(
            f"the objects' attributes have {new.tolist()} values; the first task's had "
            f"{old.tolist()}"
        )
    prototypes = with_values(memory.prototypes, memory.counts, old, new)
    return memory._replace(sizes=new, prototypes=prototypes)


def _seen(memory: SoftMemory, x: Any) -> Detections:
    return detections_of(x.objects, float(memory.unit))


def _sizes(objects: Objects) -> np.ndarray:
    return np.array(objects.attribute_sizes or (1,), np.int32)  # as `checked_objects` has them


def _unit(objects: Objects) -> np.ndarray:
    found = objects.presence >= DETECTED
    if not found.any():
        return np.array(1.0)
    centres = objects.centres[found].astype(float)
    boxes = objects.boxes[found].astype(float)
    return np.array(
        centres.var(axis=0).mean() ** 0.5 or (boxes[:, 2:] - boxes[:, :2]).mean() or 1.0
    )
