"""Reads the time series of the UCR and UEA archives, as delimited text or `.ts`."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nesyjax.core.labels import Label, label_array
from nesyjax.core.records import Examples
from nesyjax.data.readers.cells import as_text, is_missing, parse_numbers
from nesyjax.data.readers.delimited import detect_separator, parse_rows
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.data.readers.text import Text, number_lines
from nesyjax.errors import InputError

_ENDINGS = (".tsv", ".txt", "", ".csv", ".ts")  # in order of preference


def find_ucr(folder: Path, split: str) -> Path | None:
    """Returns the folder's file called NAME_TRAIN or NAME_TEST, in any of the archive's formats."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    named = (path for path in folder.glob("[!.]*") if path.stem.upper().endswith(f"_{split}"))
    paths = [path for path in named if path.suffix.lower() in _ENDINGS and path.is_file()]
    if len(names := sorted({path.stem for path in paths})) > 1:
        raise InputError(f"{folder} holds several data sets: {', '.join(names)}")
    return min(paths, key=lambda path: _ENDINGS.index(path.suffix.lower()), default=None)


def read_ucr(path: Path) -> Examples:
    """Returns gapless series `[examples, length]` and their labels, as integers where whole."""
    labels: list[Label] = []
    rows: list[np.ndarray] = []
    for line, (label, *cells) in _read_rows(path):
        place = f"{path}, line {line}"
        if not cells or (rows and len(cells) != len(rows[0])):
            first = len(rows[0]) if rows else "none after its label"
            raise InputError(f"{place} has {len(cells)} values; the first row has {first}")
        if is_missing(label):
            raise InputError(f"{place} has no label")
        # Where commas are left in cells, they are decimal marks.
        values, text = parse_numbers([each.replace(",", ".") for each in (label, *cells)], "")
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


def read_ts(name: str, blocks: Iterable[str]) -> Source:
    """Reads a `.ts` file. Each line has a series' channels between colons, and then its label."""

    def chunks() -> Iterator[Chunk]:
        said: dict[str, list[str]] = {}
        for lines in number_lines(blocks):
            found = []
            for number, line in lines:
                if line.startswith("@"):
                    key, *values = line.lower().split()
                    said[key.replace("_", "")] = values
                elif not line.startswith(("#", "%")):
                    found.append((*_parse_ts_line(line, said, f"{name}, line {number}"), number))
            if found:
                x, labels, places = zip(*found, strict=True)
                yield Chunk(x, None if labels[0] is None else labels, places)

    unlabelled = "it says @classLabel false"
    return Source(name=name, form="series", chunks=chunks, place="line", unlabelled=unlabelled)


def _parse_ts_line(
    line: str, said: dict[str, list[str]], place: str
) -> tuple[np.ndarray, str | None]:
    """Parses one series, in which `?` is missing, and checks it against the header's @ lines."""
    if ["true"] in (said.get("@timestamps"), said.get("@targetlabel")):
        raise InputError(f"{place}: timestamps and regression targets are not read")
    labelled, *classes = said.get("@classlabel") or said.get("@targetlabel") or ["true"]
    parts = line.split(":")
    label = parts.pop().strip() if labelled == "true" else None
    if not parts:
        raise InputError(f"{place}: expected values, a colon and a label")
    if classes and label and label.lower() not in classes:
        raise InputError(f"{place}: the label {label[:40]!r} is not listed by @classLabel")
    length = said.get("@equallength") == ["true"] and said.get("@serieslength")
    if length and {str(part.count(",") + 1) for part in parts} != {length[0]}:
        raise InputError(f"{place} does not have the {length[0]} values of @seriesLength")
    return parse_channels(parts, place), label


def parse_channels(parts: list[str], place: str) -> np.ndarray:
    """Returns a series `[length, channels]` from each channel's values between commas."""
    channels = [as_text(part.split(",")) for part in parts]
    series = np.full((max(map(len, channels)), len(channels)), np.nan)
    for index, cells in enumerate(channels):
        series[: len(cells), index], text = parse_numbers(cells, ".")
        if text.any():
            raise InputError(f"{place}: {cells[text.argmax()].as_py()[:40]!r} is not a number")
    return series


def _read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = Text(path, None, warnings.warn)
    if path.suffix.lower() == ".ts":
        for x, labels, lines, *_ in read_ts(str(path), text).chunks():
            for series, label, line in zip(x, labels or itertools.repeat(""), lines, strict=False):
                if series.shape[1] != 1:
                    raise InputError(f"{path}, line {line} has several channels; only one is read")
                yield line, [label, *map(str, series[:, 0])]
        return
    for rows in parse_rows(str(path), text, detect_separator(next(iter(text), "")), 1):
        for index in np.flatnonzero(rows.filled).tolist():
            if not (cells := rows.row(index))[0].startswith(("#", "@")):
                yield rows.lines[index], cells[: rows.filled[index]]
