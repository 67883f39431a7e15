"""The one pass over a task that a closed-form method takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from nesyjax.core.batching import chunks_of
from nesyjax.core.inputs import features_of
from nesyjax.core.records import Examples, Info, Key, State


def in_order(key: Key, examples: Examples, size: int) -> Iterator[tuple[Key, Examples]]:
    """Each example once. The last batch is filled with rows of label -1, which `step` ignores."""
    for x, y in chunks_of((features_of(examples.x), examples.y + 1), size):
        yield key, Examples(x, y - 1)


def after_steps(
    step: Callable[[Key, State, Examples], tuple[Any, Info]],
    state: State,
    batches: Iterable[tuple[Key, Examples]],
) -> State:
    """Waits for each step, lest a queue of them each hold a copy of a large memory."""
    for key, batch in batches:
        state = state._replace(memory=jax.block_until_ready(step(key, state, batch)[0]))
    return state
