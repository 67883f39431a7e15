"""A state as named plain arrays, and back."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from nesyjax.core.records import Spec, Syllabus
from nesyjax.errors import InputError


def pack_state(syllabus: Syllabus, memory: Any) -> dict[str, np.ndarray]:
    spec = dataclasses.asdict(syllabus.spec)
    fields = {
        "spec": {name: value for name, value in spec.items() if value is not None},
        "labels": syllabus.labels,
        "tasks": syllabus.tasks,
    }
    text = json.dumps(fields, separators=(",", ":"))
    return {"syllabus": np.frombuffer(text.encode(), np.uint8), **_named(memory)}


def unpack_syllabus(arrays: Mapping[str, np.ndarray]) -> Syllabus:
    stored = json.loads(arrays["syllabus"].tobytes())
    tasks = tuple(map(tuple, stored["tasks"]))
    return Syllabus(Spec(**stored["spec"]), tuple(stored["labels"]), tasks)


def unpack_memory(arrays: Mapping[str, np.ndarray], template: Any, method: str) -> Any:
    """The arrays in a pytree with the structure of `template`."""
    names = list(_named(template))
    if set(arrays) != {"syllabus", *names}:
        raise InputError(f"these arrays were not packed by {method} with these settings")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in names])


def _named(tree: Any) -> dict[str, np.ndarray]:
    return {
        "memory/" + jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
