"""Runs a flax NNX module as a linen one, so that its weights and state are plain pytrees."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

_STATE = "state"  # the collection of all variables but parameters and random streams


def is_nnx(module: object) -> bool:
    nnx = sys.modules.get("flax.nnx")  # slow to import, and whoever has a module has done so
    return nnx is not None and isinstance(module, nnx.Module)


class _Linen(nn.Module):
    """Its variables start as zeros, so that large weights are not compiled in as constants."""

    zeros: Callable[[], dict[str, Any]]
    run: Callable[..., tuple[Array, Any]]

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        held = {
            (collection, name): self.variable(collection, name, lambda start=start: start)
            for collection, tree in self.zeros().items()
            for name, start in tree.items()
        }
        variables = unflatten_dict({path: variable.value for path, variable in held.items()})
        features, state = self.run(variables, x, self.make_rng("dropout") if train else None)
        for name, value in state.items() if train else ():
            held[_STATE, name].value = value
        return features


def as_linen(module: Any) -> tuple[nn.Module, dict[str, Any]]:
    """Returns a linen module that computes the same, and the variables that `module` has now."""
    from flax import nnx

    def split(module: Any) -> Any:
        return nnx.split(module, nnx.Param, nnx.RngState, ...)

    graph, params, streams, rest = split(module)
    own = {"params": _as_dict(params), _STATE: _as_dict(rest)}
    has_mode = "train" in inspect.signature(module.__call__).parameters

    def run(variables: dict[str, Any], x: Array, key: Any) -> tuple[Array, Any]:
        filled = (
            _fill(params, variables.get("params", {})),
            _fill(rest, variables.get(_STATE, {})),
        )
        copy = nnx.merge(graph, *filled, _reseed(streams, key))
        copy.eval() if key is None else copy.train()
        features = copy(x, **({"train": key is not None} if has_mode else {}))
        updated = flatten_dict(_as_dict(split(copy)[3]))  # with whatever it sowed, too
        return features, unflatten_dict({path: updated[path] for path in flatten_dict(own[_STATE])})

    return _Linen(lambda: jax.tree.map(jnp.zeros_like, own), run), own


def _names(path: tuple[Any, ...]) -> tuple[str, ...]:
    """Returns a leaf's path, less the attribute in which a variable holds its array."""
    return tuple(str(entry.key) for entry in path if hasattr(entry, "key"))


def _as_dict(state: Any) -> dict[str, Any]:
    return unflatten_dict({_names(path): leaf for path, leaf in jax.tree.leaves_with_path(state)})


def _fill(state: Any, values: dict[str, Any]) -> Any:
    flat = flatten_dict(values)
    return jax.tree.map_with_path(lambda path, _: flat[_names(path)], state)


def _reseed(streams: Any, key: Any) -> Any:
    """Gives the module's random streams keys that follow from this step's."""
    leaves, structure = jax.tree.flatten(streams)
    if key is not None:
        leaves = [
            jax.random.split(jax.random.fold_in(key, index), leaf.shape)
            if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            else leaf
            for index, leaf in enumerate(leaves)
        ]
    return jax.tree.unflatten(structure, leaves)
