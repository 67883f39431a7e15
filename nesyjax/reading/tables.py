"""Reads delimited text, and works out its separator, title, header and decimal mark."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nesyjax.errors import InputError
from nesyjax.reading.numbers import is_missing, looks_numeric, marks_shown
from nesyjax.reading.source import Chunk, Source, Tell
from nesyjax.reading.text import encoding_of, open_text

LABEL_NAMES = ("label", "class", "target", "y")
MAX_LINE = 2**24  # characters
_SEPARATORS = ("\t", ";", ",", "|", " ")  # of equally good ones, the first
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _CELLS_AT_ONCE = 2000, 2**18, 2**18
_UCR_NAME = re.compile(r".*_(TRAIN|TEST)")

Row = tuple[int, list[str]]


def read_table(
    path: Path, tell: Tell, known: Sequence[str] = (), decimal: str = "", series: bool = False
) -> Source:
    """Looks at the first lines; the rest is checked as it is read.

    Args:
        path: CSV, TSV, or cells between semicolons, bars or spaces.
        tell: gets notices.
        known: names that make a row a header, besides `LABEL_NAMES`.
        decimal: "." or ",", for a file whose numbers do not show it.
        series: rows may have different lengths.
    """
    encoding = encoding_of(path)
    sample = _sample(path, encoding)
    separator = _separator(path, sample)
    rows = list(_rows(path, sample, separator, whole=False))
    if not rows:
        raise InputError(f"{path} is empty")
    width, share = _usual_width(rows)
    start, header = _find_header(rows, width, {*LABEL_NAMES, *map(str.casefold, known)})
    body = rows[start + (header is not None) :]
    if not body:
        raise InputError(f"{path} has no examples below its header")
    if start:
        tell(f"{path}: skipped the title above line {rows[start][0]}")
    named_as_series = header is None and bool(_UCR_NAME.fullmatch(path.stem))
    ragged = header is None and (series or (named_as_series and share < 0.6))
    width = len(header) if header else width
    # A separator at the end of every line makes no column.
    while width > 1 and not (header and header[width - 1]) and not ragged:
        if any(len(row) < width or row[width - 1] for _, row in body) or named_as_series:
            break
        width -= 1

    def chunks() -> Iterator[Chunk]:
        with open_text(path, encoding) as file:
            lines = iter(lambda: file.readline(MAX_LINE), "")
            later = (row for row in _rows(path, lines, separator) if row[0] >= body[0][0])
            while part := list(itertools.islice(later, max(_CELLS_AT_ONCE // width, 1))):
                places, cells = zip(*part, strict=True)
                if not ragged:
                    _check_widths(path, part, width)
                columns = list(itertools.zip_longest(*cells, fillvalue=""))
                yield Chunk(columns if ragged else columns[:width], None, places)

    return Source(
        name=str(path),
        form="table",
        chunks=chunks,
        place="line",
        header=tuple(header[:width]) if header else None,
        width=0 if ragged else width,
        decimal=decimal or _decimal(path, body, separator),
        is_series=named_as_series or ragged,
    )


def _sample(path: Path, encoding: str) -> list[str]:
    lines, size = list[str](), 0
    with open_text(path, encoding) as file:
        while len(lines) < _SAMPLE_LINES and (size < _SAMPLE_CHARACTERS or len(lines) < 20):
            if not (line := file.readline(MAX_LINE)):
                break
            _check_length(path, len(lines) + 1, line)
            lines.append(line)
            size += len(line)
    return lines


def _check_length(path: Path, number: int, line: str) -> None:
    if len(line) >= MAX_LINE:
        raise InputError(f"{path}, line {number} is over the limit of {MAX_LINE:,} characters")


def _rows(path: Path, lines: Iterable[str], separator: str, whole: bool = True) -> Iterator[Row]:
    """The rows that are not blank, each with the number of the line where it starts."""
    ended = False

    def prepared() -> Iterator[str]:
        nonlocal ended
        for number, line in enumerate(lines, 1):
            _check_length(path, number, line)
            line = line.lstrip("\ufeff").replace("\x1a", "")
            yield line.strip().replace("\t", " ") if separator == " " else line
        ended = True

    reader, first = csv.reader(prepared(), delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if ended and whole:  # the reader only looks beyond the last line inside quotes
                raise csv.Error("a quote is never closed")
            if any(cells := [cell.strip() for cell in row]):
                yield first, cells
            first = reader.line_num + 1
    except csv.Error as error:
        if whole:
            raise InputError(f"{path}, line {first}: {error}; check its quotes") from None


def _usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and its share of the rows. Of equals, the largest."""
    counts = collections.Counter(len(cells) for _, cells in rows)
    width = max(counts, key=lambda each: (counts[each], each), default=0)
    return width, counts[width] / max(len(rows), 1)


