"""Merged cells, formulas, errors and hidden sheets in Excel's two formats."""

import datetime
import struct
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils import range_boundaries

from nesyjax import InputError
from nesyjax.data.readers.source import Options
from nesyjax.data.readers.workbooks import read_workbook
from nesyjax.errors import flags_of
from tests.data.inputs import Reader

HEADER = ["site", "size", "weight", "label"]
ROWS = [["north", 1.5, 2, "a"], ["north", 2.5, 3, "a"], ["south", 4, 4, "b"], ["south", 5, 6, "b"]]
EXPECTED = [[str(cell) for cell in row] for row in (HEADER, *ROWS)]
MERGED = [["north", 1.5, 2, "a"], [None, 2.5, 3, None], ["south", 4, None, "b"], [None, 5, 6, "b"]]


def write_xlsx(path, rows, merged=(), hidden=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merged_cells.add(cells)
    if hidden:
        sheet = book.create_sheet("old", 0)
        sheet.append(hidden)
        sheet.sheet_state, book.active = "hidden", 1
    book.save(path)
    return path


def write_xls(path, rows, merged=(), hidden=None):
    """Writes BIFF8's records, without the container around them."""

    def record(code, form="", *values, text=b""):
        body = struct.pack("<" + form, *values) + text
        return struct.pack("<HH", code, len(body)) + body

    def cell(i, j, value):
        if value == "#DIV/0!":
            return record(0x205, "3H2B", i, j, 0, 7, 1)
        if isinstance(value, datetime.timedelta):
            return record(0x203, "3Hd", i, j, 1, value / datetime.timedelta(days=1))
        if isinstance(value, str):
            return record(0x204, "4HB", i, j, 0, len(value), 0, text=value.encode())
        return b"" if value is None else record(0x203, "3Hd", i, j, 0, value)

    def stream(kind, records):
        return record(0x809, "4H8x", 0x600, kind, 0, 1997) + b"".join(records) + record(0x0A)

    def sheet(rows, merged):
        cells = [cell(i, j, value) for i, row in enumerate(rows) for j, value in enumerate(row)]
        for left, top, right, bottom in map(range_boundaries, merged):
            cells.append(record(0xE5, "5H", 1, top - 1, bottom - 1, left - 1, right - 1))
        return stream(0x10, cells)

    def head(start):
        records = [record(0xE0, "2xH16x", form) for form in (0, 46)]  # General and [h]:mm:ss
        for name, body in sheets.items():
            records.append(record(0x85, "I4B", start, name == b"old", 0, len(name), 0, text=name))
            start += len(body)
        return stream(5, records)

    sheets = ({b"old": sheet([hidden], ())} if hidden else {}) | {b"Sheet": sheet(rows, merged)}
    path.write_bytes(head(len(head(0))) + b"".join(sheets.values()))
    return path


@pytest.fixture(params=[write_xlsx, write_xls])
def write(request, tmp_path):
    return lambda *given, **named: request.param(tmp_path / "book", *given, **named)


def read(path, told=None, **options):
    source = read_workbook(path, Options(**options), ([] if told is None else told).append)
    rows = [[c.as_py() for c in row] for x, *_ in source.chunks() for row in zip(*x, strict=True)]
    return [list(source.header or ()), *rows]


def learn(path):
    return Reader(read_workbook(path, Options(), lambda line: None))


def test_every_cell_of_a_merged_range_has_its_value(write):
    told = []
    assert read(write([HEADER, *MERGED], ["A2:A3", "A4:A999", "D2:D3", "B4:C4"]), told) == EXPECTED
    assert not told
    assert read(write(MERGED, ["A1:A2", "A3:A4", "D1:D2", "B3:C3"]))[1:] == EXPECTED[1:]


@pytest.mark.parametrize("label", ["label", "species"])
def test_a_merged_title_is_skipped_and_a_merged_note_is_not_spread(write, label):
    header = [*HEADER[:3], label]
    found = read(write([["Trees"], [], header, *ROWS, ["By Ann"]], ["A1:D2", "A8:D8"]))
    assert found == [header, *EXPECTED[1:], ["By Ann", "", "", ""]]


def test_a_merged_header_is_clear_or_refused(write):
    two_rows = [["site", "tree", None, "label"], [None, "size", "weight"], *ROWS]
    assert read(write(two_rows, ["A1:A2", "B1:C1", "D1:D2"])) == EXPECTED
    with pytest.raises(InputError, match="header has merged cells, B1:C1"):
        read(write([two_rows[0], *ROWS], ["B1:C1"]))


def test_the_first_visible_sheet_is_read(write):
    path, told = write([HEADER, *ROWS], hidden=[7, 8]), []
    assert read(path, told) == EXPECTED
    assert "read the sheet 'Sheet'; --sheet" in flags_of(told[0])
    assert read(path, sheet="old") == [[], ["7", "8"]]
    with pytest.raises(InputError, match="has no sheet 'new'; sheet="):
        read(path, sheet="new")


def test_errors_are_missing_values_and_are_counted(write):
    path = write([HEADER, *ROWS, ["#DIV/0!", 1, "#DIV/0!", "a"]])
    assert read(path)[-1] == ["", "1", "", "a"]
    list((source := read_workbook(path, Options(), pytest.fail)).chunks())
    assert source.audit.counts["errors"].total() == 2
    assert "#DIV/0! in A6" in source.audit.examples["errors"]


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ("><f>1+1</f><v/>", None),
        (' t="str"><f>1+1</f>', None),
        ("><f>1+1</f><v>0</v>", None),  # as XlsxWriter leaves it
        ("><f>1+1</f><v>2</v>", "2"),
        (' t="str"><f>""</f><v></v>', ""),
    ],
)
def test_a_formula_needs_a_stored_value(tmp_path, stored, value):
    plain = write_xlsx(tmp_path / "a.xlsx", [HEADER, *ROWS, ["north", 777, 2, "a"]])
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' t="n"><v>777</v>', stored.encode()))
    if value is None:
        with pytest.raises(InputError, match="formula in B6 has no stored value"):
            read(path)
    else:
        assert read(path)[-1][1] == value


def test_cells_keep_their_types_as_in_a_frame(write):
    spans = [datetime.timedelta(seconds=each) for each in (90, 3600, 100_000, 7)]
    columns = {"zip": pd.array(["02134", "2134", "10001", "00501"], "string"), "span": spans}
    columns |= {"size": [1.125, 2.5, 3, 4], "picks": ["1,2", "2,3", "a", "b"]}
    frame = pd.DataFrame(columns | {"label": [0.5, 1.5, 0.5, 1.5]})
    found = learn(write([["Trees"], list(frame), *frame.astype(object).to_numpy().tolist()]))
    assert list(found.roles.values()) == ["category", "number", "number", "category"]
    assert found.labels == [0.5, 1.5, 0.5, 1.5]
    np.testing.assert_array_equal(found.ask(frame), found.x)


def test_a_number_typed_as_text_may_have_a_decimal_comma(write):
    rows = [[1.125, "a"], ["2,5", "a"], ["3", "b"], [4, "b"], [5, "b"]]
    assert learn(write([["size", "label"], *rows])).x.ravel().tolist() == [1.125, 2.5, 3, 4, 5]


def test_a_margin_is_no_index(write):
    assert learn(write([[None, None, *row] for row in (HEADER, *ROWS)])).told == []
    indexed = [[None, index or None, *row] for index, row in enumerate((HEADER, *ROWS))]
    assert "left out the index" in learn(write(indexed)).told[0]
