"""Folders with a folder of images for each class, read only as each image is asked for."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nesyjax.core.records import Examples
from nesyjax.data.readers.images import labelled_files, read_image
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError

_TEST_NAMES = ("test", "val", "valid", "validation")  # in order of preference


@dataclasses.dataclass(frozen=True)
class ImageFiles(Sequence):
    """A sequence of images in uint8, each of its own size."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return ImageFiles([self.paths[row] for row in np.arange(len(self))[index]])
        return read_image(self.paths[index])


def load_image_folder(folder: Path, tell: Tell) -> tuple[Examples, Examples | None]:
    """The training images and, if the folder has `train` and `test` in it, the test images."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    try:
        inner = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}
        test = next((inner[name] for name in _TEST_NAMES if name in inner), None)
        if "train" in inner and test:
            return _examples(inner["train"], tell), _examples(test, tell)
        # Beside other folders, `train` is a class: the one on rails.
        return _examples(inner["train"] if list(inner) == ["train"] else folder, tell), None
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None


def _examples(folder: Path, tell: Tell) -> Examples:
    files = labelled_files(folder, tell)
    paths = sorted(files, key=lambda path: path.parts)  # the same order on any machine
    return Examples(ImageFiles(paths), np.array([files[path] for path in paths]))
