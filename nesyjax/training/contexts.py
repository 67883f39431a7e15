"""What a strategy's hooks are told about the task and about the step."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.batching import host_rng, map_chunks
from nesyjax.core.records import Key
from nesyjax.errors import InputError
from nesyjax.nets.classifier import cross_entropy
from nesyjax.nets.network import Activations, ModelState, Network, Params, Variables
from nesyjax.training.config import Augment
from nesyjax.training.heads import Heads

Scalar = Float[Array, ""]

AUGMENTATION = 2**31  # folded into a step's key for its own batch; hooks fold in small numbers


class Batch(NamedTuple):
    """Examples as the trainer sees them: inputs, the right output of each, and its task."""

    x: Any
    y: Any
    task: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskContext:
    """The task being learnt, for `before_task` and `after_task`.

    Attributes:
        task: its number, from 0.
        heads: the outputs of all tasks so far, this one included.
        network: that is being trained.
        model_state: the network's, as it is now.
        frozen: the network's frozen weights, which are no part of `params`.
        examples: `data`, or `None` where the caller gave none.
        extras: the examples' other fields, by name.
        planned_steps: `steps`, or `None` where it depends on a size that is not known.
        source_key: of `rng` and `key`.
    """

    task: int
    heads: Heads
    network: Network
    model_state: ModelState
    frozen: Params
    examples: Batch | None
    extras: Mapping[str, Any]
    planned_steps: int | None
    source_key: Key
    _keys_drawn: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    @property
    def data(self) -> Batch:
        """All the task's training examples."""
        if self.examples is None:
            raise InputError(
                "this method reads the task's examples: give them to end_task or, if it reads them "
                "before its first step, use learn"
            )
        return self.examples

    @property
    def steps(self) -> int:
        """How many gradient steps `learn` takes."""
        if self.planned_steps is None:
            raise InputError("this method counts the task's steps: give begin_task its size")
        return self.planned_steps

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """A generator for shuffling and sampling on the host. It cannot be traced."""
        return host_rng(self.source_key)

    def key(self) -> Key:
        """Returns a new JAX key at each call."""
        return jax.random.fold_in(self.source_key, next(self._keys_drawn))

    def variables(self, params: Params) -> Variables:
        return Variables(params, self.model_state, self.frozen)

    def logits(self, params: Params, x: np.ndarray) -> Float[np.ndarray, "examples outputs"]:
        """Runs the network in testing mode, on any number of examples."""
        return map_chunks(functools.partial(self.network.logits, self.variables(params)), x)

    def embedding(self, params: Params, x: np.ndarray) -> Float[np.ndarray, "examples width"]:
        """Returns the features that the output layer reads, for any number of examples."""
        return map_chunks(functools.partial(self.network.embed, self.variables(params)), x)


class ModelStateTracker:
    """Carries the model state through the forward passes of one trace of a loss."""

    def __init__(self, model_state: ModelState) -> None:
        self.model_state = model_state
        self._trace = get_opaque_trace_state()

    def record(self, model_state: ModelState) -> None:
        if get_opaque_trace_state() == self._trace:  # nothing may escape from an inner `vmap`
            self.model_state = model_state


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepContext:
    """One gradient step, for the hooks that run under `jit`.

    Attributes:
        key: this step's own. Dropout uses it as it is.
        task: the number of the task being learnt.
        seen: how many of the task's examples earlier steps had.
        size: the task's examples or, if `begin_task` was not told, those of its steps so far.
        allowed: for each task, the outputs in its softmax.
        fixed: from the plan.
        running: from the plan, as the last step left it.
        batch: of the task being learnt, augmented.
        unaugmented: the same batch as it came, to be stored.
        extras: the batch's other fields, by name.
        augment: `(key, x) -> x`, the method's augmentation.
        network: that is being trained.
        frozen: its frozen weights, which are no part of `params`.
        tracker: private.
    """

    key: Key
    task: Int[Array, ""]
    seen: Int[Array, ""]
    size: Scalar
    allowed: Bool[Array, "tasks outputs"]
    fixed: Any
    running: Any
    batch: Batch
    unaugmented: Batch
    extras: Mapping[str, Any]
    augment: Augment
    network: Network
    frozen: Params
    tracker: ModelStateTracker

    def variables(self, params: Params) -> Variables:
        return Variables(params, self.tracker.model_state, self.frozen)

    def forward(self, params: Params, x: Array, train: bool = True) -> Activations:
        """Returns the `embedding` and the `logits`.

        In `loss`, each pass in training mode updates the model state in turn, as in PyTorch.
        """
        found = self.network.apply(self.variables(params), x, self.key if train else None)
        self.tracker.record(found.model_state)
        return found

    def logits(self, params: Params, x: Array, train: bool = True) -> Float[Array, "batch outputs"]:
        return self.forward(params, x, train).logits

    def teacher_logits(self, params: Params, model_state: ModelState, x: Array) -> Array:
        """Runs an earlier copy of the network, in testing mode."""
        return self.network.apply(Variables(params, model_state, self.frozen), x).logits

    def cross_entropy(self, params: Params, batch: Batch) -> Scalar:
        return self.cross_entropy_of(self.logits(params, batch.x), batch.y, batch.task)

    def cross_entropy_of(self, logits: Array, y: Array, task: Array) -> Scalar:
        """Returns the mean cross-entropy, among the outputs that each example's task allows."""
        return cross_entropy(logits, y, self.allowed[task])
