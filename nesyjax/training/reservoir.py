"""A replay buffer on the device, which a gradient step can read and write."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from nesyjax.core.batching import resize
from nesyjax.core.inputs import take
from nesyjax.core.records import Key
from nesyjax.errors import InputError, require_count


class Reservoir(NamedTuple):
    """A uniform sample of all the examples that were added, at a fixed capacity.

    It is a pytree, and its methods are pure and traceable. Kept by a `Strategy`, its filled rows
    count as stored examples, and a field called `logits` grows with the output layer.

    Attributes:
        items: the arrays of each field, with a row for each place.
        seen: how many examples were added.
        capacity: how many places it has.

    Example:
        >>> import jax, numpy as np, nesyjax
        >>> buffer = nesyjax.Reservoir.empty(3, x=np.zeros(2), y=0)
        >>> buffer = buffer.add(jax.random.key(0), x=np.ones((5, 2)), y=np.arange(5))
        >>> int(buffer.size), buffer.sample(jax.random.key(1), 4)["x"].shape
        (3, (4, 2))

    Reference:
        Vitter, "Random Sampling with a Reservoir", https://doi.org/10.1145/3147.3165
    """

    items: dict[str, Any]
    seen: Any
    capacity: Any

    @classmethod
    def empty(cls, capacity: int, /, **example: Any) -> "Reservoir":
        """With room for `capacity` examples whose fields have the shapes and types of these."""
        require_count("the capacity of a reservoir", capacity)

        def rows(value: Any) -> np.ndarray:
            return np.zeros((capacity, *np.shape(value)), jnp.result_type(value))

        return cls(jax.tree.map(rows, example), np.int32(0), np.int32(capacity))

    @property
    def size(self) -> Int[Array, ""]:
        """How many places are filled."""
        return jnp.minimum(self.seen, self.capacity)

    def add(self, key: Key, /, **batch: Any) -> "Reservoir":
        """As if the examples came one by one: the nth takes a random place, with chance size/n."""
        expected, given = (jax.tree.map(lambda a: a.shape[1:], t) for t in (self.items, batch))
        if given != expected:
            raise InputError(f"the reservoir holds examples of shapes {expected}; got {given}")
        capacity, count = (len(jax.tree.leaves(tree)[0]) for tree in (self.items, batch))
        order = jnp.arange(count)
        number = self.seen + order
        places = jnp.where(
            number < capacity, number, jax.random.randint(key, (count,), 0, number + 1)
        )
        # Of examples that draw one place the last must win, which a scatter does not promise.
        last = jnp.full(capacity, -1).at[places].max(order, mode="drop")
        places = jnp.where(last[jnp.minimum(places, capacity - 1)] == order, places, capacity)

        def write(rows: Array, new: Array) -> Array:
            return jnp.asarray(rows).at[places].set(new.astype(rows.dtype), mode="drop")

        return self._replace(items=jax.tree.map(write, self.items, batch), seen=self.seen + count)

    def sample(self, key: Key, count: int) -> dict[str, Any]:
        """`count` examples, drawn with replacement. While it is empty they are zeros."""
        rows = jax.random.randint(key, (count,), 0, jnp.maximum(self.size, 1))
        return take(jax.tree.map(jnp.asarray, self.items), rows)


def is_reservoir(node: Any) -> bool:
    return isinstance(node, Reservoir)


def count_in_reservoirs(tree: Any) -> int:
    nodes = jax.tree.leaves(tree, is_leaf=is_reservoir)
    return sum(_filled(node) for node in nodes if is_reservoir(node))


def trim_reservoirs(tree: Any) -> Any:
    """Without their empty places, which no byte count may include."""
    return _with_rows(tree, _filled)


def pad_reservoirs(tree: Any) -> Any:
    return _with_rows(tree, lambda reservoir: int(reservoir.capacity))


def _filled(reservoir: Reservoir) -> int:
    return min(int(reservoir.seen), int(reservoir.capacity))


def _with_rows(tree: Any, rows: Callable[[Reservoir], int]) -> Any:
    def fit(node: Any) -> Any:
        if not is_reservoir(node):
            return node
        return node._replace(items=jax.tree.map(lambda a: resize(a, rows(node)), node.items))

    return jax.tree.map(fit, tree, is_leaf=is_reservoir)
