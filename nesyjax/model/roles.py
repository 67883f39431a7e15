"""Decides whether each input column holds numbers or categories, or is to be left out."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nesyjax.data.readers.numbers import (
    DATE,
    as_text,
    is_missing,
    looks_numeric,
    match_cells,
    parse_numbers,
)
from nesyjax.data.readers.source import Source
from nesyjax.errors import InputError
from nesyjax.features.ranges import drop_rows, find_outliers
from nesyjax.model.cells import (
    SPARE_CATEGORIES,
    TRUTHS,
    Column,
    input_columns,
    not_a_number,
    parse_column,
)
from nesyjax.model.columns import ColumnLayout, find_positions, fold_case, is_id_name, join_titles

MAX_CATEGORIES = 64
TEXT_ADVICE = "to learn texts, pass --encoder=sentence-transformers/all-MiniLM-L6-v2"
_PROSE_WORDS = 4  # on average; the names of categories are shorter
_RESERVED = 16  # inputs of a column that is empty at first: the spare ones, and as many categories
_COUNTED = 1000  # distinct cells of a column; one with more is no category
_FEW = 12  # distinct cells, or rows, are too few to show that a column is of measures or names
_CODE_WORDS = 4  # different words among whole numbers are more than slips
_DATED = 0.9  # of a column's cells
_UNLIKELY = 7  # nats, against measurements that never repeat in so narrow a range
_WITH_UNIT = re.compile(r"[<>≤≥~≈$€£¥(] ?[-+]?[\d.,]+\)?|[-+]?[\d.,]+( ?[^\d\s.,:/-]\D{0,11}\d?|-)")
_DATE_NAME = re.compile(r"(?i)(\b|_)(date|datum)(\b|_)")
_SERIAL_DAYS = (20_000, 60_000)  # 1954 to 2064, as spreadsheets count days
_DATES = "they are dates"


@dataclasses.dataclass
class _ColumnStatistics:
    numbers: int = 0
    texts: int = 0
    dates: int = 0
    inliers: int = 0  # numbers that are not outliers, of which the next three are
    total: float = 0.0
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    unique: bool = True  # within each chunk, and with none missing
    first_text: tuple[Any, str] | None = None
    cells: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add(self, cells: Any, places: Any, decimal: str) -> None:
        values, text = parse_numbers(cells, decimal)
        known = values[np.isfinite(values)]
        inliers = drop_rows(known, find_outliers(known[:, None], "vector"))
        self.numbers += len(known)
        self.texts += int(text.sum())
        self.inliers += len(inliers)
        self.total += inliers.sum()
        self.low, self.high = (
            float(inliers.min(initial=self.low)),
            float(inliers.max(initial=self.high)),
        )
        self.whole &= bool((known % 1 == 0).all())
        self.unique = self.whole and self.unique and len(np.unique(known)) == len(values)
        if text.any():
            self.first_text = self.first_text or (places[text.argmax()], str(cells[text.argmax()]))
        if self.texts or (self.whole and self.low >= 1e7):  # as 20240131
            self.dates += int(match_cells(as_text(cells), DATE).sum())
        if self.texts and len(self.cells) <= _COUNTED:
            self.cells.update(fold_case(c) for c in as_text(cells).to_pylist() if not is_missing(c))


def fit_columns(source: Source, layout: ColumnLayout) -> list[Column]:
    """Decides from all of the first task what each input column is."""
    columns = list(_decide_roles(source, layout, range(len(layout.inputs or ()))).values())
    if not any(column.is_read for column in columns):
        raise InputError(
            f"{source.name} has no column of inputs to learn from; see --keep, or {TEXT_ADVICE}"
        )
    return columns


def fill_columns(
    source: Source, layout: ColumnLayout, columns: Sequence[Column], waiting: Sequence[int]
) -> list[Column]:
    """Decides from a later task what the `waiting` columns are, if it has values in them."""
    found = _decide_roles(source, layout, waiting, _RESERVED)
    return [found.get(position, column) for position, column in enumerate(columns)]


def group_by_role(
    layout: ColumnLayout, columns: Iterable[tuple[int, Column]]
) -> dict[str, list[str]]:
    """Returns the titles of the columns that have each role."""
    found: dict[str, list[str]] = {}
    for position, column in columns:
        role = f"left out, as {column.reason}" if column.reason else "left out"
        if column.is_read:
            values = "numbers" if column.categories is None else "categories"
            role = f"read as {'days' if column.dates else values}"
        elif column.reserved:
            role = "empty until a task fills them"
        found.setdefault(role, []).append(layout.title(position).removeprefix("column "))
    return found


def _decide_roles(
    source: Source, layout: ColumnLayout, positions: Iterable[int], reserved: int = 0
) -> dict[int, Column]:
    statistics, rows = {position: _ColumnStatistics() for position in positions}, 0
    for chunk in source.chunks():
        rows += len(chunk.places)
        cells = input_columns(chunk, layout)
        for position, stats in statistics.items():
            stats.add(cells[position], chunk.places, source.decimal)
    drop, keep = (
        find_positions(source, layout, names)
        for names in (source.options.drop, source.options.keep)
    )
    if drop & keep:
        raise InputError(f"{layout.title(min(drop & keep))} is in both --drop and --keep")
    columns = {}
    for position, stats in statistics.items():
        name = layout.names[position] if layout.names else ""
        alone = len(layout.inputs or ()) == 1
        reason = "--drop asks" if position in drop else _why_left_out(stats, name, rows, alone)
        if reason and position not in keep:
            columns[position] = Column(reserved=reserved, reason=reason)
        elif reason == _DATES and stats.dates:
            columns[position] = _fit_date_column(source, layout, position)._replace(
                reserved=reserved
            )
        else:
            columns[position] = _choose_reading(
                source, layout.title(position), stats, reserved, position in keep
            )
    for role, titles in group_by_role(layout, columns.items()).items():
        if reserved and role.startswith("read"):
            source.tell(
                f"{source.name}: empty until now, and {role} from here on: {join_titles(titles)}"
            )
        elif not reserved and role != "read as numbers":
            hint = "; --keep reads one" if role.startswith("left out, as the") else ""
            source.tell(f"{source.name}: {role}: {join_titles(titles)}{hint}")
    return columns


def _why_left_out(stats: _ColumnStatistics, name: str, rows: int, alone: bool) -> str:
    """Returns the reason to leave a column out, or an empty one to read it."""
    serial = _DATE_NAME.search(name) and _SERIAL_DAYS[0] < stats.low <= stats.high < _SERIAL_DAYS[1]
    if serial or stats.dates > _DATED * (stats.numbers + stats.texts):
        return _DATES
    if stats.texts:
        many = len(stats.cells) > min(max(rows / 2, _FEW), _COUNTED)
        return "their text differs in most rows" if many and not _is_measured(stats) else ""
    # So many measurements in so narrow a range would hardly all differ: the birthday problem.
    dense = rows > _FEW and rows**2 > 2 * _UNLIKELY * (stats.high - stats.low)
    like_ids = (dense and not (alone and name)) or is_id_name(name)
    return "they number the rows" if stats.unique and rows > 2 and like_ids else ""


def _is_measured(stats: _ColumnStatistics) -> bool:
    """Returns whether the column holds measurements, despite a few typos or units."""
    words = [cell for cell in stats.cells if not looks_numeric(cell)]
    plain = sum(not _WITH_UNIT.fullmatch(word) for word in words)
    if stats.whole and plain >= _CODE_WORDS:
        return False
    if len(stats.cells) <= _FEW:
        return not words or stats.texts < 0.3 * stats.numbers
    return plain < len(stats.cells) / 4 or stats.texts < stats.numbers


def _choose_reading(
    source: Source, title: str, stats: _ColumnStatistics, reserved: int, kept: bool
) -> Column:
    if stats.first_text and stats.cells.keys() <= TRUTHS.keys():
        return Column(stats.cells["true"] / stats.cells.total(), reserved=reserved)
    if stats.first_text:
        if _is_measured(stats) and not kept:
            raise not_a_number(source, title, *stats.first_text)
        if sum(len(cell.split()) for cell in stats.cells) >= _PROSE_WORDS * len(stats.cells):
            source.tell(f"{source.name}: {title} holds prose; {TEXT_ADVICE}")
        commonest = sorted(stats.cells, key=lambda cell: (-stats.cells[cell], cell))
        count = reserved - SPARE_CATEGORIES if reserved else MAX_CATEGORIES
        return Column(categories=sorted(commonest[:count]), reserved=reserved)
    if not stats.numbers:
        return Column(reserved=_RESERVED)
    fill = stats.total / stats.inliers
    unit = stats.high - stats.low or abs(fill) or 1.0
    return Column(fill, reserved=reserved, unit=unit if reserved else 1.0)


def _fit_date_column(source: Source, layout: ColumnLayout, position: int) -> Column:
    """Reads dates that the user keeps as days, in the one format that fits the first chunk."""
    from pandas.tseries.api import guess_datetime_format

    chunk, title = next(source.chunks()), layout.title(position)
    cells = input_columns(chunk, layout)[position]
    first = next((cell for cell in as_text(cells).to_pylist() if not is_missing(cell)), "")
    orders = (False,) if first[:4].isdecimal() else (False, True)
    readings = {}
    for form in {guess_datetime_format(first, dayfirst=each) or "%F" for each in orders}:
        with contextlib.suppress(InputError):
            readings[form] = parse_column(source, chunk, title, cells, form)
    if len(readings) != 1:
        raise InputError(
            f"{source.name}, {title}: dates such as {first!r} have no one reading; "
            "write them as 2024-01-31"
        )
    ((form, days),) = readings.items()
    return Column(float(np.nanmean(days)), dates=form)
