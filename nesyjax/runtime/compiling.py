"""`jax.jit` with the options that suit a kind of work on a CPU. Elsewhere it is plain `jit`."""

import functools
import platform
from collections.abc import Callable
from typing import Any

import jax

from nesyjax.runtime.tracing import is_traced

Options = tuple[tuple[str, Any], ...]

# On x86, XLA's older kernels convolve a few channels up to twice as fast as its newer library, and
# multiply thin matrices faster, so that library keeps only the reductions.
_X86_LOOPS: Options = (
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_REDUCE"),
    ("xla_cpu_prefer_vector_width", 512),
)
_LIGHT: Options = (
    ("xla_backend_optimization_level", 1),
    ("xla_llvm_disable_expensive_passes", True),
    ("xla_cpu_parallel_codegen_split_count", 1),
)
_OLDER_EMITTERS: Options = (("xla_cpu_use_fusion_emitters", False),)
_UNOPTIMISED: Options = (("xla_backend_optimization_level", 0),)


def outer_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """For the steps of a long loop that only host code runs."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    tuned = _lazy_jit(function, _LIGHT + (_X86_LOOPS if on_x86 else ()), options)
    return lambda *arguments: tuned()(*arguments)


def quick_jit(
    function: Callable[..., Any], *, optimise: bool = True, **options: Any
) -> Callable[..., Any]:
    """Compiles in about half the time, for work that is mostly in matrix routines.

    Without `optimise` it compiles faster still and loops run several times slower, which suits
    what runs once for a task on small arrays.
    """
    plain = jax.jit(function, **options)
    chosen = _LIGHT + _OLDER_EMITTERS + (() if optimise else _UNOPTIMISED)
    tuned = _lazy_jit(function, chosen, options)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # JAX refuses compiler options inside another `jit`, where even a constant is traced.
        inside = is_traced(arguments, keywords, jax.device_put(False))
        return (plain if inside else tuned())(*arguments, **keywords)

    return call


def _lazy_jit(
    function: Callable[..., Any], chosen: Options, options: dict[str, Any]
) -> Callable[[], Callable[..., Any]]:
    """Lazy, since asking for the backend starts it."""
    return functools.cache(lambda: jax.jit(function, compiler_options=_accepted(chosen), **options))


@functools.cache
def _accepted(chosen: Options) -> dict[str, Any] | None:
    if jax.default_backend() != "cpu":
        return None
    try:
        jax.jit(lambda: 0, compiler_options=dict(chosen)).lower().compile()
    except Exception:  # some are experimental, so another XLA may reject them in any way
        return None
    return dict(chosen)
