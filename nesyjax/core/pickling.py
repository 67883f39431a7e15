"""Lets records that hold closures go through `pickle`, as multiprocessing and joblib need."""

import dataclasses
import pickle
from typing import Any, Self

import cloudpickle


class PicklesFunctions:
    """A base for frozen dataclasses. Functions with no importable name are pickled by value."""

    def __getstate__(self) -> bytes:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return cloudpickle.dumps({field.name: getattr(self, field.name) for field in fields})

    def __setstate__(self, fields: bytes) -> None:
        vars(self).update(pickle.loads(fields))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        """The record never changes, and a copy would have to compile its functions again."""
        return self
