"""Pytrees with a first axis of tasks, for methods that keep a network for each."""

from typing import Any

import jax
import numpy as np

from nesyjax.core.tracing import array_namespace


def no_tasks_like(tree: Any) -> Any:
    """`tree` holds one task's arrays, or their shapes."""
    return jax.tree.map(lambda leaf: np.zeros((0, *leaf.shape), leaf.dtype), tree)


def appended(tasks: Any, tree: Any) -> Any:
    xp = array_namespace(tasks, tree)
    return jax.tree.map(lambda old, new: xp.concatenate([old, xp.asarray(new)[None]]), tasks, tree)
