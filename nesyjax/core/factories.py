"""Gives a method's factory the fields of its configuration, as arguments and in its docstring."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from nesyjax.core.records import Learner
from nesyjax.errors import InputError

Settings = ParamSpec("Settings")
Config = TypeVar("Config")

_ATTRIBUTES = re.compile(r"^Attributes:\n((?: .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)
_AFTER_ARGS = re.compile(r"^(?:Example|References?):$|\Z", re.MULTILINE)
_WIDTH = 92  # `help` indents by 4, and the source has 100 columns


def library_setting(config: Any, name: str, kinds: Any, default: Any) -> Any:
    """A setting that is newer than release 0.1, or `default` if a subclass has taken its name.

    Such a subclass shows by a default of another kind, as in `augment: float = 0.1`.
    """
    return getattr(config, name) if isinstance(getattr(type(config), name), kinds) else default


def configured_by(
    config: Callable[Settings, Config],
) -> Callable[[Callable[[Config], Learner]], Callable[Settings, Learner]]:
    """Gives a method's factory the fields of its configuration as keyword arguments.

    The factory's docstring gains an "Args" section, from the "Attributes" sections of the
    configuration and its bases, so that a setting which methods share is described once.

    Args:
        config: a dataclass, such as one that extends `GradientConfig`.

    Example:
        >>> import nesyjax
        >>> @nesyjax.configured_by(nesyjax.GradientConfig)
        ... def plain(config):
        ...     return nesyjax.gradient_learner("plain", config, nesyjax.Strategy())
        >>> plain(steps=10).config.steps
        10
    """
    signature = inspect.signature(config).replace(return_annotation=Learner)

    def decorate(build: Callable[[Config], Learner]) -> Callable[Settings, Learner]:
        @functools.wraps(build)
        def factory(*args: Settings.args, **settings: Settings.kwargs) -> Learner:
            if unknown := sorted(set(settings) - set(signature.parameters)):
                known = ", ".join(signature.parameters)
                raise InputError(f"{build.__name__} has no setting {unknown[0]!r}; it has {known}")
            return build(config(*args, **settings))

        factory.__signature__ = signature  # type: ignore[attr-defined]
        factory.__doc__ = _with_args(inspect.cleandoc(build.__doc__ or ""), config, signature)
        return factory

    return decorate


def _with_args(docstring: str, config: Any, signature: inspect.Signature) -> str:
    meanings: dict[str, str] = {}
    for base in getattr(config, "__mro__", ()):  # the method's own settings come first
        for section in _ATTRIBUTES.findall(inspect.cleandoc(base.__doc__ or "")):
            for name, meaning in _ENTRY.findall(section):
                meanings.setdefault(name, " ".join(meaning.split()))
    entries = [
        textwrap.fill(
            f"{name}: {meaning}{_default_of(signature.parameters[name])}",
            _WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for name, meaning in meanings.items()
        if name in signature.parameters
    ]
    if not entries:
        return docstring
    place = next(_AFTER_ARGS.finditer(docstring)).start()
    parts = [docstring[:place].rstrip(), "\n".join(["Args:", *entries]), docstring[place:]]
    return "\n\n".join(filter(None, parts))


def _default_of(parameter: inspect.Parameter) -> str:
    default = parameter.default
    if default is None or default is parameter.empty:
        return ""
    return f" Default: {getattr(default, '__name__', None) or repr(default)}."
