"""Decides from a sample whether a column holds numbers, categories or text, or is left out.

A type that the source declares is believed. The other rules go by shares of the cells, so that
one odd cell changes no role, and by the whole words of a name.
"""

import collections
import dataclasses
import functools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from nesyjax.data.readers.cells import (
    DATE,
    TRUTHS,
    as_text,
    find_missing,
    is_missing,
    is_number_type,
    looks_numeric,
    match_cells,
    parse_days,
    parse_numbers,
    require_flat,
)
from nesyjax.data.readers.source import Declared
from nesyjax.data.schema.records import Column, category_key, salted_hash
from nesyjax.errors import InputError, option
from nesyjax.features.ranges import drop_rows, find_outliers

MAX_OWN_CATEGORIES = 64  # of a column; the rest are hashed, which takes fewer inputs
DATES, ROW_NUMBERS, NAMES = (
    "they are dates",
    "they number the rows",
    "their text differs in most rows",
)
_MOST = 0.9  # of a column's cells: all but a few odd ones
_FEW = 12  # distinct cells, or rows, are too few to show that a column is of measures or names
_INSPECTED = 1000  # distinct cells are enough to tell what kind a column's are
_PROSE_WORDS = 4  # on average; the names of categories are shorter
_PROSE_LETTERS = 12  # likewise, in a script that has no spaces
_CODE_WORDS = 4  # different words among whole numbers are more than slips
_UNLIKELY = 7  # nats, against measurements that would all differ by chance
_RELATED = 0.6  # of the changes of label that chance gives; fewer show that a column foretells them
_SERIAL_DAYS = (20_000, 60_000)  # 1954 to 2064, as spreadsheets count days
_UNIX_SECONDS = (3e8, 4e9)  # 1979 to 2096
_FIRST_NUMBERS = (0, 1, 101, 1000, 1001)  # that people give to rows
_LAST_YEAR = 2100  # a run of whole numbers that starts higher is no calendar, and no usual measure
_WITH_UNIT = re.compile(r"[<>≤≥~≈$€£¥(] ?[-+]?[\d.,]+\)?|[-+]?[\d.,]+( ?[^\d\s.,:/-]\D{0,11}\d?|-)")

_ID_WORDS = {"id", "uid", "uuid", "guid", "idx"}
_COUNT_WORDS = {"key", "no", "nr", "num", "number", "row", "record", "obs", "sample", "serial"}
_DATE_WORDS = {"date", "datum", "fecha"}
_TIME_WORDS = _DATE_WORDS | {"time", "timestamp", "datetime", "ts", "epoch", "unix", "at"}
_SPAN_WORDS = {"to", "since", "until", "per"}  # as in sales_to_date, which is no date


@dataclasses.dataclass(frozen=True)
class Sample:
    """The first cells of one column.

    Attributes:
        place: the source's name and the column's title, for messages.
        name: from the header, or empty.
        declared: its type, as far as the source states it.
        cells: in the order of their rows.
        labels: of those rows, as integers.
        decimal: the mark in its numbers.
    """

    place: str
    name: str
    declared: Declared
    cells: pa.Array
    labels: np.ndarray
    decimal: str

    @functools.cached_property
    def words(self) -> list[str]:
        return words_of(self.name)

    @functools.cached_property
    def parsed(self) -> tuple[np.ndarray, np.ndarray]:
        return parse_numbers(self.cells, self.decimal)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        return self.parsed[0][np.isfinite(self.parsed[0])]

    @property
    def texts(self) -> int:
        """The number of cells that are neither numbers nor missing."""
        return int(self.parsed[1].sum())

    @property
    def is_whole(self) -> bool:
        """Whether nearly all its cells that are not missing are whole numbers."""
        whole = (self.numbers % 1 == 0).sum()
        return bool(whole and whole >= _MOST * (len(self.numbers) + self.texts))

    @functools.cached_property
    def counts(self) -> collections.Counter[str]:
        """How often each category occurs. Only an empty cell is none."""
        counts: collections.Counter[str] = collections.Counter()
        found = as_text(self.cells).value_counts()
        for cell, count in zip(*(part.to_pylist() for part in found.flatten()), strict=True):
            counts[category_key(cell)] += count
        del counts[""]
        return counts

    @functools.cached_property
    def commonest(self) -> list[str]:
        return sorted(self.counts, key=lambda cell: (-self.counts[cell], cell))[:_INSPECTED]

    def hash_commonest(self, count: int, salt: int) -> list[int]:
        return [salted_hash(salt, key) for key in sorted(self.commonest[:count])]

    @property
    def is_numeric(self) -> bool:
        """Whether most of its cells are numbers or missing."""
        flat = is_number_type(self.cells.type) or self.cells.type == pa.string()
        return flat and 2 * self.texts <= len(self.cells)

    @property
    def is_words(self) -> bool:
        """Whether it holds text that is neither dates nor measurements."""
        return bool(self.texts) and not _holds_dates(self) and not _is_measured(self)

    @property
    def is_prose(self) -> bool:
        if not self.is_words:
            return False
        words = np.mean([len(cell.split()) for cell in self.commonest])
        letters = np.mean([sum(ord(each) >= 0xE00 for each in cell) for cell in self.commonest])
        return bool(words >= _PROSE_WORDS or letters >= _PROSE_LETTERS)


