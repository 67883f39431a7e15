"""Finds the examples that are copies of others, and so cannot test what was fitted to those."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

_CHANCE = 0.01  # that any two examples of a class are equal by chance, below which they are copies


def find_originals(x: Any, y: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Returns for each example the first row of its class that it is a copy of, or else its own.

    Rows of a few categories repeat by chance, and new ones will repeat them too, so each of those
    is an original. `x` is an array, or a pytree of arrays with a row for each example.
    """
    parts = [np.reshape(part, (len(y), -1)) for part in jax.tree.leaves(x)]
    originals = np.arange(len(y))
    for each in np.unique(y):
        rows, seen = np.flatnonzero(y == each), dict[bytes, int]()
        keys = (b"".join(part[row].tobytes() for part in parts) for row in rows)
        firsts = [seen.setdefault(key, row) for key, row in zip(keys, rows.tolist(), strict=True)]
        if len(seen) < len(rows):
            distinct, kinds = np.unique(firsts, return_inverse=True)
            chances = sum(_log_frequencies(part[distinct]) for part in parts)
            unlikely = chances < np.log(_CHANCE / len(distinct) ** 2)
            originals[rows] = np.where(unlikely[kinds], firsts, rows)
    return originals


def _log_frequencies(rows: np.ndarray) -> Float[np.ndarray, " rows"]:
    """Returns the log-probability of each row, if columns drew their values independently."""
    totals = np.zeros(len(rows))
    for column in rows.T[(rows != rows[0]).any(axis=0)]:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        totals += np.log(counts / len(rows))[values]
    return totals
