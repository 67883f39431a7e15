"""NeSyBiCL: Banayeeanzade and Rostami, "Hybrid Learners Do Not Forget"."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from nesyjax.core.batching import capacity_for
from nesyjax.core.compiling import once_jit
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of
from nesyjax.core.learner import make_learner
from nesyjax.core.percepts import Objects, Percepts
from nesyjax.core.readout import read_scores, readout_of
from nesyjax.core.records import (
    Examples,
    Footprint,
    Info,
    Key,
    Learner,
    Outputs,
    Spec,
    State,
    Syllabus,
)
from nesyjax.core.traceable import Traceable, class_positions, in_chunks, require_examples
from nesyjax.core.tracing import array_namespace
from nesyjax.errors import InputError, require_non_negative
from nesyjax.methods.nesybicl.reasoner import reasoning_loss
from nesyjax.methods.nesybicl.symbolic import (
    SymbolicConfig,
    extend_knowledge,
    needs_percepts,
    no_knowledge,
    reason,
)
from nesyjax.nets.classifier import Classifier, count_parameters
from nesyjax.nets.mlp import MLP, checked_widths
from nesyjax.nets.network import ModelState, Params, Variables, network_of, require_module
from nesyjax.nets.reasoner import Reasoner
from nesyjax.scenes.graphs import SceneGraphs
from nesyjax.training.config import TrainingConfig
from nesyjax.training.contexts import Batch, only_task
from nesyjax.training.growth import resize_heads
from nesyjax.training.penalties import zeros_like
from nesyjax.training.strategy import Strategy
from nesyjax.training.trainer import Trainer, require_converged


@dataclasses.dataclass(frozen=True, kw_only=True)
class NesybiclConfig(SymbolicConfig, TrainingConfig):
    """Settings of `nesybicl`, beside those of `SymbolicConfig` and `TrainingConfig`.

    Attributes:
        hidden: widths of the neural reasoner's layers.
        encoder: any flax module from frozen features to an embedding, in their place.
        integration_weight: λ in Eq. 4, on the loss of predicting the scene's attribute counts.
    """

    epochs: int | None = 10
    hidden: tuple[int, ...] = (128, 128)
    encoder: Any = None
    integration_weight: float = 1.5

    def __post_init__(self) -> None:
        SymbolicConfig.__post_init__(self)
        TrainingConfig.__post_init__(self)
        object.__setattr__(self, "hidden", checked_widths(self.hidden))
        require_module("encoder", self.encoder)
        require_non_negative("integration_weight", self.integration_weight)


class NesybiclMemory(NamedTuple):
    knowledge: SceneGraphs
    neural: Params  # the classifier of the newest task; its integration head is no longer needed
    model_state: ModelState
    training: Any = None  # a `Training`, within a task


@configured_by(NesybiclConfig)
def nesybicl(config: NesybiclConfig) -> Learner:
    """A fresh neural reasoner answers for the newest task, and the symbolic one for older tasks.

    It needs `Percepts`, and the task at test time. The traceable layer is the neural reasoner's.
    Scene graphs live on the host, so `apply` refuses older tasks and `end_task` cannot be traced.

    Example:
        >>> import nesyjax
        >>> stream = nesyjax.sketch_stream(2, perception="oracle", features=False)
        >>> (run,) = nesyjax.compare(nesyjax.nesybicl(hidden=(8,), epochs=1), stream)
        >>> run.accuracy[1][0] > 0.5  # by the symbolic reasoner, among ten classes
        True

    Reference:
        Banayeeanzade and Rostami, "Hybrid Learners Do Not Forget: A Brain-Inspired Neuro-Symbolic
        Approach to Continual Learning", https://arxiv.org/abs/2503.12635
    """
    network = network_of(MLP(config.hidden) if config.encoder is None else config.encoder)
    loss = functools.partial(reasoning_loss, integration_weight=config.integration_weight)
    trainer = Trainer(config, network, Strategy(loss=loss))

    @functools.partial(once_jit, static_argnums=(1, 2, 3))
    def random_reasoner(key: Key, shape: tuple[int, ...], outputs: int, counts: int) -> Any:
        reasoner = Reasoner(Classifier(network.body, outputs), counts)
        variables = reasoner.init(key, jnp.zeros((1, *shape)))
        classifier = {name: tree["classifier"] for name, tree in variables.items()}
        head = {name: tree for name, tree in variables["params"].items() if name != "classifier"}
        return classifier, head

    def init(key: Key, spec: Spec) -> NesybiclMemory:
        return NesybiclMemory(no_knowledge(), *zeros_like(network.shapes(spec.shape, 1)))

    def begin(key: Key, state: State, size: int | None, sizes: tuple[int, ...]) -> NesybiclMemory:
        syllabus, outputs = state.syllabus, _outputs(state.syllabus)
        start_key = _keys_of(key).start
        classifier, head = random_reasoner(start_key, syllabus.spec.shape, outputs, sum(sizes) or 1)
        params, model_state = network.with_initial(classifier)
        allowed = np.arange(outputs)[None] < _newest_classes(syllabus)
        training = trainer.begin(
            Variables(params | {"integration": head}, model_state), allowed, size
        )
        return state.memory._replace(training=training)

    def begin_task(key: Key, state: State, size: int | None) -> NesybiclMemory:
        if (sizes := state.syllabus.spec.attribute_sizes) is None:
            raise InputError(
                "begin_task needs the spec's attribute_sizes, for the integration head"
            )
        return begin(key, state, size, sizes)

    def step(key: Key, state: State, batch: Examples) -> tuple[NesybiclMemory, Info]:
        data, extras = _reasoner_data(state.syllabus, batch)
        training, info = trainer.step(key, state.memory.training, data, extras)
        return state.memory._replace(training=training), info

    def end_task(key: Key, state: State, examples: Examples | None) -> NesybiclMemory:
        examples = require_examples(examples, "for the symbolic reasoner's prototypes")
        require_converged(state.memory.training)
        return NesybiclMemory(extend_knowledge(config, state, examples), *_neural(state.memory))

    def batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
        keys = _keys_of(key)
        return trainer.batches(keys.order, keys.train, examples)

    def learn(key: Key, state: State, examples: Examples) -> tuple[NesybiclMemory, Info]:
        keys = _keys_of(key)
        memory = begin(key, state, len(examples.y), examples.x.objects.attribute_sizes)
        data, extras = _reasoner_data(state.syllabus, examples)
        source = trainer.source(keys.order, data)
        training, info = trainer.fit(keys.train, memory.training, source, extras)
        trained = State(state.syllabus, memory._replace(training=training))
        return end_task(key, trained, examples), info

    def forward(key: Key, state: State, task: int | None) -> Callable[[Any], Outputs]:
        syllabus = state.syllabus
        if task not in (None, len(syllabus.tasks) - 1):
            raise InputError(
                "nesybicl answers older tasks by scene graphs on the host, which cannot be traced; "
                "use predict"
            )
        classes = syllabus.tasks[-1]
        readout = readout_of(syllabus, classes, range(len(classes)))
        variables = jax.device_put(_neural(state.memory))
        return lambda x: read_scores(readout, network.logits(*variables, features_of(x)))

    def predict(key: Key, state: State, x: Percepts, task: int) -> np.ndarray:
        syllabus = state.syllabus
        if task == len(syllabus.tasks) - 1:
            return np.exp(in_chunks(forward)(key, state, x, task).log_probs)
        if syllabus.in_task:  # the newest task has no prototypes yet
            syllabus = dataclasses.replace(syllabus, tasks=syllabus.tasks[:-1])
        return reason(config, State(syllabus, state.memory), x, task)

    def footprint(state: State) -> Footprint:
        in_use = resize_heads(_neural(state.memory).params, _newest_classes(state.syllabus))
        return Footprint(count_parameters(in_use))

    return make_learner(
        name="nesybicl",
        config=config,
        init=init,
        learn=learn,
        predict=predict,
        traceable=Traceable(
            begin_task=begin_task, step=step, end_task=end_task, forward=forward, batches=batches
        ),
        one_pass=None,
        refusal=needs_percepts,
        footprint=footprint,
        compact=lambda state: resize_heads(state.memory, _newest_classes(state.syllabus)),
        expand=lambda state: resize_heads(state.memory, _outputs(state.syllabus)),
    )


def attribute_counts(objects: Objects) -> Float[np.ndarray, "scenes values"]:
    """How many objects of each scene's most likely graph have each value of each attribute."""
    present = (objects.presence >= 0.5)[..., None]
    counts = [
        (present & (values.argmax(axis=-1)[..., None] == np.arange(values.shape[-1]))).sum(axis=1)
        for values in objects.attributes
    ]
    xp = array_namespace(objects)
    return xp.concatenate(counts or [present.sum(axis=1)], axis=1).astype(np.float32)


class _TaskKeys(NamedTuple):
    start: Key
    order: Key
    train: Key


def _keys_of(key: Key) -> _TaskKeys:
    return _TaskKeys(*jax.random.split(key, len(_TaskKeys._fields)))


def _reasoner_data(syllabus: Syllabus, examples: Examples) -> tuple[Batch, dict[str, Any]]:
    x, y = examples
    if not isinstance(x, Percepts):
        raise InputError("nesybicl trains on Percepts, whose objects give the integration loss")
    return only_task(x, class_positions(syllabus, y)), {"counts": attribute_counts(x.objects)}


def _neural(memory: NesybiclMemory) -> Variables:
    if memory.training is None:
        return Variables(memory.neural, memory.model_state)
    params, model_state = memory.training.variables
    return Variables({name: params[name] for name in memory.neural}, model_state)


def _newest_classes(syllabus: Syllabus) -> int:
    return len(syllabus.tasks[-1]) if syllabus.tasks else 0


def _outputs(syllabus: Syllabus) -> int:
    return capacity_for(_newest_classes(syllabus), syllabus.spec.task_classes)
