"""Stored examples that are chosen on the host between tasks, and replayed on the device."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from nesyjax.core.batching import capacity_for, resize
from nesyjax.core.inputs import take
from nesyjax.core.records import Key, Spec
from nesyjax.nets.network import Params
from nesyjax.training.config import TrainingConfig
from nesyjax.training.contexts import Batch, StepContext, TaskContext
from nesyjax.training.loop import shuffled_batches
from nesyjax.training.strategy import Plan

_MOST_RESERVED = 2**26  # values: a buffer with no real limit must not claim the device at once


class StoredExamples(NamedTuple):
    """A buffer at a fixed capacity. `order` starts with a shuffle of its `filled` rows."""

    examples: Batch
    order: Int[Array, " capacity"]
    filled: Any

    def batch_after(self, seen: Array, like: Batch) -> Batch:
        """The next rows, pass after pass. While there are none, `like` stands in for them."""
        rows = self.order[(seen + jnp.arange(len(like.y))) % jnp.maximum(self.filled, 1)]
        pick = functools.partial(jnp.where, self.filled > 0)
        return jax.tree.map(pick, take(self.examples, rows), like)


def on_device(key: Key, examples: Batch, reserved: int = 1) -> StoredExamples:
    """With room for `reserved` examples, so that later tasks run the same program."""
    affordable = _MOST_RESERVED // math.prod(examples.x.shape[1:])
    capacity = capacity_for(len(examples.y), min(reserved, affordable))
    x, y, task = (resize(array, capacity) for array in examples)
    filled = np.int32(len(examples.y))
    return StoredExamples(
        Batch(x.astype(np.float32), y, task), _shuffle(key, filled, capacity), filled
    )


@functools.partial(jax.jit, static_argnums=2)
def _shuffle(key: Key, filled: Array, capacity: int) -> Array:
    draws = jax.random.uniform(key, (capacity,))
    return jnp.argsort(jnp.where(jnp.arange(capacity) < filled, draws, jnp.inf))


def no_examples(params: Params, spec: Spec) -> Batch:
    # float16, so that joining takes the type of the data
    return Batch(np.zeros((0, *spec.shape), np.float16), *np.zeros((2, 0), np.int32))


def count_examples(examples: Batch) -> int:
    return len(examples.y)


def joined(old: Batch, new: Batch) -> Batch:
    return jax.tree.map(lambda *parts: np.concatenate(parts), old, new)


def everything_so_far(config: TrainingConfig, context: TaskContext, stored: Batch) -> Plan:
    """Batches of all tasks so far, for as many steps as those tasks would get one by one.

    Where the caller brings the batches, the stored examples go to the device for `mixing_in`.
    """
    if context.examples is None:
        return Plan(stored=on_device(context.key(), stored))
    data = joined(stored, context.data)
    steps = sum(config.steps_for(count) for count in np.bincount(data.task).tolist())
    return Plan(feed=shuffled_batches(context.rng, data, steps, config.batch_size))


def mixing_in(loss: Callable[[Params, StepContext], Any]) -> Callable[[Params, StepContext], Any]:
    """`loss` on a batch in which replayed examples have the share of the earlier tasks."""

    def mixed_loss(params: Params, step: StepContext) -> Any:
        if step.replay is not None:
            count, share = len(step.batch.y), step.task / (step.task + 1)
            is_old = jax.random.bernoulli(jax.random.fold_in(step.key, 1), share, (count,))
            both = jax.tree.map(lambda *parts: jnp.concatenate(parts), step.batch, step.replay)
            step = dataclasses.replace(step, batch=take(both, jnp.arange(count) + count * is_old))
        return loss(params, step)

    return mixed_loss


def balanced(
    rng: np.random.Generator, examples: Batch, per_class: int | None, total: int | None
) -> Batch:
    """A random selection with as equal a share for each class of each task as they can fill.

    A class with too few examples keeps them all, and the others share the room that it leaves.
    """
    order = rng.permutation(len(examples.y))
    ranks = _ranks(examples.task[order].astype(np.int64) * 2**31 + examples.y[order])
    # Taking every class's first example, then every class's second, and so on, fills them evenly.
    by_rank = np.argsort(ranks, kind="stable")
    if per_class is not None:
        by_rank = by_rank[ranks[by_rank] < per_class]
    return take(examples, np.sort(order[by_rank[:total]]))


def _ranks(groups: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """How many earlier entries are in the same group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
