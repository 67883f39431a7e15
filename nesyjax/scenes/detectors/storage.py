"""A perception as named plain arrays, which an .npz file holds without pickle."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from nesyjax.errors import InputError
from nesyjax.nets.backbone import Backbone
from nesyjax.scenes.detectors.detector import DetectorConfig, init_params
from nesyjax.scenes.detectors.inference import Perception


def perception_to_arrays(perception: Perception) -> dict[str, np.ndarray]:
    """Everything in `perception`, its configuration included."""
    arrays = named_arrays(perception)
    return {"config": np.array(json.dumps(dataclasses.asdict(perception.config))), **arrays}


def perception_from_arrays(arrays: Mapping[str, np.ndarray]) -> Perception:
    """The inverse of `perception_to_arrays`."""
    try:
        fields = json.loads(str(arrays["config"])).items()
        config = DetectorConfig(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields})  # type: ignore[arg-type]
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"the stored perception has no valid configuration: {error}") from error
    params = jax.eval_shape(init_params, jax.random.key(0), config)
    scaling = np.zeros(Backbone.channels[-1])
    return stored_like(Perception(config, params, scaling, scaling), arrays)


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(tree)}


def stored_like(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `named_arrays`, given a pytree of the right shapes."""

    def fetch(path: tuple, expected: np.ndarray) -> np.ndarray:
        name = _name(path)
        if name not in arrays or arrays[name].shape != expected.shape:
            raise InputError(f"the stored perception lacks {name} of shape {expected.shape}")
        return arrays[name]

    return jax.tree.map_with_path(fetch, template)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
