"""The error for mistakes in settings or data, and the checks that raise it."""

import math
import numbers
import sys
from collections.abc import Collection, Iterable


class Message(str):
    """Text that names options as Python's arguments, and in `with_flags` as the command's flags.

    Adding text to it keeps both forms.
    """

    with_flags: str

    def __new__(cls, text: str, with_flags: str | None = None) -> "Message":
        self = super().__new__(cls, text)
        self.with_flags = flags_of(text) if with_flags is None else with_flags
        return self

    def __add__(self, other: str) -> "Message":
        return join_messages("", [self, other])

    def __radd__(self, other: str) -> "Message":
        return join_messages("", [other, self])


def option(name: str, value: str | bool | None = None) -> Message:
    """Names an option in a message, with the value to give it if there is one."""
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, str):
        return Message(f'{name}="{value}"', f"{flag}={value}")
    return Message(f"{name}={value or ''}", flag)


def flags_of(text: object) -> str:
    """Returns any text, or an error's, as the command prints it."""
    text = text.args[0] if isinstance(text, InputError) else text
    return text.with_flags if isinstance(text, Message) else str(text)


def join_messages(separator: str, parts: Iterable[str]) -> Message:
    parts = list(parts)
    return Message(separator.join(parts), separator.join(map(flags_of, parts)))


class InputError(ValueError):
    """A setting or some data is wrong. The message is one line and names the cause."""


class Diverged(InputError):
    """Training ended with weights that are not finite."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}; got {value!r}")


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False; got {value!r}")


def require_fraction(name: str, value: object) -> None:
    if not 0 <= require_finite(name, value) < 1:
        raise InputError(f"{name} must be at least 0 and below 1; got {value!r}")


def require_finite(name: str, value: object) -> float:
    if _is_tracer(value):
        raise InputError(f"{name} must be a plain number: it is static, so it cannot be traced")
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number; got {value!r}")
    return float(value)


def require_positive(name: str, value: object) -> None:
    if not _is_tracer(value) and require_finite(name, value) <= 0:
        raise InputError(f"{name} must be above 0; got {value!r}")


def require_non_negative(name: str, value: object) -> None:
    if not _is_tracer(value) and require_finite(name, value) < 0:
        raise InputError(f"{name} must be 0 or more; got {value!r}")


def _is_tracer(value: object) -> bool:
    """A setting that `vmap` runs over has no value to check. This module must not import JAX."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)
