"""Writes files so that a crash or a full disk never leaves half of one."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".nesyjax-draft"


@contextlib.contextmanager
def open_whole(path: Path) -> Iterator[BinaryIO]:
    """Afterwards `path` holds either all that was written or what it held before."""
    draft = path.with_name(f".{uuid.uuid4().hex}{_DRAFT}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, contents: bytes | memoryview) -> None:
    with open_whole(path) as file:
        file.write(contents)


def remove_drafts(folder: Path) -> None:
    """Deletes what killed writers left. Nothing may be writing under `folder` meanwhile."""
    for draft in folder.rglob(f".*{_DRAFT}"):
        draft.unlink(missing_ok=True)
