"""Writes files so that a crash or a full disk never leaves half of one."""

import contextlib
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from nesyjax.errors import InputError

MAX_UNPACKED = 2**33  # bytes of one archive
# Tables seldom pack to less than a fiftieth. A file may always unpack to `_SMALL` bytes.
_MOST_PACKED = 200
_SMALL = 2**28
_DRAFT = ".nesyjax-draft"
_LOCK_STEM = 255 - len("..lock")  # file systems take names of up to 255 bytes


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Opens a file to write. Afterwards `path` holds all that was written, or is as before."""
    draft = path.with_name(f".{_tag(path)}{uuid.uuid4().hex}{_DRAFT}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, contents: bytes | memoryview) -> None:
    with atomic_writer(path) as file:
        file.write(contents)


def remove_drafts(folder: Path) -> None:
    """Deletes what killed writers left. Nothing may be writing under `folder` meanwhile."""
    for draft in folder.rglob(f".*{_DRAFT}"):
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def lock_file(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keeps other processes and threads from changing a file. Its holder may lock it again."""
    require_writable(path)
    real = path.resolve()
    stem = os.fsdecode(os.fsencode(real.name)[:_LOCK_STEM])
    lock = FileLock(real.with_name(f".{stem}.lock"), is_singleton=True)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        held = lock.acquire()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with held:
        try:
            for draft in real.parent.glob(f".{_tag(real)}*{_DRAFT}"):  # of killed writers
                draft.unlink(missing_ok=True)
            yield
        finally:
            if lock.lock_counter == 1:  # or an outer hold would no longer keep others out
                with contextlib.suppress(OSError):  # Windows cannot delete an open file
                    Path(lock.lock_file).unlink()


def unpacked_limit(path: Path) -> int:
    """Returns the most bytes that a compressed table may unpack to."""
    size = path.stat().st_size
    return max(min(_MOST_PACKED * size, MAX_UNPACKED), _SMALL, size)


def require_writable(path: Path) -> None:
    """Refuses a read-only file, a device or a loop of links, which a rename would not notice."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if not stat.S_ISREG(mode):
        found = "a folder" if stat.S_ISDIR(mode) else "no plain file"
        raise InputError(f"cannot write {path}: it is {found}")
    if not mode & stat.S_IWUSR:
        raise InputError(f"cannot write {path}: it is read-only")


def require_bounded_archive(
    path: Path, if_damaged: str = "is damaged, or is no .npz file", limit: int | None = None
) -> None:
    """Refuses a zip file that would fill the memory, by reading only its directory."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InputError(f"{path} {if_damaged}") from None
    if size > (limit := limit or MAX_UNPACKED):
        raise InputError(f"{path} unpacks to {size:,} bytes; the limit is {limit:,}")


def _tag(path: Path) -> str:
    return f"{zlib.crc32(os.fsencode(path.name)):08x}-"
