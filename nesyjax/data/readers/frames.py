"""Reads tables whose cells have types: data frames, Parquet, JSON records and Excel."""

import csv
import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nesyjax.data.readers.source import Chunk, Options, Reread, Source, Tell
from nesyjax.data.readers.tables import read_table
from nesyjax.errors import InputError
from nesyjax.storage.atomic import require_bounded_archive, unpacked_limit

_CELLS_AT_ONCE = 2**18


def frame_columns(frame: Any) -> dict[str, np.ndarray]:
    """Returns the columns of a pandas, Polars or Arrow frame by name."""
    names = list(getattr(frame, "column_names", None) or frame.columns)
    if len(set(names)) < len(names):
        raise InputError(f"two columns are called {max(names, key=names.count)!r}")
    return {str(name): np.asarray(frame[name]) for name in names if name != "__index_level_0__"}


def read_parquet(path: Path) -> Source:
    import pyarrow.parquet

    def frames() -> Iterator[Any]:
        with pyarrow.parquet.ParquetFile(path) as file:
            stated = file.metadata
            groups = (stated.row_group(i).total_byte_size for i in range(stated.num_row_groups))
            if max(stated.num_rows * stated.num_columns, sum(groups)) > unpacked_limit(path):
                raise InputError(f"{path} unpacks past its limit of {unpacked_limit(path):,} bytes")
            yield from file.iter_batches(_CELLS_AT_ONCE // stated.num_columns + 1)

    return _from_frames(path, "Parquet", frames)


def read_records(path: Path, records: Iterable[Any]) -> Source:
    """Reads JSON as a table. Each part of `records` holds a list of rows, or columns."""
    import pandas as pd

    def frames() -> Iterator[Any]:
        for part in records:
            frame = pd.DataFrame(part, dtype=object)
            named = all(isinstance(name, str) for name in frame)
            if not named or frame.map(pd.api.types.is_list_like).all().all():
                raise ValueError("it must hold objects with a value for each column")
            yield frame.infer_objects()

    return _from_frames(path, "a table in JSON", frames)


def read_workbook(path: Path, options: Options, tell: Tell) -> Source:
    """Reads one sheet as the CSV that Excel would save, so that its header is found alike."""
    import pandas as pd

    def blocks() -> Iterator[str]:
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path) as book:
            sheet = options.sheet or book.sheet_names[0]
            if len(book.sheet_names) > 1 and not options.sheet:
                tell(f"{path}: read the sheet {sheet!r}; --sheet names one of {book.sheet_names}")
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
        while part := list(itertools.islice(padded, _CELLS_AT_ONCE // max(width, 1) + 1)):
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(part)
            yield text.getvalue()

    options = options._replace(earlier_decimal="")
    if path.suffix.lower() != ".xls":
        require_bounded_archive(
            path, "is a spreadsheet or a zip archive, but is damaged", unpacked_limit(path)
        )
    text = list(_report_damage(path, "an Excel workbook with that sheet", blocks))
    return read_table(path, text, options, tell, ",")


def _from_frames(path: Path, what: str, frames: Callable[[], Iterator[Any]]) -> Source:
    parts = Reread(lambda: _report_damage(path, what, lambda: map(frame_columns, frames())))
    if not (header := tuple(next(iter(parts), ()))):
        raise InputError(f"{path} is empty")

    def chunks() -> Iterator[Chunk]:
        first = 1
        for part in filter(None, parts):
            if new := part.keys() - set(header):
                raise InputError(f"{path} has the column {min(new)!r} only after row {first - 1:,}")
            places = range(first, first := first + len(next(iter(part.values()))))
            yield Chunk(
                [part.get(name, np.full(len(places), np.nan)) for name in header], None, places
            )

    return Source(name=str(path), form="table", chunks=chunks, header=header, width=len(header))


def _report_damage(path: Path, what: str, read: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    try:
        yield from read()
    except InputError:
        raise
    except Exception as error:  # each library has its own kinds
        raise InputError(f"{path} is not {what}: {str(error).partition(chr(10))[0]}") from None
