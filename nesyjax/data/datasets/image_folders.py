"""Loads data sets that have a folder of images for each class, reading each image on demand."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nesyjax.core.records import Examples
from nesyjax.data.readers.images import list_labelled_images, read_image
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError

_TEST_NAMES = ("test", "val", "valid", "validation")  # in order of preference


@dataclasses.dataclass(frozen=True)
class ImageFiles(Sequence):
    """A sequence of uint8 images of any sizes, each read from its file when it is indexed."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return ImageFiles([self.paths[row] for row in np.arange(len(self))[index]])
        return read_image(self.paths[index])


def load_image_folder(folder: Path, tell: Tell) -> tuple[Examples, Examples | None]:
    """Returns the training images and, if the folder has `train` and `test`, the test images."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    try:
        inner = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}
        test = next((inner[name] for name in _TEST_NAMES if name in inner), None)
        if "train" in inner and test:
            return _list_examples(inner["train"], tell), _list_examples(test, tell)
        # Beside other folders, `train` is a class: the one on rails.
        return _list_examples(inner["train"] if list(inner) == ["train"] else folder, tell), None
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None


def _list_examples(folder: Path, tell: Tell) -> Examples:
    files = list_labelled_images(folder, tell)
    paths = sorted(files, key=lambda path: path.parts)  # the same order on any machine
    return Examples(ImageFiles(paths), np.array([files[path] for path in paths]))
