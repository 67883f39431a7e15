"""Lists the files under a folder, without what file managers leave there."""

import os
import re
import unicodedata
from pathlib import Path

from nesyjax.errors import InputError

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def files_under(folder: Path) -> list[Path]:
    """Returns all visible files under a folder, in the natural order of their names."""

    def refuse(error: OSError) -> None:
        raise error

    files: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            raise InputError(f"{parent} is a link to a folder that is already part of {folder}")
        visited.add(real)
        folders[:] = filter(_is_visible, folders)
        files += [Path(parent, name) for name in filter(_is_visible, names)]
    return sorted(files, key=lambda file: ([_natural_key(part) for part in file.parts], file))


def top_folder(path: Path, root: Path) -> str:
    """Returns the name of the folder in `root` that holds `path`, as a label."""
    name = os.fsencode(path.relative_to(root).parts[0]).decode(errors="replace")
    return unicodedata.normalize("NFC", name)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _natural_key(name: str) -> list[str | int]:
    """Returns a sort key under which 2.png comes before 10.png."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]
