"""Turns pytrees and JSON into the named plain arrays that files hold, and back."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from nesyjax.errors import InputError

Arrays = dict[str, np.ndarray]


def named_arrays(tree: Any, prefix: str = "", separator: str = "/") -> Arrays:
    """Returns each leaf under its path, so the fields of named tuples are part of the format."""
    return {
        prefix + jax.tree_util.keystr(path, simple=True, separator=separator): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def tree_from_arrays(
    template: Any,
    arrays: Mapping[str, np.ndarray],
    prefix: str = "",
    separator: str = "/",
    same_shapes: bool = False,
) -> Any:
    """Inverts `named_arrays`, given a pytree of the same structure and, if asked, shapes."""

    def find(path: tuple[Any, ...], like: Any) -> np.ndarray:
        name = prefix + jax.tree_util.keystr(path, simple=True, separator=separator)
        if name not in arrays or (same_shapes and arrays[name].shape != like.shape):
            raise InputError(f"what was stored lacks {name} of shape {np.shape(like)}")
        return arrays[name]

    return jax.tree.map_with_path(find, template)


def arrays_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Returns the arrays whose names start with the prefix, named without it."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def encode_json(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value, separators=(",", ":")).encode(), np.uint8)


def decode_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
