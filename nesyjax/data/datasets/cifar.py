"""Loads CIFAR-100, by Alex Krizhevsky (2009), from its python or binary version or from images."""

import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nesyjax.core.records import Examples, Task
from nesyjax.data.datasets.image_folders import load_image_folder
from nesyjax.data.readers.pickles import read_pickled_fields
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError
from nesyjax.storage.downloads import Download, fetch_file

ARCHIVE = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
)
_VERSIONS = ("cifar-100-python", "cifar-100-binary")
SHAPE = (32, 32, 3)
_PIXELS = 32 * 32 * 3
_RECORD = 2 + _PIXELS  # in the binary version: the coarse label, the fine one, and three planes
_FILES = ("train", "test", "meta", "train.bin", "test.bin", "fine_label_names.txt")
_LARGEST_FILE = 2**29  # bytes; the real ones have 155 MB, and an archive must not fill the memory


def load_cifar100(data_dir: str | Path | None, tell: Tell) -> Task:
    """Returns uint8 images `[examples, 32, 32, 3]`, sorted by class, with their class names.

    Args:
        data_dir: either of its makers' archives, the folder that one unpacks to, a folder that
            holds any of those, or one with `train` and `test` folders of classes. Without it, the
            archive is downloaded into the cache.
        tell: a function that gets any notices.
    """
    path = fetch_file(ARCHIVE) if data_dir is None else Path(data_dir).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    inner = (path / f"{name}{ending}" for ending in ("", ".tar.gz", ".tar") for name in _VERSIONS)
    if found := next(filter(_holds_cifar, (path, *inner)), None):
        return _read_cifar(found)
    if not ((path / "train").is_dir() and (path / "test").is_dir()):
        raise InputError(
            f"{path} holds neither {' nor '.join(_VERSIONS)}, packed or not, nor folders called "
            f"train and test; get {ARCHIVE.url}"
        )
    train, test = load_image_folder(path, tell)
    assert test is not None
    return Task(_load_images(train), _load_images(test))


def _load_images(examples: Examples) -> Examples:
    x = np.empty((len(examples.y), *SHAPE), np.uint8)
    for row, image in enumerate(examples.x):
        if image.shape[:2] != SHAPE[:2]:
            raise InputError(f"{examples.x.paths[row]} does not have CIFAR-100's 32 × 32 pixels")
        x[row] = image  # a grey one has one channel
    return Examples(x, examples.y)


def _holds_cifar(path: Path) -> bool:
    """Returns whether the path may be an archive, or the folder that one unpacks to."""
    return path.is_file() or (path / "train").is_file() or (path / "train.bin").is_file()


def _read_cifar(path: Path) -> Task:
    """Returns uint8 images, sorted by class and then by any file names, with their fine labels."""
    try:
        files = _read_archive(path) if path.is_file() else _read_folder(path)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, cut off or no tar archive"
        raise InputError(f"{path} cannot be read: {reason}") from None
    ending = ".bin" if "train.bin" in files else ""
    names = _read_label_names(files, path)
    splits = []
    for file in (f"train{ending}", f"test{ending}"):
        if file not in files:
            raise InputError(f"{path} has no file called {file}, as CIFAR-100 has")
        read = _parse_binary if ending else _parse_pickle
        splits.append(
            _build_examples(*read(files[file], f"{path}: {file}"), names, f"{path}: {file}")
        )
    return Task(*splits)


def _read_archive(path: Path) -> dict[str, bytes]:
    """Returns the contents of CIFAR-100's files in a tar archive, without unpacking to disk."""
    files = {}
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            if member.isfile() and (name := PurePosixPath(member.name).name) in _FILES:
                if member.size > _LARGEST_FILE:
                    raise InputError(f"{path}: {name} is far larger than CIFAR-100's")
                files[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    return files


def _read_folder(path: Path) -> dict[str, bytes]:
    return {name: (path / name).read_bytes() for name in _FILES if (path / name).is_file()}


def _read_label_names(files: Mapping[str, bytes], path: Path) -> list[str]:
    names = files.get("fine_label_names.txt", b"").split()
    if "meta" in files:
        names = read_pickled_fields(files["meta"], f"{path}: meta").get("fine_label_names", [])
    if not isinstance(names, list):
        raise InputError(f"{path}: meta has no list of fine_label_names")
    return [name.decode(errors="replace") if isinstance(name, bytes) else name for name in names]


def _parse_binary(contents: bytes, name: str) -> tuple[Any, Any, Any]:
    if not contents or len(contents) % _RECORD:
        raise InputError(f"{name} is cut off, or does not hold records of {_RECORD} bytes")
    records = np.frombuffer(contents, np.uint8).reshape(-1, _RECORD)
    return records[:, 2:], records[:, 1], None


def _parse_pickle(contents: bytes, name: str) -> tuple[Any, Any, Any]:
    fields = read_pickled_fields(contents, name)
    planes = fields.get("data")
    if not isinstance(planes, np.ndarray) or (planes.dtype, planes.shape[1:]) != ("u1", (_PIXELS,)):
        raise InputError(f"{name} has no data of {_PIXELS} bytes for each image")
    return planes, fields.get("fine_labels"), fields.get("filenames")


def _build_examples(
    planes: Any, labels: Any, files: Any, names: Sequence[str], name: str
) -> Examples:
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
