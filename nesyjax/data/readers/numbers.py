"""Recognises numbers, dates and missing values, as people write them in cells."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_CELLS = ("", "?", ".", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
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


def as_text(cells: Any) -> pa.Array:
    """Returns a column as Arrow's strings, which a file's columns are already."""
    if isinstance(cells, pa.Array):
        return cells
    texts = ("" if text in ("<NA>", "NaT") else text.strip() for text in map(str, cells))
    return pa.array([text.encode(errors="replace") for text in texts], pa.string())


def find_missing(cells: Any) -> np.ndarray:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return np.isnan(cells)
    return np.asarray(pc.is_in(pc.utf8_lower(as_text(cells)), as_text(MISSING_CELLS)))


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def parse_numbers(cells: Any, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a column's values, NaN where missing, and which cells are text. See `Source`."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return cells.astype(float), np.zeros(len(cells), bool)
    cells = as_text(cells)
    if decimal in ("", "."):
        try:
            return np.asarray(cells.cast(pa.float64())), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    valid = match_cells(cells, f"^{_number_pattern(decimal)}$")
    if decimal == "?":
        valid &= ~match_cells(cells, r"^[-+−]?[1-9]\d{0,2}\.\d{3}$")
    plain = pc.replace_substring_regex(cells, f"[{_SPACES}{'.' if decimal == ',' else ','}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    values = np.asarray(pc.if_else(valid, plain, "nan").cast(pa.float64()))
    return values, ~valid & ~find_missing(cells)


def _number_pattern(decimal: str) -> str:
    mark, other = (",", r"\.") if decimal == "," else (r"\.", ",")
    grouped = rf"|[1-9]\d{{0,2}}({other}\d{{3}})+({mark}\d*)?" if decimal in (".", ",") else ""
    plain = rf"(\d+([{_SPACES}]\d{{3}})*({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?"
    return rf"[-+−]?({plain}{grouped}|(?i:inf|infinity))"
