"""`jax.jit` with the options that suit a kind of work on a CPU. Elsewhere it is plain `jit`."""

import functools
import platform
from collections.abc import Callable
from typing import Any

import jax

from nesyjax.core.tracing import is_traced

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
# Without it, each step copies a whole replay buffer twice to write a few rows.
_IN_PLACE: Options = (("xla_cpu_copy_insertion_use_region_analysis", True),)
_OLDER_EMITTERS: Options = (("xla_cpu_use_fusion_emitters", False),)
_UNOPTIMISED: Options = (("xla_backend_optimization_level", 0),)
_WORTH_OPTIMISING = 2**21  # values; unoptimised loops over more take longer than optimising does


def outer_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """For the steps of a long loop that only host code runs."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    tuned = _lazy_jit(function, _LIGHT + _IN_PLACE + (_X86_LOOPS if on_x86 else ()), options)
    return lambda *arguments: tuned()(*arguments)


def quick_jit(
    function: Callable[..., Any], *, optimise_from: float = 0, **options: Any
) -> Callable[..., Any]:
    """Compiles in about half the time, for work that is mostly in matrix routines.

    With fewer values in its arguments than `optimise_from`, it compiles faster still and loops run
    several times slower, which suits what runs once for a task.
    """
    plain = jax.jit(function, **options)
    light = _lazy_jit(function, _LIGHT + _OLDER_EMITTERS, options)
    lightest = _lazy_jit(function, _LIGHT + _OLDER_EMITTERS + _UNOPTIMISED, options)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # JAX refuses compiler options inside another `jit`, where even a constant is traced.
        if is_traced(arguments, keywords, jax.device_put(False)):
            return plain(*arguments, **keywords)
        values = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arguments))
        return (light if values >= optimise_from else lightest)()(*arguments, **keywords)

    return call


def once_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`quick_jit` for what runs once for a task, so that compiling takes longer than running."""
    return quick_jit(function, optimise_from=_WORTH_OPTIMISING, **options)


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
