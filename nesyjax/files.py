"""Writes files so that a crash or a full disk never leaves half of one."""

import os
import uuid
from pathlib import Path


def write_whole(path: Path, contents: bytes | memoryview) -> None:
    """Afterwards `path` holds either all of `contents` or what it held before."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
