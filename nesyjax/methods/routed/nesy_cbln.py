"""The two papers as one system: soft prototypes beside CBLN's merged networks."""

import dataclasses
from typing import Any

import numpy as np

from nesyjax.core.config import NonNegative
from nesyjax.core.evidence import LogWeights
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of
from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, Key, State
from nesyjax.methods.nesybicl.reasoner import attribute_counts
from nesyjax.methods.nesybicl.symbolic import ON_SCENES
from nesyjax.methods.routed.experts import Experts, ExpertSettings
from nesyjax.methods.routed.hybrid import Generative, hybrid_learner
from nesyjax.methods.routed.symbolic_soft import (
    SoftMemory,
    SymbolicSoftConfig,
    extend_prototypes,
    no_prototypes,
    soft_assessment,
    soft_parameters,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NesyCblnConfig(ExpertSettings, SymbolicSoftConfig):
    """Settings of `nesy_cbln`, beside those of `ExpertSettings` and `SymbolicSoftConfig`.

    Attributes:
        integration_weight: of NeSyBiCL's integration loss.
    """

    hidden: tuple[int, ...] = (16,)
    steps: int = 400
    kl_weight: float = 0.1
    initial_rho: float = -6.0
    integration_weight: NonNegative = 1.5


@configured_by(NesyCblnConfig)
def nesy_cbln(config: NesyCblnConfig) -> Learner:
    """NeSyBiCL whose neural reasoner is merged, not reset, and whose reasoners always both answer.

    `symbolic_soft` weighs the tasks, so no task id is needed. It needs `Percepts`.
    It has the host layer alone: `step` and `apply` are `None`.

    Example:
        >>> import jax, numpy as np, nesyjax
        >>> centres = np.array([[[0, 0], [9, 0]]] * 4 + [[[0, 0], [0, 9]]] * 4)  # two objects each
        >>> boxes = np.concatenate([centres - 1, centres + 1], axis=2)
        >>> objects = nesyjax.Objects(np.ones((8, 2)), centres, boxes, (np.ones((8, 2, 1)),))
        >>> scenes = nesyjax.Percepts(np.zeros((8, 1)), objects)
        >>> learner, key = nesyjax.nesy_cbln(steps=10), jax.random.key(0)
        >>> state = learner.init(key, nesyjax.Spec(shape=(1,), kind="percepts", scenario="class"))
        >>> state, _ = learner.learn(key, state, (scenes, ["row"] * 4 + ["column"] * 4))
        >>> nesyjax.classify(learner, key, state, scenes)[3:5].tolist()
        ['row', 'column']

    Reference:
        Banayeeanzade and Rostami, "Hybrid Learners Do Not Forget: A Brain-Inspired Neuro-Symbolic
        Approach to Continual Learning", https://arxiv.org/abs/2503.12635

        Li, Barnaghi, Enshaeifar and Ganz, "Continual Learning Using Bayesian Neural Networks",
        https://arxiv.org/abs/1910.04112
    """

    def extend(
        key: Key, state: State, examples: Examples, held: np.ndarray
    ) -> tuple[SoftMemory, LogWeights]:
        memory = extend_prototypes(config, state, examples)
        newest = len(state.syllabus.tasks) - 1
        # A prototype has too few parameters to need a second fit without the held-out scenes.
        return memory, soft_assessment(State(state.syllabus, memory), examples.x, newest)[0][held]

    def counts(x: Any) -> np.ndarray:
        return attribute_counts(x.objects)

    half = Generative(
        empty=lambda spec: no_prototypes(),
        extend=extend,
        assess=soft_assessment,
        parameters=soft_parameters,
        inputs=lambda memory, x, task: features_of(x),
        counts=counts,
    )
    experts = Experts(config, config.integration_weight)
    return hybrid_learner(half, experts, name="nesy_cbln", config=config, **ON_SCENES)
