"""Converts the cells of a table's input columns to numbers."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nesyjax.data.readers.numbers import (
    as_text,
    find_missing,
    is_missing,
    looks_numeric,
    parse_numbers,
)
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.errors import InputError
from nesyjax.model.columns import ColumnLayout, fold_case

SPARE_CATEGORIES = 8
TRUTHS = {"true": "1", "false": "0"}
_LARGEST = 1e30


class Column(NamedTuple):
    """How one column is read. With neither `fill` nor `categories`, it is left out.

    Attributes:
        fill: for a column of numbers, what stands in for a missing one.
        categories: for a column of text, those that have an input of their own.
        reserved: the inputs kept for a column that was empty in the first task. They are all 0
            until a task fills it, and wherever a value is missing after that.
        unit: of the numbers that filled such a column, which are read as `(x - fill) / unit`.
        reason: why it is left out.
        dates: the format of a column of dates, which are read as days.
    """

    fill: float | None = None
    categories: list[str] | None = None
    reserved: int = 0
    unit: float = 1.0
    reason: str = ""
    dates: str = ""

    @property
    def is_read(self) -> bool:
        return self.fill is not None or self.categories is not None

    @property
    def width(self) -> int:
        """The number of inputs that the column becomes."""
        if self.categories is not None and not self.reserved:
            return len(self.categories) + SPARE_CATEGORIES
        return self.reserved or int(self.fill is not None)


def input_columns(chunk: Chunk, layout: ColumnLayout) -> list[Any]:
    every = [index for index in range(len(chunk.x)) if index != layout.label]
    return [chunk.x[index] for index in (every if layout.inputs is None else layout.inputs)]


def parse_column(
    source: Source, chunk: Chunk, title: str, cells: Any, dates: str = ""
) -> np.ndarray:
    if dates:
        import pandas as pd

        times = pd.to_datetime(as_text(cells).to_pylist(), format=dates, errors="coerce", utc=True)
        values = np.asarray((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))
        wrong = np.isnan(values) & ~find_missing(cells)
    else:
        values, wrong = parse_numbers(cells, source.decimal)
    if wrong.any() and not dates:
        truths = [TRUTHS.get(cell.lower(), cell) for cell in as_text(cells).to_pylist()]
        values, wrong = parse_numbers(truths, source.decimal)
    if (wrong := wrong | (np.abs(values) > _LARGEST)).any():
        row = int(wrong.argmax())
        raise not_a_number(source, title, chunk.places[row], str(cells[row]), dates)
    return values


def encode_columns(
    source: Source, chunk: Chunk, layout: ColumnLayout, columns: Sequence[Column]
) -> np.ndarray:
    starts = np.cumsum([0, *(column.width for column in columns)])
    x = np.zeros((starts[-1], len(chunk.places)))
    for position, cells in enumerate(input_columns(chunk, layout)):
        column, start = columns[position], starts[position]
        if column.categories is not None:
            found = _index_categories(cells, column.categories)
            x[start + found[found >= 0], found >= 0] = 1
        elif column.fill is not None:
            values = parse_column(source, chunk, layout.title(position), cells, column.dates)
            x[start] = np.where(np.isnan(values), column.fill, values)
            if column.reserved:
                x[start] = ((x[start] - column.fill) / column.unit).clip(-_LARGEST, _LARGEST)
    return x.T


def not_a_number(source: Source, title: str, place: Any, cell: str, dates: str = "") -> InputError:
    marked = looks_numeric(cell) and re.search(r",|\.\d{3}$", cell)
    hint = (
        "if it is, give its decimal mark by --decimal" if marked else "--drop leaves the column out"
    )
    wanted = f"date like {dates}" if dates else "finite number"
    return InputError(f"{source.at(place)}, {title}: {cell[:40]!r} is not a {wanted}; {hint}")


def _index_categories(cells: Any, categories: list[str]) -> np.ndarray:
    """Returns each cell's input. Values that the first task lacked share spare ones by a hash."""
    known = {each: i for i, c in enumerate(categories) for each in (fold_case(c), c)}

    def number(cell: str) -> int:
        spare = len(categories) + zlib.crc32(fold_case(cell).encode()) % SPARE_CATEGORIES
        found = known.get(cell.casefold(), known.get(fold_case(cell), spare))
        return -1 if is_missing(cell) else found

    coded = as_text(cells).dictionary_encode()
    return np.array(list(map(number, coded.dictionary.to_pylist())), int)[np.asarray(coded.indices)]