def words_of(name: str) -> list[str]:
    """Splits a name such as `OrderID` or `order_id` into its words, in lower case."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def infer_column(sample: Sample, salt: int, kept: bool, alone: bool) -> Column:
    """Returns a column's role. One that is `kept`, by the user, is never left out."""
    require_flat(sample.cells, sample.place)
    if not len(sample.numbers) + sample.texts and len(sample.counts) < 2:
        return Column(role="empty", width=1)
    if (dated := _holds_dates(sample)) and kept:
        return _fit_dates(sample)
    if not kept and (reason := DATES if dated else _why_left_out(sample, alone)):
        return Column(role="left out", reason=reason)
    if sample.texts and sample.counts.keys() - _missing(sample) <= TRUTHS.keys():
        truths = sample.counts["true"] + sample.counts["false"]
        return Column(role="number", width=1, fill=sample.counts["true"] / truths)
    if _holds_categories(sample, kept):
        own = sample.hash_commonest(MAX_OWN_CATEGORIES, salt)
        return Column(role="category", width=len(own), categories=own)
    inliers = drop_rows(sample.numbers, find_outliers(sample.numbers[:, None], "vector"))
    return Column(role="number", width=1, fill=_find_fill(inliers))


def _find_fill(values: np.ndarray) -> float:
    """Returns their mean. If they are all one value, it is rounded, so that no file holds that."""
    if len(values) and np.ptp(values):
        return float(values.mean())
    return float(f"{values[0]:.2g}") if len(values) else 0.0


def _missing(sample: Sample) -> set[str]:
    return set(filter(is_missing, sample.commonest))


def _holds_categories(sample: Sample, kept: bool = False) -> bool:
    if sample.declared == "category" or not len(sample.numbers) + sample.texts:
        return True
    if sample.texts:  # a stray word among measurements is refused when it is encoded
        return kept or not _is_measured(sample)
    # Digits in a column of strings are codes, unless a word for a missing value made it one.
    codes = sample.declared == "text" and all(map(str.isdecimal, sample.commonest))
    return codes or (not kept and sample.is_whole and bool(_ID_WORDS & set(sample.words[-1:])))


def _is_measured(sample: Sample) -> bool:
    """Tells whether the column holds measurements, despite a few typos or units."""
    cells = [cell for cell in sample.commonest if not is_missing(cell)]
    words, numbers = [cell for cell in cells if not looks_numeric(cell)], len(sample.numbers)
    plain = sum(not _WITH_UNIT.fullmatch(word) for word in words)
    if plain >= _CODE_WORDS and not (sample.numbers % 1).any():
        return False
    if len(cells) <= _FEW:
        return not words or sample.texts < 0.3 * numbers
    return plain < len(cells) / 4 or sample.texts < numbers


def _holds_dates(sample: Sample) -> bool:
    """Tells dates that are written out. Versions such as 1.2.10 have their form, but repeat."""
    if pa.types.is_temporal(sample.cells.type):
        return not pa.types.is_time(sample.cells.type)
    if sample.declared == "category" or not (
        sample.texts or sample.numbers.min(initial=1e7) >= 1e7
    ):
        return False
    cells = as_text(sample.cells.slice(0, 10 * _INSPECTED))
    cells = cells.filter(~find_missing(cells))
    dates = match_cells(cells, DATE)
    if (len(cells) - dates.sum()) > max(
        (1 - _MOST) * len(cells), len(cells) > 3
    ) or not dates.any():
        return False
    if match_cells(cells, r"^\d\d?\.\d\d?\.\d\d$").mean() < _MOST or _TIME_WORDS & {*sample.words}:
        return True
    impossible = match_cells(cells, r"^(0+\.|\d+\.0+\.)").any()
    versions = {"version", "ver", "release", "build", "firmware"} & {*sample.words}
    return not (impossible or versions) and len(sample.counts) > _FEW


