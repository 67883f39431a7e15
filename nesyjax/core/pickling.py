"""Lets records that hold closures go through `pickle`, as multiprocessing and joblib need."""

import copyreg
import dataclasses
import io
import pickle
from typing import Any, Self

import cloudpickle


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
    """Writes nested records into the same pickle, so that data which they share is written once."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, PicklesFunctions):
            return super().reducer_override(value)
        names = [field.name for field in dataclasses.fields(value)]  # type: ignore[arg-type]
        fields = {name: getattr(value, name) for name in names}
        return copyreg.__newobj__, (type(value),), fields  # type: ignore[attr-defined]
