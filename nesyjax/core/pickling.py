"""Lets records that hold closures go through `pickle`, as multiprocessing and joblib need."""

import copyreg
import dataclasses
import functools
import io
import pickle
from typing import Any, Self

import cloudpickle
import jax

_CachedFunction: Any = type(functools.cache(len))
_JitFunction: Any = type(jax.jit(len))


class PicklesFunctions:
    """A base for frozen dataclasses. Functions with no importable name are pickled by value."""

    def __reduce__(self) -> tuple[Any, ...]:
        _Pickler(file := io.BytesIO()).dump(self)
        return pickle.loads, (file.getvalue(),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        """The record never changes, and a copy would have to compile its functions again."""
        return self


class _Pickler(cloudpickle.Pickler):
    """Adds to cloudpickle what it cannot do for a learner or a stream."""

    def reducer_override(self, value: Any) -> Any:
        create = copyreg.__newobj__, (type(value),)  # type: ignore[attr-defined]
        if isinstance(value, PicklesFunctions):  # in this same pickle, so shared data comes once
            names = [field.name for field in dataclasses.fields(value)]  # type: ignore[arg-type]
            return *create, {name: getattr(value, name) for name in names}
        if isinstance(value, _JitFunction):  # JAX leaves out attributes that `eval_shape` needs
            return *create, (value.__getstate__(), vars(value)), None, None, _restore_jit
        if isinstance(value, _CachedFunction) and "<locals>" in value.__qualname__:
            return _cache_anew, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _restore_jit(function: Any, state: tuple[Any, dict[str, Any]]) -> None:
    function.__setstate__(state[0])
    vars(function).update(state[1])


def _cache_anew(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
