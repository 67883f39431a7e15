"""A disk cache for arrays that are slow to make. Deleting it only ever costs time."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock

from nesyjax.errors import InputError
from nesyjax.storage.arrays import Arrays
from nesyjax.storage.atomic import atomic_writer

_DIGEST = "__digest__"


def cache_dir() -> Path:
    """Returns `NESYJAX_CACHE` if set, else the platform's cache folder. It may not exist yet."""
    chosen = os.environ.get("NESYJAX_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("nesyjax")


def entry_name(prefix: str, **settings: Any) -> str:
    """Joins `prefix` and a hash of `settings`, which are JSON values or have a stable `repr`."""
    text = json.dumps(settings, sort_keys=True, default=repr)
    return f"{prefix}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def cached_arrays(
    name: str, build: Callable[[], Mapping[str, Any]], *, compress: bool = False
) -> Arrays:
    """Returns the arrays stored as `name`, from `build()` if the entry is missing or damaged.

    Processes that ask for one entry at the same time build it once. If the cache cannot be
    written, this warns and still returns the arrays.

    Args:
        name: must change whenever the contents would; see `entry_name`.
        build: returns arrays by name.
        compress: deflate them on disk.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"a cache entry's name must be a plain file name; got {name!r}")
    path = cache_dir() / f"{name}.npz"
    # Writes are atomic, so reading needs no lock, and a read-only cache works.
    if (arrays := _read(path)) is not None:
        return arrays
    with contextlib.ExitStack() as stack:
        # The lock only saves work. If the folder is unwritable, the write below says so.
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if (arrays := _read(path)) is not None:
            return arrays
        arrays = {key: np.asarray(value) for key, value in build().items()}
        if any(array.dtype.hasobject for array in arrays.values()):
            raise InputError(f"cache entry {name} must hold plain arrays, not Python objects")
        try:
            _write(path, arrays, compress)
        except OSError as error:
            warnings.warn(
                f"cannot write to the cache {path.parent} ({error.strerror or error}), so work "
                "will be repeated; set NESYJAX_CACHE to a writable folder",
                stacklevel=1,
            )
        return arrays


def _digest(path: Path, arrays: Arrays) -> str:
    """Hashes the arrays and their entry's name, so that a renamed file is refused."""
    digest = hashlib.sha256(path.name.encode())
    for key, array in sorted(arrays.items()):
        digest.update(repr((key, array.dtype.str, array.shape)).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _read(path: Path) -> Arrays | None:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        return arrays if str(arrays.pop(_DIGEST)) == _digest(path, arrays) else None
    except Exception:  # zipfile and NumPy raise a dozen kinds of error on damaged files
        return None


def _write(path: Path, arrays: Arrays, compress: bool) -> None:
    contents: dict[str, Any] = {**arrays, _DIGEST: _digest(path, arrays)}
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    with atomic_writer(path) as file:
        (np.savez_compressed if compress else np.savez)(file, **contents)
