"""Picks the reader for some data."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nesyjax.core.errors import InputError
from nesyjax.readers.arff import read_arff
from nesyjax.readers.arrays import from_memory, read_array, read_npz
from nesyjax.readers.folders import files_under
from nesyjax.readers.images import ENDINGS, read_images
from nesyjax.readers.lines import has_tabs, read_lines
from nesyjax.readers.scenes.files import ENDINGS as ANNOTATION_ENDINGS
from nesyjax.readers.scenes.files import checked_scenes, from_json, holds_scenes, read_annotations
from nesyjax.readers.scenes.labelled import scene_source
from nesyjax.readers.source import Source, Tell
from nesyjax.readers.tables import read_table
from nesyjax.readers.text import ending_of
from nesyjax.readers.ts import read_ts


class Expected(NamedTuple):
    """What the user has said of some data, or a model knows from its first task.

    Attributes:
        columns: names that make a row a header.
        earlier_decimal: the mark of the first task's numbers.
        categories: the names of COCO's ids in earlier tasks.
        crowds: keep what COCO marks as crowds.
    """

    label: str | None = None
    kind: str | None = None
    decimal: str | None = None
    columns: Sequence[str] = ()
    earlier_decimal: str = ""
    categories: Mapping[str, str] = {}
    crowds: bool = False


def source_of(data: Any, y: Any, tell: Tell, **expected: Any) -> Source:
    """`data` is a path, a `Source`, or in memory with its labels in `y`. See `Expected` too."""
    once = functools.cache(lambda line: tell(line))
    return dataclasses.replace(_read(data, y, once, Expected(**expected)), tell=once)


def _read(data: Any, y: Any, tell: Tell, expected: Expected) -> Source:
    label, kind, decimal, columns, earlier_decimal, categories, crowds = expected
    if isinstance(data, Source):
        return data
    if holds_scenes(data):
        found = from_json(data, "x", tell, crowds, categories)
        found = found._replace(scenes=checked_scenes(found.scenes, "x", tell))
        return scene_source(found, "x", None, y, label, tell)
    if not isinstance(data, str | os.PathLike):
        return from_memory(data, y, kind, tell)
    path = Path(data).expanduser()
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} {'is a pipe or device' if path.exists() else 'does not exist'}")
    if _is_annotations(path, kind):
        found = read_annotations(path, tell, crowds, categories)
        return scene_source(found, str(path), path if path.is_dir() else None, y, label, tell)
    if y is not None:
        raise InputError(f"y is for data in memory; {path} must hold its own labels")
    ending = path.suffix.lower()
    if path.is_dir() or ending in ENDINGS:
        return read_images(path, tell)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if ending == ".npz":
        return read_npz(path, label, kind, tell)
    if ending == ".npy" or _is_idx(path):
        return read_array(path, label, kind, tell)
    if ending == ".ts":
        return read_ts(path)
    if ending == ".arff" and kind == "series":
        return read_arff(path)
    if kind == "text" and ending == ".txt" and not has_tabs(path):
        return read_lines(path)
    known = [*columns, label] if label and not label.isdecimal() else columns
    series = kind == "series" and not columns
    return read_table(
        path, tell, known, decimal or "", series, earlier_decimal == ",", kind == "text"
    )


def _is_annotations(path: Path, kind: str | None) -> bool:
    if not path.is_dir():
        return ending_of(path) in ANNOTATION_ENDINGS
    endings = set(map(ending_of, files_under(path))) if kind in (None, "percepts") else set()
    return not endings.isdisjoint(ANNOTATION_ENDINGS) and bool(kind or endings.isdisjoint(ENDINGS))


def _is_idx(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(3)
    gzipped = start.startswith(b"\x1f\x8b") and re.search("idx|ubyte", path.name.lower())
    return bool(gzipped or re.fullmatch(rb"\0\0[\x08-\x0e]", start))
