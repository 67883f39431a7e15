"""Reads a sheet of an Excel workbook as a table."""

import collections
import csv
import dataclasses
import datetime
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from nesyjax.data.readers.cells import as_text, parse_numbers
from nesyjax.data.readers.frames import CELLS_AT_ONCE, report_damage
from nesyjax.data.readers.headers import find_header
from nesyjax.data.readers.source import Chunk, Declared, Options, Source, Tell
from nesyjax.data.readers.tables import read_table
from nesyjax.errors import InputError, option
from nesyjax.storage.atomic import require_bounded_archive, unpacked_limit

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_HEAD_ROWS = 256  # enough for a title, a header and the rows that tell them apart

Range = tuple[int, int, int, int]  # top, bottom, left and right, as the bounds of slices


class Sheet(NamedTuple):
    """A sheet's values and merged ranges. Durations are seconds; empty cells and errors, None."""

    rows: list[list[Any]]
    merged: list[Range]
    errors: list[tuple[int, int, str]]  # each one's row, column and text


def read_workbook(path: Path, options: Options, tell: Tell) -> Source:
    """Reads one sheet as the CSV that Excel would save, so that its header is found alike.

    What that text cannot say is taken from the cells: which of them are text, and which numbers.
    """

    def sheets() -> Iterator[Sheet]:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            read = _read_xlsx if file.read(2) == b"PK" else _read_xls
            yield read(path, file, options.sheet, tell)

    ((rows, merged, errors),) = report_damage(path, "an Excel workbook", sheets)
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    if width * len(rows) > unpacked_limit(path):
        raise InputError(f"{path} unpacks past its limit of {unpacked_limit(path):,} bytes")
    if merged:
        _fill_merged(path, rows, width, merged, options)
    start, header = _find_start(rows, width, options)
    body = rows[start + header :]
    declared, floats = _find_types(body, width)
    # The decimal mark is only that of numbers which were typed as text.
    decimal = options.decimal or ("," if _has_decimal_commas(body) else None)
    if decimal == ",":
        for row in body:
            row[:] = [
                str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row
            ]
    blocks, padded = [], (row + [None] * (width - len(row)) for row in rows)
    while part := list(itertools.islice(padded, CELLS_AT_ONCE // max(width, 1) + 1)):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(part)
        blocks.append(text.getvalue())
    table = read_table(
        path, blocks, options._replace(decimal=decimal, earlier_decimal=""), tell, ","
    )

    def chunks() -> Iterator[Chunk]:
        for row, column, error in errors[:1]:
            example = f", such as {error} in {_name_cell(row, column)}"
            table.audit.count("errors", len(errors), example=example)
        for chunk in table.chunks():
            for index in floats if decimal == "," else ():  # or the label 1.5 would become 1,5
                chunk.x[index] = pa.array(parse_numbers(chunk.x[index], ",")[0], from_pandas=True)
            yield chunk

    return dataclasses.replace(table, chunks=chunks, declared=declared[: table.width])


def _find_start(rows: list[list[Any]], width: int, options: Options) -> tuple[int, bool]:
    """Returns the index of the first row that is no title, and whether it is the header."""
    texts = ([str("" if c is None else c).strip() for c in row] for row in rows)
    filled = ((i, row + [""] * (width - len(row))) for i, row in enumerate(texts) if any(row))
    if not (head := dict(itertools.islice(filled, _HEAD_ROWS))):
        return 0, False
    start, header = find_header(list(head.values()), width, options.known_names)
    return list(head)[start], bool(header)


def _find_types(body: list[list[Any]], width: int) -> tuple[tuple[Declared, ...], list[int]]:
    """Declares the columns whose cells are mostly text, and lists those that hold only floats."""
    counts = [collections.Counter[type]() for _ in range(width)]
    for row in body:
        for count, cell in zip(counts, row, strict=False):
            count[type(cell)] += cell is not None
    floats = [i for i, n in enumerate(counts) if n[float] and n[float] + n[int] == n.total()]
    return tuple("text" if 2 * n[str] > n.total() else None for n in counts), floats


def _has_decimal_commas(body: list[list[Any]]) -> bool:
    """Tells whether some text is a number only with a decimal comma, and none only with a point."""
    texts = as_text(list({cell for row in body for cell in row if isinstance(cell, str)}))
    point, comma = (np.isfinite(parse_numbers(texts, mark)[0]) for mark in ".,")
    return bool((comma & ~point).any() and not (point & ~comma).any())


def _choose_sheet(path: Path, visible: Mapping[str, bool], wanted: str | None, tell: Tell) -> str:
    choices = option("sheet") + f" names one of {list(visible)}"
    if wanted and wanted not in visible:
        raise InputError(f"{path} has no sheet {wanted!r}; " + choices)
    chosen = wanted or max(visible, key=visible.__getitem__)
    if len(visible) > 1 and not wanted:
        tell(f"{path}: read the sheet {chosen!r}; " + choices)
    return chosen


def _read_xlsx(path: Path, file: BinaryIO, wanted: str | None, tell: Tell) -> Sheet:
    import openpyxl

    def value_of(cell: Any) -> Any:
        if isinstance(cell.value, datetime.timedelta):
            return cell.value.total_seconds()
        return None if cell.data_type == "e" else cell.value

    damaged = "is a spreadsheet or a zip archive, but is damaged"
    require_bounded_archive(path, damaged, unpacked_limit(path))
    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    visible = {each.title: each.sheet_state == "visible" for each in book.worksheets}
    own = book[_choose_sheet(path, visible, wanted, tell)]
    own.reset_dimensions()  # or every row would be filled up to any stray cell
    with own._get_source() as source:
        sheet = Sheet([], _scan_sheet(path, source), [])
    for index, row in enumerate(own.rows):
        sheet.errors.extend((index, i, c.value) for i, c in enumerate(row) if c.data_type == "e")
        sheet.rows.append(_trim_row(list(map(value_of, row))))
    return sheet


def _scan_sheet(path: Path, source: BinaryIO) -> list[Range]:
    """Lists merged ranges and refuses uncomputed formulas. openpyxl's stream shows neither."""
    from openpyxl.utils import range_boundaries

    def refuse(cell: str) -> InputError:
        return InputError(
            f"{path}: the formula in {cell} has no stored value, as the program that wrote it "
            "computed none; recalculate the file in a spreadsheet, and save it"
        )

    merged, first_cells = [], dict[bool, str]()
    for _, element in ElementTree.iterparse(source):
        if element.tag == f"{_XML}mergeCell":
            left, top, right, bottom = range_boundaries(element.get("ref"))
            merged.append((top - 1, bottom, left - 1, right))
        elif element.tag == f"{_XML}c" and element.find(f"{_XML}f") is not None:
            value, cell = element.findtext(f"{_XML}v"), element.get("r", "a cell")
            if not value and (value is None or element.get("t") != "str"):  # a text may be empty
                raise refuse(cell)
            first_cells.setdefault(value == "0", cell)
        elif element.tag == f"{_XML}row":
            element.clear()
    if list(first_cells) == [True]:  # XlsxWriter stores 0 for each, and asks for a calculation
        with zipfile.ZipFile(path) as archive:
            if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
                raise refuse(first_cells[True])
    return merged


def _read_xls(path: Path, file: BinaryIO, wanted: str | None, tell: Tell) -> Sheet:
    import xlrd
    from openpyxl.styles.numbers import is_timedelta_format
    from openpyxl.utils.datetime import from_excel

    def value_of(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            form = book.format_map[book.xf_list[cell.xf_index].format_key]
            if is_timedelta_format(form.format_str):
                return from_excel(cell.value, timedelta=True).total_seconds()
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            return int(cell.value) if cell.value.is_integer() else cell.value
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        return (cell.ctype == xlrd.XL_CELL_TEXT and cell.value) or None

    file.seek(0)
    book = xlrd.open_workbook(
        file_contents=file.read(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )
    visible = {each.name: not each.visibility for each in book.sheets()}
    own = book.sheet_by_name(_choose_sheet(path, visible, wanted, tell))
    sheet = Sheet([], own.merged_cells, [])
    for index, row in enumerate(own.get_rows()):
        wrong = ((i, c.value) for i, c in enumerate(row) if c.ctype == xlrd.XL_CELL_ERROR)
        sheet.errors.extend((index, i, xlrd.error_text_from_code[code]) for i, code in wrong)
        sheet.rows.append(_trim_row(list(map(value_of, row))))
    return sheet


def _fill_merged(
    path: Path, rows: list[list[Any]], width: int, merged: list[Range], options: Options
) -> None:
    """Gives each cell of a merged range its value. Titles and notes stay in their first column."""

    def fill(top: int, bottom: int, left: int, right: int) -> None:
        for row in rows[top:bottom]:
            row += [None] * (right - len(row))
            row[left:right] = [rows[top][left]] * (right - left)

    merged = [
        (top, min(bottom, len(rows)), left, min(right, width))
        for top, bottom, left, right in merged
        if top < len(rows) and left < len(rows[top]) and rows[top][left] is not None
    ]
    if sum((bottom - top) * (right - left) for top, bottom, left, right in merged) > (
        len(rows) * width
    ):
        raise InputError(f"{path} is damaged: its merged ranges overlap")
    for top, bottom, left, _ in merged:
        fill(top, bottom, left, left + 1)
    start, header = _find_start(rows, width, options)
    for top, bottom, left, right in merged:
        if header and top <= start < bottom and (right - left > 1 or bottom - 1 > start):
            cells = f"{_name_cell(top, left)}:{_name_cell(bottom - 1, right - 1)}"
            raise InputError(
                f"{path}: the header has merged cells, {cells}; give each column one name in a row"
            )
        if top >= start and right - left > 1 and len(rows[top]) - rows[top].count(None) > 1:
            fill(top, bottom, left, right)


def _trim_row(row: list[Any]) -> list[Any]:
    return row[: max((i + 1 for i, cell in enumerate(row) if cell is not None), default=0)]


def _name_cell(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column + 1)}{row + 1}"
