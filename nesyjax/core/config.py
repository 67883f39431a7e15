"""Settings that check themselves: a field's annotation names the check of its value."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from nesyjax.errors import (
    InputError,
    require_choice,
    require_count,
    require_finite,
    require_flag,
    require_fraction,
    require_non_negative,
    require_positive,
)


@dataclasses.dataclass(frozen=True)
class Check:
    """Marks an `Annotated` field, whose name and value `require` gets."""

    require: Callable[[str, Any], object]
    optional: bool = False


def one_of(*choices: str) -> Check:
    return Check(functools.partial(require_choice, choices=choices))


def at_least(minimum: int) -> Check:
    return Check(functools.partial(require_count, minimum=minimum))


def require_function(name: str, value: object) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a function; got {value!r}")


Count = Annotated[int, Check(require_count)]
OptionalCount = Annotated[int | None, Check(require_count, optional=True)]
Flag = Annotated[bool, Check(require_flag)]
Finite = Annotated[float, Check(require_finite)]
Fraction = Annotated[float, Check(require_fraction)]
Positive = Annotated[float, Check(require_positive)]
OptionalPositive = Annotated[float | None, Check(require_positive, optional=True)]
NonNegative = Annotated[float, Check(require_non_negative)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The base of every record of settings. It runs the `Check` of each annotated field.

    A subclass that gives a field another default keeps the check of its base.
    """

    def __post_init__(self) -> None:
        for base in type(self).__mro__:
            for name, annotation in inspect.get_annotations(base).items():
                for check in getattr(annotation, "__metadata__", ()):
                    value = getattr(self, name)
                    if isinstance(check, Check) and not (check.optional and value is None):
                        check.require(name, value)
