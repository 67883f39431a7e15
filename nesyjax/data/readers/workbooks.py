"""Reads a sheet of an Excel workbook as a table."""

import csv
import io
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

from nesyjax.data.readers.frames import CELLS_AT_ONCE, report_damage
from nesyjax.data.readers.source import Options, Source, Tell
from nesyjax.data.readers.tables import read_table
from nesyjax.errors import InputError, option
from nesyjax.storage.atomic import require_bounded_archive, unpacked_limit


def read_workbook(path: Path, options: Options, tell: Tell) -> Source:
    """Reads one sheet as the CSV that Excel would save, so that its header is found alike."""
    import pandas as pd

    def blocks() -> Iterator[str]:
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path) as book:
            sheet = options.sheet or book.sheet_names[0]
            if len(book.sheet_names) > 1 and not options.sheet:
                tell(
                    f"{path}: read the sheet {sheet!r}; "
                    + option("sheet")
                    + f" names one of {book.sheet_names}"
                )
            if book.engine == "openpyxl":  # pandas would fill the rectangle up to any stray cell
                book.book[sheet].reset_dimensions()
                rows = book.book[sheet].values
            else:
                rows = book.parse(sheet, header=None, dtype=object, na_filter=False).to_numpy()
            filled = [
                list(row)[: max((i + 1 for i, c in enumerate(row) if c is not None), default=0)]
                for row in rows
            ]
        width = max(map(len, filled), default=0)
        if width * len(filled) > unpacked_limit(path):
            raise InputError(f"{path} unpacks past its limit of {unpacked_limit(path):,} bytes")
        if options.decimal == ",":  # which is meant for numbers that were typed as text
            filled = [
                [str(c).replace(".", ",") if isinstance(c, float) else c for c in row]
                for row in filled
            ]
        padded = (row + [None] * (width - len(row)) for row in filled)
        while part := list(itertools.islice(padded, CELLS_AT_ONCE // max(width, 1) + 1)):
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(part)
            yield text.getvalue()

    options = options._replace(earlier_decimal="")
    if path.suffix.lower() != ".xls":
        require_bounded_archive(
            path, "is a spreadsheet or a zip archive, but is damaged", unpacked_limit(path)
        )
    text = list(report_damage(path, "an Excel workbook with that sheet", blocks))
    return read_table(path, text, options, tell, ",")
