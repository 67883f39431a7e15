"""Joins the chunks of a task into blocks of bounded size."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from nesyjax.core.labels import Label
from nesyjax.data.readers.source import Chunk

# Each block ends with a solve, which should take far less time than adding the block up.
_BLOCK_ROWS = 2**17
_BLOCK_BYTES = 2**27


def blocks_of(chunks: Iterable[Chunk], bounded: bool) -> Iterator[tuple[Any, list[Label]]]:
    """Inputs with their labels. Unless they are `bounded`, there is one block."""
    parts: list[Any] = []
    labels: list[Label] = []
    size = 0
    for chunk in chunks:
        if bounded and (len(labels) >= _BLOCK_ROWS or size >= _BLOCK_BYTES):
            yield _joined(parts), labels
            labels, size = [], 0
        parts.append(chunk.x)
        labels += chunk.labels or ()
        size += sum(array.nbytes for array in jax.tree.leaves(chunk.x))
    yield _joined(parts), labels


def _joined(parts: list[Any]) -> Any:
    """Empties `parts`, so that they are not held twice."""
    joined = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    parts.clear()
    return joined
