"""Finds the UCR archive's files, and holds them to one channel, one length and no gaps."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nesyjax.core.labels import Label, label_array
from nesyjax.core.records import Examples
from nesyjax.data.readers.delimited import rows_in, separator_of
from nesyjax.data.readers.numbers import is_missing, numbers_in
from nesyjax.data.readers.text import Text
from nesyjax.data.readers.ts import read_ts
from nesyjax.errors import InputError

_ENDINGS = (".tsv", ".txt", "", ".csv", ".ts")  # in order of preference


def find_ucr(folder: Path, split: str) -> Path | None:
    """The folder's file called NAME_TRAIN or NAME_TEST, in any of the archive's formats."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    named = (path for path in folder.glob("[!.]*") if path.stem.upper().endswith(f"_{split}"))
    paths = [path for path in named if path.suffix.lower() in _ENDINGS and path.is_file()]
    if len(names := sorted({path.stem for path in paths})) > 1:
        raise InputError(f"{folder} holds several data sets: {', '.join(names)}")
    return min(paths, key=lambda path: _ENDINGS.index(path.suffix.lower()), default=None)


def read_ucr(path: Path) -> Examples:
    """Series `[examples, length]` and their labels, as integers where they are whole numbers."""
    labels: list[Label] = []
    rows: list[np.ndarray] = []
    for line, (label, *cells) in _rows(path):
        place = f"{path}, line {line}"
        if not cells or (rows and len(cells) != len(rows[0])):
            first = len(rows[0]) if rows else "none after its label"
            raise InputError(f"{place} has {len(cells)} values; the first row has {first}")
        if is_missing(label):
            raise InputError(f"{place} has no label")
        # Where commas are left in cells, they are decimal marks.
        values, text = numbers_in([each.replace(",", ".") for each in (label, *cells)], "")
        if (wrong := ~(np.abs(values[1:]) < np.finfo(np.float32).max)).any():
            at = int(wrong.argmax())
            raise InputError(f"{place}: value {at + 1} is {cells[at][:40]!r}, not a finite number")
        labels.append(
            label if text[0] else int(values[0]) if values[0] % 1 == 0 else float(values[0])
        )
        rows.append(values[1:])
    if not rows:
        raise InputError(f"{path} holds no series")
    if len(rows) > 3 and len(set(labels)) == len(labels):
        raise InputError(f"{path}: no two rows have the same label; the label must come first")
    return Examples(np.array(rows, np.float32), label_array(labels))


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = Text(path, None, warnings.warn)
    if path.suffix.lower() == ".ts":
        for x, labels, lines, _ in read_ts(str(path), text).chunks():
            for series, label, line in zip(x, labels or itertools.repeat(""), lines, strict=False):
                if series.shape[1] != 1:
                    raise InputError(f"{path}, line {line} has several channels; only one is read")
                yield line, [label, *map(str, series[:, 0])]
        return
    for rows in rows_in(str(path), text, separator_of(next(iter(text), "")), 1):
        for index in np.flatnonzero(rows.filled).tolist():
            if not (cells := rows.row(index))[0].startswith(("#", "@")):
                yield rows.lines[index], cells[: rows.filled[index]]
