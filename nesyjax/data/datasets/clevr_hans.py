"""CLEVR-Hans (Stammer, Schramowski and Kersting, 2021), from a user's folder."""

import re
from pathlib import Path

from nesyjax.data.readers.folders import files_under, top_folder
from nesyjax.data.readers.images import ENDINGS
from nesyjax.errors import InputError

SPLITS = ("train", "val", "test")
_HOME = "https://github.com/ml-research/CLEVR-Hans"


def hans_images(folder: Path, split: str) -> dict[Path, str]:
    """Returns each image's class: its folder's name, or the `classid_N` in its file name."""
    root = folder / split
    files = [f for f in files_under(root) if f.suffix.lower() in ENDINGS] if root.is_dir() else []
    if not files:
        raise InputError(
            f"{root} holds no images; --data_dir must be CLEVR-Hans3 or CLEVR-Hans7, with the "
            f"folders {', '.join(SPLITS)}. See {_HOME}"
        )

    def label(file: Path) -> str:
        if file.parent not in (root, root / "images"):
            return top_folder(file, root)
        if numbered := re.search(r"classid_(\d+)", file.name):
            return f"class{numbered[1]}"
        raise InputError(f"{file} is in no class's folder, and has no classid_N in its name")

    return {file: label(file) for file in files}
