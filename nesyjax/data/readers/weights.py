"""Gives each example of a source its weight, from an array or from a column of its table."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from nesyjax.data.readers.cells import as_cells, parse_numbers
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.errors import InputError

_LARGEST = 1e12  # leaves float32 room for the sums


def attach_weights(source: Source, column: int | None, given: Any = None) -> Source:
    """Returns the source with `weights` in its chunks: those `given`, or else a column's."""
    if column is None and np.ndim(given) != 1:
        raise InputError("weights must be a column's name, or one number for each example")
    cells = as_cells(given) if column is None else None

    def chunks() -> Iterator[Chunk]:
        count = 0
        for chunk in source.chunks():
            start, count = count, count + len(chunk.places)
            own = chunk.x[column] if cells is None else cells[start:count]
            if len(own) < len(chunk.places):
                raise InputError(f"{source.name} has more examples than the {len(given):,} weights")
            weights = parse_numbers(own, source.decimal)[0]
            if (wrong := ~((weights >= 0) & (weights <= _LARGEST))).any():
                row = int(wrong.argmax())
                raise InputError(
                    f"{source.at(chunk.places[row])} has the weight {own[row].as_py()!r}, which is "
                    f"no number from 0 to {_LARGEST:g}"
                )
            yield chunk._replace(weights=weights.astype(np.float32))
        if cells is not None and count < len(cells):
            raise InputError(f"{source.name} has {count:,} examples but {len(cells):,} weights")

    return dataclasses.replace(source, chunks=chunks)
