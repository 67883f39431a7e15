"""Makes learners from `--methods`, `--set` and `--epochs`."""

import ast
import dataclasses
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nesyjax.base import Learner
from nesyjax.errors import InputError
from nesyjax.methods.catalog import METHODS

# A method's name, or "*" for every method that has the field, to its settings.
Defaults = Mapping[str, Mapping[str, Any]]

_WORDS = {"true": True, "false": False, "null": None}


def make_learners(
    names: Sequence[str], assignments: Sequence[str], defaults: Defaults, epochs: int | None = None
) -> list[Learner]:
    """`--set` overrides `--epochs`, which overrides the experiment's defaults."""
    names = list(dict.fromkeys(names))
    if not names:
        raise InputError("--methods must name at least one method")
    factories = {name: find_factory(name) for name in names}
    chosen = parse_assignments(assignments, names)
    return [
        make_learner(name, factory, defaults, epochs, chosen[name])
        for name, factory in factories.items()
    ]


def make_learner(
    name: str,
    factory: Callable[..., Learner],
    defaults: Defaults,
    epochs: int | None,
    chosen: Mapping[str, Any],
) -> Learner:
    signature = inspect.signature(factory)
    general = dict(defaults.get("*", {})) if name in METHODS else {}
    settings = {field: value for field, value in general.items() if field in signature.parameters}
    settings |= defaults.get(name, {})
    if "epochs" in signature.parameters and (epochs is not None or "steps" in chosen):
        settings["epochs"] = None if "steps" in chosen else epochs
    settings |= chosen
    try:
        if name not in METHODS:
            signature.bind(**settings)
    except TypeError as error:
        raise InputError(f"{name}: {error}") from None
    try:
        learner = factory(**settings)
    except InputError as error:
        raise InputError(
            str(error) if str(error).startswith(name) else f"{name}: {error}"
        ) from None
    if not isinstance(learner, Learner):
        raise InputError(f"{name} must return a Learner; got {type(learner).__name__}")
    # A user's variant of one of our methods must not pass for the published one.
    return dataclasses.replace(learner, name=name) if learner.name in METHODS else learner


def find_factory(name: str) -> Callable[..., Learner]:
    if name in METHODS:
        return METHODS[name]
    if ":" not in name:
        raise InputError(
            f"unknown method {name!r}; choose from {', '.join(METHODS)}, or give my.module:factory"
        )
    module, _, attribute = name.partition(":")
    try:
        factory = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"cannot load the method {name}: {error}") from None
    if not callable(factory):
        raise InputError(f"{name} must be a function that returns a Learner")
    return factory


def parse_assignments(
    assignments: Sequence[str], names: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Reads each `METHOD.FIELD=VALUE` into a dictionary of settings for each method."""
    settings: dict[str, dict[str, Any]] = {name: {} for name in names}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        method, _, field = target.rpartition(".")
        if not (equals and method and field):
            raise InputError(f"{assignment!r} must have the form METHOD.FIELD=VALUE")
        if method not in settings:
            raise InputError(f"{assignment}: {method} is not among --methods={','.join(names)}")
        settings[method][field] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    """A Python literal such as `3`, `1e-3` or `10,10`; anything else is text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text, text)
