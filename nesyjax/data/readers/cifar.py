"""Reads CIFAR-100's python and binary versions, as archives or unpacked."""

import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nesyjax.core.records import Examples, Task
from nesyjax.data.readers.pickles import read_pickled_fields
from nesyjax.errors import InputError

SHAPE = (32, 32, 3)
_PIXELS = 32 * 32 * 3
_RECORD = 2 + _PIXELS  # in the binary version: the coarse label, the fine one, and three planes
_FILES = ("train", "test", "meta", "train.bin", "test.bin", "fine_label_names.txt")
_LARGEST_FILE = 2**29  # bytes; the real ones have 155 MB, and an archive must not fill the memory


def holds_cifar(path: Path) -> bool:
    """Whether it may be an archive, or the folder that one unpacks to."""
    return path.is_file() or (path / "train").is_file() or (path / "train.bin").is_file()


def read_cifar(path: Path) -> Task:
    """Images in uint8, sorted by class and then by any file names, with their fine labels."""
    try:
        files = _in_archive(path) if path.is_file() else _in_folder(path)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, cut off or no tar archive"
        raise InputError(f"{path} cannot be read: {reason}") from None
    ending = ".bin" if "train.bin" in files else ""
    names = _label_names(files, path)
    splits = []
    for file in (f"train{ending}", f"test{ending}"):
        if file not in files:
            raise InputError(f"{path} has no file called {file}, as CIFAR-100 has")
        read = _binary if ending else _pickled
        splits.append(_examples(*read(files[file], f"{path}: {file}"), names, f"{path}: {file}"))
    return Task(*splits)


def _in_archive(path: Path) -> dict[str, bytes]:
    """Nothing is unpacked to disk."""
    files = {}
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            if member.isfile() and (name := PurePosixPath(member.name).name) in _FILES:
                if member.size > _LARGEST_FILE:
                    raise InputError(f"{path}: {name} is far larger than CIFAR-100's")
                files[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    return files


def _in_folder(path: Path) -> dict[str, bytes]:
    return {name: (path / name).read_bytes() for name in _FILES if (path / name).is_file()}


def _label_names(files: Mapping[str, bytes], path: Path) -> list[str]:
    names = files.get("fine_label_names.txt", b"").split()
    if "meta" in files:
        names = read_pickled_fields(files["meta"], f"{path}: meta").get("fine_label_names", [])
    if not isinstance(names, list):
        raise InputError(f"{path}: meta has no list of fine_label_names")
    return [name.decode(errors="replace") if isinstance(name, bytes) else name for name in names]


def _binary(contents: bytes, name: str) -> tuple[Any, Any, Any]:
    if not contents or len(contents) % _RECORD:
        raise InputError(f"{name} is cut off, or does not hold records of {_RECORD} bytes")
    records = np.frombuffer(contents, np.uint8).reshape(-1, _RECORD)
    return records[:, 2:], records[:, 1], None


def _pickled(contents: bytes, name: str) -> tuple[Any, Any, Any]:
    fields = read_pickled_fields(contents, name)
    planes = fields.get("data")
    if not isinstance(planes, np.ndarray) or (planes.dtype, planes.shape[1:]) != ("u1", (_PIXELS,)):
        raise InputError(f"{name} has no data of {_PIXELS} bytes for each image")
    return planes, fields.get("fine_labels"), fields.get("filenames")


def _examples(planes: Any, labels: Any, files: Any, names: Sequence[str], name: str) -> Examples:
    listed = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if not isinstance(listed, list) or len(listed) != len(planes) or not listed:
        raise InputError(f"{name} must have one of the fine_labels for each image")
    if not all(isinstance(n, int) and 0 <= n < (len(names) or 2**16) for n in listed):
        raise InputError(f"{name} has a label that is not the number of a class")
    y = np.array(names)[listed] if names else np.array(listed)
    named = isinstance(files, list) and len(files) == len(y)
    order = np.lexsort((np.array(list(map(str, files))), y) if named else (y,))
    x = planes[order].reshape(-1, SHAPE[2], *SHAPE[:2]).transpose(0, 2, 3, 1)
    return Examples(np.ascontiguousarray(x), y[order])
