"""CIFAR-100, by Alex Krizhevsky (2009), from wherever a user has it."""

from pathlib import Path

import numpy as np

from nesyjax.core.records import Examples, Task
from nesyjax.data.datasets.image_folders import load_image_folder
from nesyjax.data.readers.cifar import SHAPE, holds_cifar, read_cifar
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError
from nesyjax.storage.downloads import Download, fetch_file

ARCHIVE = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
)
_VERSIONS = ("cifar-100-python", "cifar-100-binary")


def load_cifar100(data_dir: str | Path | None, tell: Tell) -> Task:
    """Images `[examples, 32, 32, 3]` in uint8, sorted by class, and the names of their classes.

    Args:
        data_dir: either of its makers' archives, the folder that one unpacks to, a folder that
            holds any of those, or one with `train` and `test` folders of classes. Without it, the
            archive is downloaded into the cache.
        tell: gets notices.
    """
    path = fetch_file(ARCHIVE) if data_dir is None else Path(data_dir).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    inner = (path / f"{name}{ending}" for ending in ("", ".tar.gz", ".tar") for name in _VERSIONS)
    if found := next(filter(holds_cifar, (path, *inner)), None):
        return read_cifar(found)
    if not ((path / "train").is_dir() and (path / "test").is_dir()):
        raise InputError(
            f"{path} holds neither {' nor '.join(_VERSIONS)}, packed or not, nor folders called "
            f"train and test; get {ARCHIVE.url}"
        )
    train, test = load_image_folder(path, tell)
    assert test is not None
    return Task(_in_memory(train), _in_memory(test))


def _in_memory(examples: Examples) -> Examples:
    x = np.empty((len(examples.y), *SHAPE), np.uint8)
    for row, image in enumerate(examples.x):
        if image.shape[:2] != SHAPE[:2]:
            raise InputError(f"{examples.x.paths[row]} does not have CIFAR-100's 32 × 32 pixels")
        x[row] = image  # a grey one has one channel
    return Examples(x, examples.y)
