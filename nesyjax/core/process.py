"""Process-wide settings for programs to make. Importing the library changes none of them."""

import gc
import importlib
import os

BLAS_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"
_SPIN = 20  # as a power of two, in cycles: long enough to span the calls of one factorisation


def let_blas_threads_sleep() -> None:
    """Stops OpenBLAS's threads from spinning for 0.1 s after each call, on cores that XLA needs.

    OpenBLAS reads this when NumPy or SciPy loads it.
    """
    os.environ.setdefault(BLAS_TIMEOUT, str(_SPIN))


def import_and_freeze(module: str) -> None:
    """Imports a module, and exempts all that the import creates from garbage collection."""
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
