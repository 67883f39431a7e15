"""Continual learning in JAX. The names in `__all__` are the public API; see docs/api.md."""

import lazy_loader

__version__ = "0.3.0"

# They are listed in __init__.pyi, and imported on first use, so that the command starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
