"""Settings as JSON, to record them and to tell whether two runs had the same."""

import dataclasses
import functools
import inspect
import os
import sys
import zlib
from collections.abc import Mapping
from types import CodeType, FunctionType, MappingProxyType
from typing import Any

import flax.linen as nn
import jax
import numpy as np

# Metadata for a dataclass field that may hold a network's worth of arrays.
BY_CHECKSUM = MappingProxyType({"describe": "by checksum"})

# Metadata for one whose function may keep hyperparameters in globals, arrays or other functions.
BY_VALUES = MappingProxyType({"describe": "by values"})

# Their functions are known by name, so that an upgrade does not count as another setting.
_LIBRARIES = ("nesyjax", "jax", "flax", "optax")


def describe(value: Any) -> Any:
    """Returns any setting as JSON values, which are the same in every process."""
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
        fields = {field.name: _value_of(value, field) for field in dataclasses.fields(value)}
        if isinstance(value, nn.Module):
            fields = {**fields, "module": type(value), "parent": None}
        return describe(fields)
    if isinstance(value, functools.partial):
        return describe({"function": value.func, "args": value.args, **value.keywords})
    named = value if hasattr(value, "__qualname__") else type(value)
    module = "nesyjax" if _library_of(named) == "nesyjax" else named.__module__  # ours may move
    name = f"{module}:{named.__qualname__}"
    if inspect.isfunction(value):
        own_code = "" if _library_of(value) in _LIBRARIES else f"#{_checksum(value):08x}"
        bound = _bound_values(value)
        return name + own_code + (f"({bound})" if bound else "")
    if inspect.ismethod(value) and _library_of(value) == "optax":  # of a wrapper such as MultiSteps
        return f"{name}({_as_text(vars(value.__self__), ())})"
    if (nnx := sys.modules.get("flax.nnx")) and isinstance(value, nnx.Module):
        return f"{name}#{_nnx_checksum(nnx, value):08x}"
    return name


def describe_code(function: Any) -> str:
    """Names a user's function with a checksum of its source, but of no value bound into it.

    All of ours are described alike, so that an upgrade does not count as a change.
    """
    if isinstance(function, functools.partial):
        return describe_code(function.func)
    if isinstance(function, jax.stages.Wrapped):  # by jit
        return describe_code(function.__wrapped__)  # type: ignore[attr-defined]
    if inspect.ismethod(function):
        return describe_code(function.__func__)
    if not inspect.isfunction(function):
        return "built in" if function is None else describe(type(function))
    # By its globals and its code, since `functools.wraps` copies the names of another function.
    if function.__globals__.get("__name__", "").split(".")[0] == "nesyjax":
        return "built in"
    code = function.__code__
    return f"{code.co_name}#{zlib.crc32(_source_of(code).encode()):08x}"


def _value_of(record: Any, field: dataclasses.Field) -> Any:
    value = getattr(record, field.name)
    if field.metadata == BY_CHECKSUM and isinstance(value, Mapping):
        return f"arrays#{_arrays_checksum(value):08x}"
    if field.metadata == BY_VALUES and (callable(value) or _is_optimiser(value)):
        return _as_text(value, ())
    return value


def _library_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).split(".")[0]


def _source_of(function: FunctionType | CodeType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # typed at a prompt
        code: Any = getattr(function, "__code__", function)
        return repr((code.co_code, code.co_names))


def _checksum(function: FunctionType) -> int:
    """Hashes a function's code and the numbers bound into it, which its name does not show."""
    code = _source_of(function)
    bound = [*function.__code__.co_consts, *(function.__defaults__ or ())]
    bound += inspect.getclosurevars(function).nonlocals.values()
    return zlib.crc32(repr([code, *(v for v in bound if isinstance(v, int | float))]).encode())


def _bound_values(function: FunctionType, within: tuple[Any, ...] = ()) -> str:
    """Lists the hyperparameters in a closure, such as an Optax optimiser or schedule.

    For a function that is not Optax's, only the Optax closures that it holds count. `within` a
    setting that is described by values, so does whatever it reads that does not change in place.
    """
    closure = inspect.getclosurevars(function)
    bound = dict(closure.nonlocals)
    if _library_of(function) != "optax":
        everything = (closure.globals | bound).items()  # type: ignore[operator]
        counts = _is_hyperparameter if within else _is_optax_closure
        bound = {name: value for name, value in everything if counts(value)}
    within = (*within, function)
    return ", ".join(f"{name}={_as_text(bound[name], within)}" for name in sorted(bound))


def _is_optax_closure(value: Any) -> bool:
    return inspect.isfunction(value) and _library_of(value) == "optax" and bool(value.__closure__)


def _is_optimiser(value: Any) -> bool:
    return hasattr(value, "_fields") and hasattr(value, "update")


def _is_own_function(value: Any) -> bool:
    return inspect.isfunction(value) and _library_of(value) not in _LIBRARIES


def _is_hyperparameter(value: Any) -> bool:
    values = int | float | tuple | np.generic | np.ndarray | jax.Array | jax.stages.Wrapped
    return isinstance(value, values) or _is_own_function(value) or _is_optax_closure(value)


def _as_text(value: Any, within: tuple[Any, ...]) -> str:
    if any(value is outer for outer in within):
        return "itself"
    if _is_optax_closure(value):
        return f"{value.__qualname__.split('.')[0]}({_bound_values(value, within)})"
    if isinstance(value, jax.stages.Wrapped):  # by jit
        return _as_text(value.__wrapped__, within)  # type: ignore[attr-defined]
    if _is_own_function(value):
        return f"{describe(value)}({_bound_values(value, (*within, value))})"
    if isinstance(value, Mapping):
        return _as_text(list(value.items()), within)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_as_text(each, within) for each in value)}]"
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if np.ndim(value) and isinstance(value, np.ndarray | jax.Array):
        return f"array#{_arrays_checksum(value):08x}"
    return str(describe(value))


def _arrays_checksum(tree: Any) -> int:
    checksum = 0
    for path, leaf in jax.tree.leaves_with_path(tree):
        checksum = zlib.crc32(jax.tree_util.keystr(path).encode(), checksum)
        checksum = zlib.crc32(np.asarray(leaf).tobytes(), checksum)
    return checksum


def _nnx_checksum(nnx: Any, module: Any) -> int:
    """Hashes a module's weights, which training starts from, its settings and its activations."""
    numbers = [
        (path, name, getattr(value, "__name__", value))
        for path, part in nnx.iter_modules(module)
        for name, value in sorted(vars(part).items())
        if type(value) in (int, float, str) or (callable(value) and hasattr(value, "__name__"))
    ]
    weights = _arrays_checksum(nnx.state(module, nnx.Not(nnx.RngState)))
    return zlib.crc32(repr(numbers).encode(), weights)


def flatten_settings(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {
                name + separator + key: v for key, v in flatten_settings(value, separator).items()
            }
        else:
            flat[name] = value
    return flat


def first_difference(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Names a stored setting that has changed. One that a later release added is no change."""
    ours = flatten_settings(current)
    for name, value in flatten_settings(stored).items():
        if name not in ours or value != ours[name]:
            return f"its {name} is {value}, not {ours.get(name, 'so here')}"
    return None
