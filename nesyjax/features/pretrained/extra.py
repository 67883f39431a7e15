"""Imports the packages of the extra `pretrained`, which only these encoders need."""

import importlib
from types import ModuleType

from nesyjax.errors import InputError


def import_extra(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            f"pretrained encoders need {package}, which is not installed: "
            "pip install 'nesyjax[pretrained]'"
        ) from None