def _separator(path: Path, sample: Sequence[str]) -> str:
    if sample and (stated := re.fullmatch(r'"?sep=(.)"?\n?', sample[0])):
        return stated[1]

    def merit(separator: str) -> tuple[bool, float]:
        rows = list(_rows(path, sample[:200], separator, whole=False))
        split = sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2
        cells = [cell for _, row in rows[-20:] for cell in row] or [""]
        # A wrong separator leaves the right one inside cells, between numbers.
        clean = sum(looks_numeric(c) or not re.search(r"[\t;,|]", c) for c in cells) / len(cells)
        return split and (separator != " " or clean == 1), clean + _usual_width(rows)[1] / 4

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    able = [separator for separator in _SEPARATORS if merits[separator][0]]
    able = [separator for separator in able if separator != " "] or able
    return max(able, key=lambda separator: merits[separator][1], default=",")


def _find_header(rows: Sequence[Row], width: int, names: set[str]) -> tuple[int, list[str] | None]:
    """The index of the first row that is no title, and its cells if they are the header."""
    start = next((i for i, (_, cells) in enumerate(rows) if not _is_title(cells, width)), 0)
    first = [re.sub(r"^#\s*", "", rows[start][1][0]), *rows[start][1][1:]]
    if len(first) == width + 1 and not first[0] and rows[start][1][0]:
        first = first[1:]  # NumPy's "# a b c"
    columns = list(zip(*(cells for _, cells in rows[start + 1 :][:200]), strict=False))
    numeric = [
        sum(map(looks_numeric, own)) > sum(not is_missing(c) for c in own) / 2 for own in columns
    ]
    words = [not looks_numeric(cell) and not is_missing(cell) for cell in first]
    fresh = [cell not in own for cell, own in zip(first, columns, strict=False)] or [True] * width
    over_numbers = [word for word, is_number in zip(words, numeric, strict=False) if is_number]
    counted = [cell for cell in first if cell] == list(map(str, range(width - (not first[0]))))
    is_header = (
        any(cell.casefold() in names and new for cell, new in zip(first, fresh, strict=False))
        or (sum(over_numbers) > len(over_numbers) / 2)
        or (not any(numeric) and all(fresh) and all(words[1:]) and (any(words) or width > 1))
        or (counted and width > 3 and any(fresh))
    )
    return start, first if is_header else None


def _is_title(cells: Sequence[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    if width == 1 or looks_numeric(filled[0]) or not cells[0]:
        return False
    if len(filled) == 1:
        return True
    named = any(cell.casefold() in LABEL_NAMES for cell in filled)
    return len(cells) < width and not named and sum(map(looks_numeric, filled)) <= 1


def _check_widths(path: Path, rows: Sequence[Row], width: int) -> None:
    for number, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise InputError(f"{path}, line {number} has {len(cells)} cells; expected {width}")


def _decimal(path: Path, rows: Sequence[Row], separator: str) -> str:
    shown = marks_shown(cell for _, cells in rows for cell in cells)

    def example(key: str) -> str:
        return f"line {next(n for n, cells in rows if shown[key] in cells)} has {shown[key]}"

    fix = "pass --decimal=. or --decimal=, to say which is the decimal mark"
    if "." in shown and "," in shown:
        raise InputError(f"{path}: {example('.')}, but {example(',')}; {fix}")
    if "." in shown or "," in shown:
        return "." if "." in shown else ","
    for key in ("?,", "?.")[: 1 + (separator == ";")]:
        if key in shown:
            raise InputError(f"{path}: {example(key)}, which may be thousands or decimals; {fix}")
    return ""
