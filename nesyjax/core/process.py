"""Settings of a whole process, for programs. The library itself changes none."""

import gc
import importlib
import os

BLAS_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"
_SPIN = 20  # as a power of two, in cycles: long enough to span the calls of one factorisation


def let_blas_threads_sleep() -> None:
    """Otherwise they spin for a tenth of a second after each call, on cores that XLA needs.

    OpenBLAS reads this when NumPy or SciPy loads it.
    """
    os.environ.setdefault(BLAS_TIMEOUT, str(_SPIN))


def import_for_good(module: str) -> None:
    """What imports make lives until the end, so the garbage collector need never visit it."""
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
