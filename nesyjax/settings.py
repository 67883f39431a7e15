"""Settings as JSON, to record them and to tell whether two runs had the same."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np


def describe(value: Any) -> Any:
    """Any setting as JSON values, the same in every process."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(name): describe(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [describe(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, nn.Module):
            fields = {**fields, "module": type(value), "parent": None}
        return describe(fields)
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def flattened(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {name + separator + key: v for key, v in flattened(value, separator).items()}
        else:
            flat[name] = value
    return flat


def first_difference(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Names a stored setting that has changed. One that a later release added is no change."""
    ours = flattened(current)
    for name, value in flattened(stored).items():
        if name not in ours or ours[name] != value:
            return f"its {name} is {value}, not {ours.get(name, 'so here')}"
    return None
