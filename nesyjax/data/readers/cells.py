"""A column's cells as an Arrow array, and the numbers, dates and missing values in them."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nesyjax.errors import InputError, option

MISSING_CELLS = ("", "?", ".", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
TRUTHS = {"true": "1", "false": "0"}
_WRITTEN_TYPES = ("pandas.interval", "pandas.period", "arrow.uuid")  # unlike what stores them
_SPACES = " '’\u00a0\u202f"  # between thousands
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\pL*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_DATES = (
    r"\d\d?[-/.] ?\d\d?[-/.] ?(\d\d){1,2}",
    r"(19|20)\d\d([-/.年] ?\d\d?[-/.月] ?\d\d?日?|[-/](0\d|1[0-2])|(0\d|1[0-2])[0-3]\d(\.0)?)",
    rf"(\pL+,? )?({_DAY}[- /]?{_MONTH}|{_MONTH}([- /]{_DAY})?|{_DAY} (de )?\pL+( de)?)"
    r",?[- /](\d\d){1,2}",
)
DATE = rf"(?i)^({'|'.join(_DATES)})((T|,? |, | at )\d\d?:?\d\d.*)?$"


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_CELLS


def looks_numeric(cell: str) -> bool:
    return any(re.fullmatch(_number_pattern(mark), cell, re.ASCII) for mark in ".,")


def is_number_type(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def as_cells(values: Any) -> pa.Array:
    """Returns any column as an Arrow array. Values of mixed or unknown types become strings."""
    try:
        cells = (
            values
            if isinstance(values, pa.Array | pa.ChunkedArray)
            else pa.array(values, from_pandas=True)
        )
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        cells = _spell_values(values)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    kind = cells.type
    if kind in (pa.large_string(), pa.string_view()):
        return cells.cast(pa.string())
    if isinstance(kind, pa.BaseExtensionType):  # such as the bins of pandas.cut, or a tensor
        written = kind.extension_name in _WRITTEN_TYPES
        return _spell_values(cells.to_pandas()) if written else as_cells(cells.storage)
    if kind in (pa.binary(), pa.large_binary()) and _is_utf8(cells):
        return _spell_values(cells.to_pylist())
    if pa.types.is_duration(kind):
        return pc.divide(
            cells.cast(pa.duration("us"), safe=False)
            .cast(pa.int64())
            .cast(pa.float64(), safe=False),
            1e6,
        )
    if pa.types.is_decimal(kind) or kind in (pa.null(), pa.float16()):
        return cells.cast(pa.float64())
    return cells


def require_flat(cells: pa.Array, place: str) -> None:
    """Refuses a column whose cells are neither numbers, text nor times."""
    kind = cells.type
    if not (is_number_type(kind) or kind == pa.string() or pa.types.is_temporal(kind)):
        raise InputError(
            f"{place} holds {kind}, which is not read; make it numbers, text or lists of numbers "
            "of one length, or leave it out of a model's first task by " + option("drop")
        )


def _spell_values(values: Any) -> pa.Array:
    texts = ("" if _is_null(each) else str(each) for each in values)
    return pa.array([text.encode(errors="replace") for text in texts], pa.string())


def _is_utf8(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _is_null(value: Any) -> bool:
    return (
        value is None
        or str(value) in ("<NA>", "NaT")
        or (isinstance(value, float) and value != value)
    )


def join_cells(parts: list[pa.Array]) -> pa.Array:
    alike = len({part.type for part in parts}) == 1
    return pa.concat_arrays(parts if alike else list(map(as_text, parts)))


def as_text(values: Any) -> pa.Array:
    """Returns a column as strings without padding, which are empty where a value is null."""
    cells = as_cells(values)
    if pa.types.is_floating(cells.type):
        # Arrow would write a whole number of eleven digits with an exponent, as no integer is.
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        cells = pc.coalesce(digits, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def find_missing(cells: pa.Array) -> np.ndarray:
    """Marks the cells that are null, or hold a word for a missing number."""
    if cells.type != pa.string():
        return np.asarray(cells.is_null(nan_is_null=True))
    return np.asarray(pc.is_in(pc.utf8_lower(as_text(cells)), pa.array(MISSING_CELLS)))


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def parse_numbers(cells: Any, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a column's values, NaN where missing, and which cells are text. See `Source`."""
    cells = as_cells(cells)
    if is_number_type(cells.type):
        return np.asarray(cells.cast(pa.float64(), safe=False)), np.zeros(len(cells), bool)
    if decimal in ("", ".") and cells.type == pa.string():
        try:
            return np.asarray(cells.cast(pa.float64())), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    cells = as_text(cells)
    valid = match_cells(cells, f"^{_number_pattern(decimal)}$")
    if decimal == "?":
        valid &= ~match_cells(cells, r"^[-+−]?[1-9]\d{0,2}\.\d{3}$")
    plain = pc.replace_substring_regex(cells, f"[{_SPACES}{'.' if decimal == ',' else ','}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    values = np.asarray(pc.if_else(valid, plain, "nan").cast(pa.float64()))
    return values, ~valid & ~find_missing(cells)


def parse_days(cells: pa.Array, date_format: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns dates as days since 1970, NaN where missing, and which cells are no such date."""
    import pandas as pd

    form = "ISO8601" if pa.types.is_temporal(cells.type) else date_format
    times = pd.to_datetime(as_text(cells).to_pylist(), format=form, errors="coerce", utc=True)
    days = np.asarray((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))
    return days, np.isnan(days) & ~find_missing(cells)


def _number_pattern(decimal: str) -> str:
    mark, other = (",", r"\.") if decimal == "," else (r"\.", ",")
    grouped = rf"|[1-9]\d{{0,2}}({other}\d{{3}})+({mark}\d*)?" if decimal in (".", ",") else ""
    plain = rf"(\d+([{_SPACES}]\d{{3}})*({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?"
    return rf"[-+−]?({plain}{grouped}|(?i:inf|infinity))"
