"""Keeps compiled code between runs. Programs turn this on; the library sets no JAX option."""

import tempfile

import jax

from nesyjax.storage.cache import cache_dir


def enable_compile_cache() -> None:
    """Turns on JAX's cache. JAX warns of a damaged entry, and compiles that function again."""
    folder = cache_dir() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return  # compiling again only costs a few seconds
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
