"""Tells a table's title, its header and its first example apart."""

import re
from collections.abc import Collection, Sequence

from nesyjax.data.readers.cells import is_missing, looks_numeric

LABEL_NAMES = ("label", "class", "target", "y")
_MOST_TITLES, _LOOKED_AT = 30, 200

Cells = Sequence[str]


def find_header(
    rows: Sequence[Cells], width: int, known: Collection[str]
) -> tuple[int, list[str] | None]:
    """Returns the index of the first row that is no title, and its cells if they are the header.

    Args:
        rows: the first of a file.
        width: their usual number of cells.
        known: names that make a row a header, besides `LABEL_NAMES`.
    """
    names = {*LABEL_NAMES, *map(str.casefold, known)}
    width = max(_filled_width(cells) for cells in rows if len(cells) == width)
    start = _find_named_row(rows, width, names)
    if start is None:
        start = next((i for i, cells in enumerate(rows) if not _is_title(cells, width)), 0)
        if not _is_header(rows[start], rows[start + 1 :][:_LOOKED_AT], width):
            above = rows[start - 1] if start else [""]
            # A few words right above the data may be a header that lacks a name or two.
            if above[0].startswith("#") or sum(map(bool, above)) < max(width - 2, 2):
                return start, None
            start -= 1
    header = [re.sub(r"^#\s*", "", rows[start][0]), *rows[start][1:]]
    if len(header) == width + 1 and not header[0] and rows[start][0]:
        return start, header[1:]  # NumPy's "# a b c"
    firsts = [cells[0] for cells in rows[start + 1 :]]
    row_names = all(map(str.isdecimal, firsts)) or not any(map(looks_numeric, firsts))
    if len(header) == width - 1 and len(set(firsts)) == len(firsts) > 2 and row_names:
        return start, ["", *header]  # R gives their column no name
    return start, header


def _find_named_row(rows: Sequence[Cells], width: int, names: set[str]) -> int | None:
    """Finds a row of about the right width with a known name, and with no example above it."""
    for index, cells in enumerate(rows[:_MOST_TITLES]):
        filled, below = [cell for cell in cells if cell], rows[index + 1 :][:_LOOKED_AT]
        named = any(
            cell.lstrip("# ").casefold() in names
            and not any(row[at : at + 1] == [cell] for row in below)
            for at, cell in enumerate(cells)
        )
        if named and abs(_filled_width(cells) - width) <= 1 and (len(filled) > 1 or width == 1):
            return index
        if len(cells) >= width and sum(map(looks_numeric, filled)) > max(len(filled) / 2, 1):
            break
    return None


def _is_header(first: Cells, below: Sequence[Cells], width: int) -> bool:
    if first[0] == "#":
        first = first[1:]
    columns = list(zip(*below, strict=False))
    numeric = [
        sum(map(looks_numeric, own)) > sum(not is_missing(c) for c in own) / 2 for own in columns
    ]
    # Accountants write (1.5) or 1.5- for -1.5.
    words = [not looks_numeric(cell.strip("()-")) and not is_missing(cell) for cell in first]
    fresh = [cell not in own for cell, own in zip(first, columns, strict=False)] or [True] * width
    over_numbers = [word for word, is_number in zip(words, numeric, strict=False) if is_number]
    # pandas numbers the columns that have no names.
    counted = [cell for cell in first if cell] == list(map(str, range(width - (not first[0]))))
    unlike = any(not any(cell.lstrip("-").isdecimal() for cell in own) for own in columns)
    return (
        (sum(over_numbers) > len(over_numbers) / 2)
        or (not any(numeric) and all(fresh) and all(words[1:]) and (any(words) or width > 1))
        or (counted and (any(fresh) if width > 3 else unlike and width > 1))
    )


def _is_title(cells: Cells, width: int) -> bool:
    filled = [cell for cell in cells if cell]
    if width == 1 or looks_numeric(filled[0]) or not cells[0]:
        return False
    return len(filled) == 1 or (len(cells) < width and sum(map(looks_numeric, filled)) <= 1)


def _filled_width(cells: Cells) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell)
