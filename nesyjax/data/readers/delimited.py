"""Splits text into rows of cells with Arrow's parser, and keeps each row's line for messages."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nesyjax.data.readers.text import MAX_LINE
from nesyjax.errors import InputError

MAX_COLUMNS = 2**17
_SNIFFED = 2**13  # characters


class Rows(NamedTuple):
    """Parsed rows. Cell j of row i is `cells[starts[i] + j * strides[i]]`; the last is empty."""

    cells: pa.Array
    starts: np.ndarray
    strides: np.ndarray
    counts: np.ndarray  # of each row's cells
    filled: np.ndarray  # of those up to its last that is not empty
    breaks: np.ndarray  # inside its cells
    lines: np.ndarray

    def where(self, chosen: np.ndarray | slice) -> "Rows":
        return Rows(self.cells, *(each[chosen] for each in self[1:]))

    def columns(self, width: int) -> list[pa.Array]:
        index = np.arange(width)[:, None]
        places = self.starts + index * self.strides
        places = np.where(index < self.counts, places, len(self.cells) - 1)
        flat = self.cells.take(places.ravel())
        return [flat.slice(j * len(self.lines), len(self.lines)) for j in range(width)]

    def row(self, i: int) -> list[str]:
        places = self.starts[i] + self.strides[i] * np.arange(self.counts[i])
        return self.cells.take(places).to_pylist()


def detect_separator(block: str, prose: bool = False) -> str:
    if stated := re.match(r'"?sep=([ -~\t])"?\n', block):
        return stated[1]
    start = block[: max(block.find("\n", _SNIFFED, 2 * _SNIFFED), 0) or 2 * _SNIFFED]
    sample = re.sub(r"(?m)^ +| +(?= |$)|\0", "", start)
    dialect = clevercsv.Detector().detect(sample, list("\t;,|" if prose else "\t;,| "))
    return (dialect and dialect.delimiter) or ","


def parse_rows(name: str, blocks: Iterable[str], separator: str, width: int) -> Iterator[Rows]:
    """Yields rows of any number of cells, block by block. Those with `width` are read fastest."""
    line, text = 1, ""
    for block in itertools.chain(blocks, [None]):
        if text and (block is None or len(text) > MAX_LINE):
            raise InputError(f"{name}, line {line}: a quote is never closed; check its quotes")
        if block is not None:
            # The empty line is a row of its own, unless a quote goes on into the next block.
            text += block
            rows = _parse_block(name, _strip_padding(text, separator) + "\n", separator, width)
            rows = _mark_empty_lines(rows, text) if width > 1 else rows
            yield rows._replace(lines=rows.lines + line).where(slice(-1))
            line += (done := int(rows.lines[-1]))
            text = text.split("\n", done)[-1] if done < text.count("\n") else ""


def _mark_empty_lines(rows: Rows, text: str) -> Rows:
    """Gives an empty line one cell, where Arrow reads it as a whole row of empty cells."""
    if len(empty := np.flatnonzero(rows.filled[:-1] == 0)):
        lines = text.split("\n")
        rows.counts[[row for row in empty if not lines[rows.lines[row]]]] = 1
    return rows


def _strip_padding(text: str, separator: str) -> str:
    if separator == " ":
        return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
    return (
        re.sub(rf'(?m)(^|{re.escape(separator)}) +"(?!")', r'\1"', text) if ' "' in text else text
    )


def _parse_block(name: str, text: str, separator: str, width: int) -> Rows:
    """Parses a block. Arrow takes one width at a time, so each other width is parsed again."""
    others: dict[int, dict[int, str]] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        others.setdefault(row.actual_columns, {})[row.number - 1] = row.text
        return "skip"

    def column_major(text: str, width: int) -> pa.Array:
        if width > MAX_COLUMNS:
            raise InputError(f"{name} has a row of {width:,} cells; the limit is {MAX_COLUMNS:,}")
        names = list(map(str, range(width)))
        data = text.encode(errors="replace")
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return pa.concat_arrays([part for column in table.columns for part in column.chunks])

    parts = {width: column_major(text, width)}
    parts |= {n: column_major("\n".join(own.values()) + "\n", n) for n, own in others.items()}
    counts = np.full(sum(len(cells) // n for n, cells in parts.items()), width)
    for n, own in others.items():
        counts[list(own)] = n
    starts, strides, filled, breaks = np.zeros((4, len(counts)), int)
    cells: list[pa.Array] = []
    for n, part in parts.items():
        own = counts == n
        starts[own] = sum(len(each) for each in cells) + np.arange(own.sum())
        strides[own] = own.sum()
        if '"' in text:
            breaks[own] = np.reshape(pc.count_substring(part, "\n"), (n, -1)).sum(axis=0)
        cells.append(pc.utf8_trim_whitespace(part))
        present = np.reshape(pc.binary_length(cells[-1]), (n, -1)) > 0
        filled[own] = (n - present[::-1].argmax(axis=0)) * present.any(axis=0)
    every = pa.concat_arrays([*cells, pa.array([""])])
    return Rows(every, starts, strides, counts, filled, breaks, (breaks + 1).cumsum() - breaks - 1)
