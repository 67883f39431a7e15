"""A data set's rows as its files have them, so that a `Model` can read any part of them."""

import collections
import dataclasses
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments._folders.files import Files
from nesyjax.core.labels import Label
from nesyjax.core.records import Examples
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.readers.cells import as_text
from nesyjax.data.readers.source import Chunk, Source, Tell
from nesyjax.data.schema.labels import class_numbers, extend_labels, keep_labelled, require_classes
from nesyjax.data.schema.layout import find_first_layout
from nesyjax.data.streams.splits import VALIDATION_FRACTION, hold_out
from nesyjax.errors import InputError


class Row(NamedTuple):
    x: Any  # a table's cells, with the label among them, or a series
    label: Label
    place: Any


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some rows of one file.

    Attributes:
        file: as its reader gave it.
        label: its label column, as `Model.learn` takes it.
        rows: not yet encoded.
    """

    file: Source
    label: str | None
    rows: Sequence[Row]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> list[Label]:
        return [row.label for row in self.rows]

    def where(self, chosen: np.ndarray) -> "Rows":
        return dataclasses.replace(self, rows=list(itertools.compress(self.rows, chosen)))

    def source(self) -> Source:
        """Returns a source that reads as if the file held only these rows."""
        x, labels, places = zip(*self.rows, strict=True)
        chunk = Chunk(x, labels, places)
        if self.file.form == "table":
            columns = itertools.zip_longest(*x, fillvalue="")
            chunk = Chunk(list(map(as_text, columns)), None, places)
        options = self.file.options._replace(label=self.label)
        return dataclasses.replace(self.file, chunks=lambda: iter([chunk]), options=options)


class DataSet(NamedTuple):
    """Training and test rows, the sorted training labels, and where the test rows come from."""

    train: Rows
    test: Rows
    labels: tuple[Label, ...]
    split: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to read one data set.

    Attributes:
        files: where it is.
        kind: "series" or "table".
        label: its label column, if the user named one.
        train_rows: without a test file, this many rows train and the rest test.
        test_fraction: with neither, the share of each class that the seed holds out.
        validation: test on a part of the training rows instead.
        tell: gets the readers' notices.
    """

    files: Files
    kind: str
    label: str | None
    train_rows: int | None
    test_fraction: float
    validation: bool
    tell: Tell

    def load(self, seed: int) -> DataSet:
        train = self._read(self.files.train)
        require_classes(collections.Counter(train.labels), train.file.name)
        if self.files.test:
            test = self._read(self.files.test)
            split = "its test file"
        elif self.train_rows:
            if self.train_rows >= len(train):
                raise InputError(
                    f"{self.files.train} has {len(train)} rows, so --train_rows leaves none to test"
                )
            first = np.arange(len(train)) < self.train_rows
            train, test = train.where(first), train.where(~first)
            split = "its last rows"
        else:
            train, test = _hold_out_rows(train, self.test_fraction, seed)
            split = f"{self.test_fraction:.0%} held out"
        if self.validation:
            train, test = _hold_out_rows(train, VALIDATION_FRACTION, seed)
            split = "validation rows"
        labels = extend_labels((), train.labels)
        known = class_numbers(labels, test.labels) >= 0
        if not known.any():
            raise InputError(f"{test.file.name}: no test row has a label of the training rows")
        if not known.all():
            self.tell(f"{test.file.name}: left out {(~known).sum()} test rows of untrained labels")
        return DataSet(train, test.where(known), labels, split)

    def checksum(self) -> list[int]:
        return [zlib.crc32(path.read_bytes()) for path in self.files if path]

    def _read(self, path: Path) -> Rows:
        source = open_source(path, None, self.tell, label=self.label, kind=self.kind)
        return read_rows(source, self.label)


def read_rows(source: Source, label: str | None) -> Rows:
    column = None
    if source.form == "table":
        label = label or (None if source.header else "1")  # or predicting would have to guess
        source = dataclasses.replace(source, options=source.options._replace(label=label))
        column = find_first_layout(source, False, []).label
        label = label or str((column or 0) + 1)

    def chunks() -> Iterator[Chunk]:
        for chunk in source.chunks():
            yield chunk if column is None else chunk._replace(labels=chunk.x[column].to_pylist())

    rows: list[Row] = []
    for x, labels, places, *_ in keep_labelled(
        dataclasses.replace(source, chunks=chunks), False
    ).chunks():
        examples = x if column is None else zip(*(each.tolist() for each in x), strict=True)
        rows += map(Row, examples, labels or (), places)
    for line in source.audit.report(source.name):
        source.tell(line)
    if not rows:
        raise InputError(f"{source.name} holds no examples")
    return Rows(source, label, rows)


def _hold_out_rows(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    classes = class_numbers(extend_labels((), rows.labels), rows.labels)
    numbers = np.arange(len(rows))
    held = np.isin(numbers, hold_out(Examples(numbers, classes), fraction, seed).test.x)
    return rows.where(~held), rows.where(held)
