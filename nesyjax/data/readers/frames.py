"""Reads tables whose columns have types, as Arrow arrays: data frames, Parquet and JSON records."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nesyjax.data.readers.cells import as_cells, is_number_type
from nesyjax.data.readers.source import Chunk, Declared, Reread, Source, Tell
from nesyjax.errors import InputError
from nesyjax.storage.atomic import unpacked_limit

CELLS_AT_ONCE = 2**18
_VALUES_AT_ONCE = 2**22  # where a cell is a list of many, such as an embedding


class FrameColumn(NamedTuple):
    cells: pa.Array
    declared: Declared


def is_frame(data: Any) -> bool:
    return any(hasattr(type(data), name) for name in ("columns", "collect"))


def frame_columns(frame: Any, name: str, tell: Tell) -> dict[str, FrameColumn]:
    """Returns the columns of a pandas, Polars or Arrow frame by name. An index is none of them."""
    if hasattr(type(frame), "collect"):  # Polars' LazyFrame
        frame = frame.collect()
    if hasattr(type(frame), "iloc"):
        index = frame.index.names
        # An object column declares nothing.
        given = [
            (title, as_cells(_to_dense(each)), each.dtype != object)
            for title, each in frame.items()
        ]
    else:
        table = export_arrow(frame) if hasattr(type(frame), "to_arrow") else pa.table(frame)
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        every = zip(table.column_names, table.columns, strict=True)
        given = [(title, as_cells(each), True) for title, each in every if title not in index]
    if named := [n for n in index if isinstance(n, str) and not n.startswith("__index_level_")]:
        tell(f"{name}: left out its index, {', '.join(map(repr, named))}")
    columns: dict[str, FrameColumn] = {}
    for title, column in (part for each in given for part in _flatten(str(each[0]), *each[1:])):
        if columns.setdefault(title, column) is not column:
            raise InputError(f"{name}: two columns are called {title!r}")
    return columns


def export_arrow(data: Any) -> Any:
    """Returns a Polars frame or series in Arrow's types, which have no integers of 128 bits."""
    try:
        return data.to_arrow()
    except pa.ArrowInvalid:
        if is_frame(data):
            return pa.table({series.name: export_arrow(series) for series in data})
        return as_cells(data.to_list())


def _to_dense(column: Any) -> Any:
    return column.sparse.to_dense() if hasattr(column, "sparse") else column


def _flatten(name: str, cells: pa.Array, typed: bool) -> Iterator[tuple[str, FrameColumn]]:
    """Yields a column, or one for each field of a struct or each place in lists of one length."""
    kind = cells.type
    if pa.types.is_struct(kind):
        for field, child in zip(kind, cells.flatten(), strict=True):
            yield from _flatten(f"{name}.{field.name}", as_cells(child), typed)
    elif pa.types.is_dictionary(kind):
        yield name, FrameColumn(as_cells(cells.dictionary).take(cells.indices), "category")
    elif pa.types.is_nested(kind) and (length := _common_length(cells)):
        values, present = as_cells(pc.list_flatten(cells)), np.asarray(cells.is_valid())
        starts = length * (present.cumsum() - 1)
        for place in range(length):
            column = values.take(pa.array(starts + place, mask=~present))
            yield from _flatten(f"{name}[{place}]", column, typed)
    else:
        yield name, FrameColumn(cells, "text" if typed and kind == pa.string() else None)


def _common_length(cells: pa.Array) -> int:
    """Returns the one length of a column's lists of numbers, or 0 if they are anything else."""
    inner = getattr(cells.type, "value_type", pa.string())
    if not (is_number_type(inner) or hasattr(inner, "value_type")):
        return 0
    lengths = pc.unique(pc.list_value_length(cells).drop_null())
    return lengths[0].as_py() if len(lengths) == 1 else 0


def read_parquet(path: Path, tell: Tell) -> Source:
    # As in pandas' own reader, this tells Arrow that periods and intervals are no plain numbers.
    import pandas.core.arrays.arrow.extension_types  # noqa: F401
    import pyarrow.parquet

    def frames() -> Iterator[Any]:
        with pyarrow.parquet.ParquetFile(path) as file:
            stated = file.metadata
            groups = (stated.row_group(i).total_byte_size for i in range(stated.num_row_groups))
            if max(stated.num_rows * stated.num_columns, sum(groups)) > unpacked_limit(path):
                raise InputError(f"{path} unpacks past its limit of {unpacked_limit(path):,} bytes")
            rows = CELLS_AT_ONCE // stated.num_columns
            if stated.num_row_groups:
                first = stated.row_group(0)
                values = sum(first.column(i).num_values for i in range(first.num_columns))
                rows = min(rows, _VALUES_AT_ONCE * first.num_rows // values) if values else rows
            yield from file.iter_batches(rows + 1)

    return _from_frames(path, "Parquet", frames, tell)


def read_records(path: Path, records: Iterable[Any], tell: Tell) -> Source:
    """Reads JSON as a table. Each part of `records` holds a list of rows, or columns."""
    import pandas as pd

    def frames() -> Iterator[Any]:
        for part in records:
            frame = pd.DataFrame(part, dtype=object)
            named = all(isinstance(name, str) for name in frame)
            if not named or frame.map(pd.api.types.is_list_like).all().all():
                raise ValueError("it must hold objects with a value for each column")
            yield frame

    return _from_frames(path, "a table in JSON", frames, tell)


def _from_frames(path: Path, what: str, frames: Callable[[], Iterator[Any]], tell: Tell) -> Source:
    def read() -> Iterator[dict[str, FrameColumn]]:
        return (frame_columns(frame, str(path), tell) for frame in frames())

    parts = Reread(lambda: report_damage(path, what, read))
    first_part: dict[str, FrameColumn] = next(iter(parts), {})
    if not first_part:
        raise InputError(f"{path} is empty")
    header, declared = tuple(first_part), tuple(each.declared for each in first_part.values())

    def chunks() -> Iterator[Chunk]:
        first = 1
        for part in filter(None, parts):
            # Lists that are all null have no length, so they have not become several columns.
            filled = {name for name, (cells, _) in part.items() if cells.null_count < len(cells)}
            if new := filled - set(header):
                raise InputError(f"{path} has the column {min(new)!r} only after row {first - 1:,}")
            places = range(first, first := first + len(next(iter(part.values())).cells))
            absent = pa.nulls(len(places), pa.float64())
            yield Chunk([part[n].cells if n in part else absent for n in header], None, places)

    return Source(
        name=str(path),
        form="table",
        chunks=chunks,
        header=header,
        declared=declared,
        width=len(header),
    )


def report_damage(path: Path, what: str, read: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    try:
        yield from read()
    except InputError:
        raise
    except Exception as error:  # each library has its own kinds
        raise InputError(f"{path} is not {what}: {str(error).partition(chr(10))[0]}") from None
