"""Reads pickles of plain values and arrays of integers, without running any code that they name."""

import io
import pickle
from types import MappingProxyType
from typing import Any

import numpy as np

from nesyjax.errors import InputError

_INTEGERS = frozenset(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))


class _Type:
    """Stands in for a NumPy dtype."""

    def __init__(self, code: str | bytes, *_: Any) -> None:
        if (code := _text(code)) not in _INTEGERS:
            raise pickle.UnpicklingError(f"it holds an array of {code!r}, not of integers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    """Stands in for a NumPy array."""

    def __init__(self, *_: Any) -> None:
        self.values = np.zeros(0, np.uint8)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, fortran, contents = state[-4:]
        self.values = _from_buffer(contents, kind, shape, "F" if fortran else "C")


def _from_buffer(contents: bytes, kind: _Type, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(contents, kind.dtype).reshape(shape, order=order)


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


# What a pickle may name, by library and name, and what it gets instead.
_STAND_INS = MappingProxyType(
    {
        ("numpy", "dtype"): _Type,
        ("numpy", "ndarray"): _Array,
        ("numpy", "_reconstruct"): _Array,
        ("numpy", "_frombuffer"): _from_buffer,
        ("numpy", "scalar"): lambda kind, contents: _from_buffer(contents, kind, (), "C").item(),
        ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # bytes, in protocol 2
    }
)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := _STAND_INS.get((module.partition(".")[0], name))) is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}, and no code is ever run")
        # A function of its own, so that the pickle can change nothing that outlives it.
        return lambda *arguments: stand_in(*arguments)  # type: ignore[operator]


def read_pickled_fields(contents: bytes, name: str) -> dict[str, Any]:
    """Returns a pickled dictionary with its keys as text. Python 2's other strings are bytes."""
    try:
        fields = _Unpickler(io.BytesIO(contents), encoding="bytes").load()
        return {
            _text(key): value.values if isinstance(value, _Array) else value
            for key, value in fields.items()
        }
    except Exception as error:  # damaged pickles raise many kinds
        raise InputError(f"{name} cannot be read as a pickle of plain data: {error}") from None
