"""Reads the `.ts` format of the UCR and UEA archives."""

from collections.abc import Iterable, Iterator

import numpy as np

from nesyjax.data.readers.numbers import as_text, numbers_in
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.data.readers.text import numbered_lines
from nesyjax.errors import InputError


def read_ts(name: str, blocks: Iterable[str]) -> Source:
    """A line is a series: its channels between colons, then its label. `?` is a missing value."""

    def chunks() -> Iterator[Chunk]:
        said: dict[str, list[str]] = {}
        for lines in numbered_lines(blocks):
            found = []
            for number, line in lines:
                if line.startswith("@"):
                    key, *values = line.lower().split()
                    said[key.replace("_", "")] = values
                elif not line.startswith(("#", "%")):
                    found.append((*_example(line, said, f"{name}, line {number}"), number))
            if found:
                x, labels, places = zip(*found, strict=True)
                yield Chunk(x, None if labels[0] is None else labels, places)

    unlabelled = "it says @classLabel false"
    return Source(name=name, form="series", chunks=chunks, place="line", unlabelled=unlabelled)


def _example(line: str, said: dict[str, list[str]], place: str) -> tuple[np.ndarray, str | None]:
    """Checked against what the lines with @ have said."""
    if ["true"] in (said.get("@timestamps"), said.get("@targetlabel")):
        raise InputError(f"{place}: timestamps and regression targets are not read")
    labelled, *classes = said.get("@classlabel") or said.get("@targetlabel") or ["true"]
    parts = line.split(":")
    label = parts.pop().strip() if labelled == "true" else None
    if not (channels := [as_text(part.split(",")) for part in parts]):
        raise InputError(f"{place}: expected values, a colon and a label")
    if classes and label and label.lower() not in classes:
        raise InputError(f"{place}: the label {label[:40]!r} is not listed by @classLabel")
    length = said.get("@equallength") == ["true"] and said.get("@serieslength")
    if length and {str(len(cells)) for cells in channels} != {length[0]}:
        raise InputError(f"{place} does not have the {length[0]} values of @seriesLength")
    series = np.full((max(map(len, channels)), len(channels)), np.nan)
    for index, cells in enumerate(channels):
        series[: len(cells), index], text = numbers_in(cells, ".")
        if text.any():
            raise InputError(f"{place}: {cells[text.argmax()].as_py()[:40]!r} is not a number")
    return series, label
