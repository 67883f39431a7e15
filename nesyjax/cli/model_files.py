"""Opens and guards the files that commands change."""

import contextlib
import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nesyjax.cli.output import tell
from nesyjax.data.readers.options import ReadOptions
from nesyjax.errors import InputError
from nesyjax.model.model import Model
from nesyjax.model.storage import load
from nesyjax.storage.atomic import remove_drafts_of, require_writable


def open_model(options: Namespace) -> Model:
    model = load(options.model, encoder=getattr(options, "encoder", None))
    return dataclasses.replace(model, tell=tell)


def read_options(options: Namespace) -> dict[str, Any]:
    """Returns the flags that say how to read data."""
    return {name: getattr(options, name) for name in ReadOptions.__annotations__ if name in options}


def require_folder(path: Path) -> None:
    require_writable(path)
    if not path.resolve().parent.is_dir() or path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder, or its folder does not exist")


@contextlib.contextmanager
def lock_model(model: Path) -> Iterator[None]:
    """Waits for any other command that changes this model, so that neither's change is lost."""
    require_folder(model)
    path = model.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        tell(f"waiting for another learn on {model}")
        held = lock.acquire()
    with held:
        try:
            remove_drafts_of(path)
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows cannot delete an open file
                Path(lock.lock_file).unlink()
