"""Continual learning in JAX. The names in `__all__` are the public API; see docs/api.md."""

import importlib
from typing import Any

import lazy_loader

__version__ = "0.2.0"

# They are listed in __init__.pyi, and imported on first use, so that the command starts at once.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in ("graphs", "perception"):  # `import nesyjax` has always brought these packages
        return importlib.import_module(f"{__name__}.{name}")
    return _public(name)
