"""Reads the `.ts` format of the UCR and UEA archives."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nesyjax.errors import InputError
from nesyjax.reading.numbers import numbers_in
from nesyjax.reading.source import Chunk, Source
from nesyjax.reading.text import encoding_of, open_text

_SERIES_AT_ONCE = 1024


def read_ts(path: Path) -> Source:
    """A line is a series: its channels between colons, then its label. `?` is a missing value."""
    encoding = encoding_of(path)

    def series() -> Iterator[tuple[np.ndarray, str | None, int]]:
        labelled = True
        with open_text(path, encoding) as file:
            for number, line in enumerate(map(str.strip, file), 1):
                words = line.lower().split()[:2]
                if words == ["@timestamps", "true"]:
                    raise InputError(f"{path}, line {number}: series with timestamps are not read")
                labelled = labelled and words != ["@classlabel", "false"]
                if line and not line.startswith(("@", "#", "%")):
                    parts = line.split(":")
                    label = parts.pop().strip() if labelled else None
                    yield _channels(parts, f"{path}, line {number}"), label, number

    def chunks() -> Iterator[Chunk]:
        rows = series()
        while part := list(itertools.islice(rows, _SERIES_AT_ONCE)):
            x, labels, places = zip(*part, strict=True)
            yield Chunk(x, None if labels[0] is None else labels, places)

    unlabelled = "it says @classLabel false"
    return Source(name=str(path), form="series", chunks=chunks, place="line", unlabelled=unlabelled)


def _channels(parts: list[str], place: str) -> np.ndarray:
    if not parts:
        raise InputError(f"{place}: expected values, a colon and a label")
    channels = [[cell.strip() for cell in part.split(",")] for part in parts]
    series = np.full((max(map(len, channels)), len(channels)), np.nan)
    for index, cells in enumerate(channels):
        series[: len(cells), index], text = numbers_in(cells, ".")
        if text.any():
            raise InputError(f"{place}: {cells[text.argmax()][:40]!r} is not a number")
    return series
