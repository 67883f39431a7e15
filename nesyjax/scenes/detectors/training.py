"""The loop that trains every detector's network on images whose objects are known."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from nesyjax.core.batching import host_rng
from nesyjax.core.compiling import quick_jit
from nesyjax.core.config import Config, Count, Positive
from nesyjax.core.percepts import Objects
from nesyjax.core.records import Key, Progress
from nesyjax.errors import Diverged, InputError, option

MAX_BYTES = 2**33  # of all scaled images or their feature maps, which training holds in memory


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(Config):
    """How long and how fast to train. The learning rate rises linearly, and then falls to 0."""

    steps: Count = 4000
    batch_size: Count = 16
    learning_rate: Positive = 4e-3


class Objective(NamedTuple):
    """What differs between networks in training.

    Attributes:
        init: `(key, config) -> params`.
        loss: `(params, config, dropout_key, batch) -> loss`.
        optimiser: makes the optimiser from a schedule of learning rates.
        warm_up: the share of the steps in which the learning rate rises.
        jit: compiles the step.
    """

    init: Callable[[Key, Any], Any]
    loss: Callable[[Any, Any, Key, Any], Array]
    optimiser: Callable[[optax.Schedule], optax.GradientTransformation]
    warm_up: float
    jit: Callable[..., Any] = jax.jit


def train_network(
    key: Key,
    objective: Objective,
    config: Any,
    schedule: Pretraining,
    count: int,
    make_batch: Callable[[np.random.Generator, np.ndarray], Any],
    progress: Progress | None,
) -> Any:
    """Returns the parameters after training on `count` images, shuffled in each epoch.

    `make_batch(rng, rows)` gives the loss's batch for some of the images.
    """
    init_key, order_key, batch_key, dropout_key = jax.random.split(key, 4)
    start, step = _compile(objective, schedule)
    params = objective.init(init_key, config)
    state = start(params)
    order_rng = np.random.default_rng(np.asarray(jax.random.bits(order_key, (4,))))
    needed = schedule.steps * schedule.batch_size
    order = np.concatenate([order_rng.permutation(count) for _ in range(0, needed, count)])
    batches = order[:needed].reshape(schedule.steps, -1)
    rng = host_rng(batch_key)
    # On a CPU, convolution gradients are several times slower inside lax.scan than in this loop.
    for rows in progress(batches, "training the detector") if progress else batches:
        params, state, dropout_key = step(config, params, state, dropout_key, make_batch(rng, rows))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise Diverged(f"the detector diverged at learning_rate {schedule.learning_rate}")
    return params


def check_examples(config: Any, count: int, objects: Objects, bytes_each: int) -> None:
    """Refuses objects that do not fit `count` images and the config, and images that are too many.

    Training keeps `bytes_each` for every image.
    """
    if (size := count * bytes_each) > MAX_BYTES:
        raise InputError(
            f"the images take {size:,} bytes, and the limit is {MAX_BYTES:,}; "
            + option("side")
            + " scales them"
        )
    slots = (count, *np.shape(objects.presence)[-1:])
    expected = [slots, *((*slots, size) for size in (2, 4, *config.attribute_sizes))]
    fields = [objects.presence, objects.centres, objects.boxes, *objects.attributes]
    if (shapes := [np.shape(field) for field in fields]) != expected:
        raise InputError(f"the objects' arrays must have shapes {expected}; got {shapes}")
    if not all(np.isfinite(field).all() for field in fields):
        raise InputError("the objects hold NaN or infinite values")
    if not np.any(objects.presence):
        raise InputError("training needs at least one image with an object")


@functools.cache
def _compile(objective: Objective, schedule: Pretraining) -> tuple[Any, Any]:
    """Returns the compiled functions that start the optimiser and that take one step."""

    def rate(count: Any) -> Array:
        done = (count + 0.5) / schedule.steps
        return schedule.learning_rate * jnp.minimum(done / objective.warm_up, 1 - done)

    def step(config: Any, params: Any, state: Any, key: Key, batch: Any) -> tuple[Any, Any, Key]:
        key, own = jax.random.split(key)
        gradients = jax.grad(objective.loss)(params, config, own, batch)
        updates, state = optimiser.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, key

    optimiser = objective.optimiser(rate)
    return quick_jit(optimiser.init, work="once"), objective.jit(step)