def _why_left_out(sample: Sample, alone: bool) -> str:
    """Returns the reason to leave a column out, or an empty one to read it."""
    rows, words = len(sample.cells), sample.words
    if sample.declared != "category" and len(sample.numbers) > sample.texts:
        if _holds_times(sample):
            return DATES
        if sample.is_whole and _numbers_rows(sample, alone):
            return ROW_NUMBERS
    if not _holds_categories(sample) or sample.declared == "category":
        return ""
    named_id = bool(_ID_WORDS & set(words[-1:])) and rows > 2
    return NAMES if len(sample.counts) > max(rows / 2, 0 if named_id else _FEW) else ""


def _holds_times(sample: Sample) -> bool:
    """Tells a spreadsheet's day numbers, and Unix times in seconds or their thousandths."""
    words, numbers = set(sample.words), sample.numbers

    def within(low: float, high: float) -> bool:
        return ((low < numbers) & (numbers < high)).mean() >= _MOST

    if words & _SPAN_WORDS:
        return False
    if words & _DATE_WORDS and within(*_SERIAL_DAYS):
        return True
    unix = any(within(*np.multiply(_UNIX_SECONDS, 1000**power)) for power in range(4))
    in_order = len(numbers) > _FEW and (np.diff(numbers) >= 0).mean() >= _MOST
    # Times lie within years of each other, and sorted measurements seldom so close.
    narrow = np.ptp(np.quantile(numbers, [1 - _MOST, _MOST])) < np.median(numbers) / 4
    return bool(unix and (words & _TIME_WORDS or (in_order and narrow)))


def _numbers_rows(sample: Sample, alone: bool) -> bool:
    """Tells whether whole numbers name the rows, and refuses to guess where that is costly."""
    distinct, rows, words = np.unique(sample.numbers), len(sample.numbers), sample.words
    if rows <= 2 or rows - len(distinct) > max((1 - _MOST) * rows, rows > _FEW):
        return False
    last = "".join(words[-1:])
    if _ID_WORDS & {*words[:1], last} or words in (["index"], ["level", "0"]):
        return True
    consecutive = (np.diff(distinct) == 1).mean() >= _MOST
    # So many measurements in so narrow a range would hardly all differ: the birthday problem.
    dense = rows > _FEW and rows**2 > 2 * _UNLIKELY * np.ptp(distinct)
    named = last in _COUNT_WORDS or (last == "index" and dense)
    if named and (consecutive or rows <= _FEW):
        return consecutive
    counts_up = consecutive and (distinct[0] in _FIRST_NUMBERS or distinct[0] > _LAST_YEAR)
    if rows <= _FEW or not (named or counts_up) or alone:
        return False
    if _foretells_labels(sample):  # as a sweep would, or a measurement such as reynolds_number
        raise InputError(
            f"{sample.place} counts from {distinct[0]:.0f} to {distinct[-1]:.0f}, and the labels "
            "go with it. If it numbers the rows, leave it out by "
            + option("drop")
            + "; if it is a measurement, read it by "
            + option("keep")
        )
    return True


def _foretells_labels(sample: Sample) -> bool:
    """Tells whether rows with neighbouring values share their label more often than by chance."""
    labels = sample.labels[np.argsort(sample.parsed[0], kind="stable")]
    by_chance = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()
    return bool((labels[1:] != labels[:-1]).mean() < _RELATED * by_chance)


def _fit_dates(sample: Sample) -> Column:
    """Reads dates that the user keeps as days, in the one format that fits them all."""
    from pandas.tseries.api import guess_datetime_format

    first = next(cell for cell in as_text(sample.cells).to_pylist() if not is_missing(cell))
    orders = (False,) if first[:4].isdecimal() else (False, True)
    forms: set[Any] = {guess_datetime_format(first, dayfirst=each) or "%F" for each in orders}
    readings: dict[Any, Any] = {}
    for form in {"ISO8601"} if pa.types.is_temporal(sample.cells.type) else forms:
        days, wrong = parse_days(sample.cells, form)
        readings |= {} if wrong.any() else {form: days}
    if len(readings) != 1:
        raise InputError(
            f"{sample.place}: dates such as {first!r} have no one reading; write them as 2024-01-31"
        )
    ((form, days),) = readings.items()
    return Column(role="date", width=1, fill=_find_fill(days[~np.isnan(days)]), date_format=form)
