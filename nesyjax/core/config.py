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
    """Marks an `Annotated` field, whose name and value `require` gets.

    Attributes:
        optional: the value may also be `None`.
        or_function: the value may also be a function.
    """

    require: Callable[[str, Any], object]
    optional: bool = False
    or_function: bool = False

    def run(self, name: str, value: object) -> None:
        if not ((self.optional and value is None) or (self.or_function and callable(value))):
            self.require(name, value)


def one_of(*choices: str, or_function: bool = False) -> Check:
    return Check(functools.partial(require_choice, choices=choices), or_function=or_function)


def at_least(minimum: int) -> Check:
    return Check(functools.partial(require_count, minimum=minimum))


def require_function(name: str, value: object) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a function; got {value!r}")


def require_sizes(name: str, value: object) -> None:
    if not isinstance(value, tuple):
        raise InputError(f"{name} must be a tuple; got {value!r}")
    for size in value:
        require_count(f"each size in {name}", size)


def require_share(name: str, value: object) -> None:
    if not 0 <= require_finite(name, value) <= 1:
        raise InputError(f"{name} must lie from 0 to 1; got {value!r}")


Count = Annotated[int, Check(require_count)]
OptionalCount = Annotated[int | None, Check(require_count, optional=True)]
Flag = Annotated[bool, Check(require_flag)]
Finite = Annotated[float, Check(require_finite)]
Fraction = Annotated[float, Check(require_fraction)]
Share = Annotated[float, Check(require_share)]  # unlike a `Fraction`, it may be 1
Sizes = Annotated[tuple[int, ...], Check(require_sizes)]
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
                    if isinstance(check, Check):
                        check.run(name, getattr(self, name))
