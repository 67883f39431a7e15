"""Lists the files under a folder or in a zip archive, without what file managers leave there."""

import collections
import contextlib
import os
import re
import unicodedata
import zipfile
from collections.abc import Iterable
from pathlib import Path

from nesyjax.errors import InputError
from nesyjax.storage.atomic import require_bounded_archive, unpacked_limit

MAX_MEMBERS = 2**20  # of a zip archive, whose directory is held in memory
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_UTF8_NAME = 0x800  # the flag of a zip's member
_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id|idate|idation)?|dev|eval(uation)?|hold_?out)"
    r"(?=(set|data)?(?![a-z]))"
)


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
    return _sort_naturally(files)


def list_members(path: Path) -> dict[Path, zipfile.ZipInfo]:
    """Returns a zip's visible files, with the paths and order that a folder would give them."""
    require_bounded_archive(path, "is damaged, or is no zip archive", unpacked_limit(path))
    with zipfile.ZipFile(path) as archive:
        listed = archive.infolist()
    if len(listed) > MAX_MEMBERS:
        raise InputError(f"{path} has {len(listed):,} members; the limit is {MAX_MEMBERS:,}")
    members: dict[Path, zipfile.ZipInfo] = {}
    for member in listed:
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 without saying so
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if parts and not name.endswith("/") and all(map(_is_visible, parts)):
            if (file := path.joinpath(*parts)) in members:
                raise InputError(f"{path} has two files called {name}")
            members[file] = member
    return {file: members[file] for file in _sort_naturally(members)}


def top_folder(path: Path, root: Path) -> str:
    """Returns the name of the folder in `root` that holds `path`, as a label."""
    name = os.fsencode(path.relative_to(root).parts[0]).decode(errors="replace")
    return unicodedata.normalize("NFC", name)


def find_splits(folders: Iterable[str], nested: bool = False) -> list[str]:
    """Returns the folders that are a data set's splits and no classes, the training split first.

    Their names differ only in words such as train and test. One alone may be the class of trains,
    unless it has no others beside it and is `nested`: it holds only folders.
    """
    names = sorted(set(folders), key=lambda name: ("train" not in name.lower(), name))
    alike = collections.defaultdict(list)
    for name in names:
        if _SPLIT.search(name.lower()):
            alike[_SPLIT.sub("", name.lower())].append(name)
    splits = max(alike.values(), key=len, default=[])
    return splits if len(splits) > 1 or (nested and len(names) == 1) else []


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _sort_naturally(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=lambda file: ([_natural_key(part) for part in file.parts], file))


def _natural_key(name: str) -> list[str | int]:
    """Returns a sort key under which 2.png comes before 10.png."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]
