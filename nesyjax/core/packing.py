"""Packs a state as named plain arrays, and unpacks it. `storage.arrays` does so for any pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from nesyjax.core.records import Spec, Syllabus
from nesyjax.errors import InputError
from nesyjax.storage.arrays import Arrays, decode_json, encode_json, named_arrays, tree_from_arrays


def pack_state(syllabus: Syllabus, memory: Any) -> Arrays:
    spec = dataclasses.asdict(syllabus.spec)
    fields = {
        "spec": {name: value for name, value in spec.items() if value is not None},
        "labels": syllabus.labels,
        "tasks": syllabus.tasks,
    }
    return {"syllabus": encode_json(fields), **named_arrays(memory, "memory/")}


def unpack_syllabus(arrays: Mapping[str, np.ndarray]) -> Syllabus:
    stored = decode_json(arrays["syllabus"])
    tasks = tuple(map(tuple, stored["tasks"]))
    return Syllabus(Spec(**stored["spec"]), tuple(stored["labels"]), tasks)


def unpack_memory(arrays: Mapping[str, np.ndarray], template: Any, method: str) -> Any:
    """Returns the arrays in a pytree with the structure of `template`."""
    if set(arrays) != {"syllabus", *named_arrays(template, "memory/")}:
        raise InputError(f"these arrays were not packed by {method} with these settings")
    return tree_from_arrays(template, arrays, "memory/")
