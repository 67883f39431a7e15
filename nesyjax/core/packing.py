"""Packs a state as named plain arrays, and unpacks it. `storage.arrays` does so for any pytree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from nesyjax.core.records import Spec, State, Syllabus
from nesyjax.errors import InputError
from nesyjax.storage.arrays import Arrays, decode_json, encode_json, named_arrays, tree_from_arrays
from nesyjax.storage.migrations import STATE_FORMAT, migrate_state, state_format


def pack_state(syllabus: Syllabus, memory: Any) -> Arrays:
    spec = dataclasses.asdict(syllabus.spec)
    fields = {
        "format": STATE_FORMAT,
        "spec": {name: value for name, value in spec.items() if value is not None},
        "labels": syllabus.labels,
        "tasks": syllabus.tasks,
    }
    return {"syllabus": encode_json(fields), **named_arrays(memory, "memory/")}


def unpack_syllabus(arrays: Mapping[str, np.ndarray]) -> Syllabus:
    if (found := state_format(arrays)) > STATE_FORMAT:
        raise InputError(f"these arrays have format {found}, from a newer nesyjax; upgrade")
    stored = decode_json(arrays["syllabus"])
    tasks = tuple(map(tuple, stored["tasks"]))
    return Syllabus(Spec(**stored["spec"]), tuple(stored["labels"]), tasks)


def unpack_memory(arrays: Mapping[str, np.ndarray], fresh: State, name: str, config: Any) -> Any:
    """Returns the memory in the arrays, as a pytree with the structure of a fresh state's."""
    expected = pack_state(*fresh)
    arrays = migrate_state(arrays, expected, config)
    if arrays.keys() != expected.keys():
        raise InputError(f"these arrays were not packed by {name} with these settings")
    return tree_from_arrays(fresh.memory, arrays, "memory/")
