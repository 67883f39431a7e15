"""The one pass over a task that a closed-form method takes."""

from collections.abc import Iterator

from nesyjax.core.batching import chunks_of
from nesyjax.core.inputs import features_of
from nesyjax.core.records import Examples, Key


def in_order(key: Key, examples: Examples, size: int) -> Iterator[tuple[Key, Examples]]:
    """Each example once. The last batch is filled with rows of label -1, which `step` ignores."""
    for x, y in chunks_of((features_of(examples.x), examples.y + 1), size):
        yield key, Examples(x, y - 1)
