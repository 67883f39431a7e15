"""Turns a model's later data into inputs like those of its first task."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from nesyjax.core.percepts import UNSTATED, NamedObjects, Vocabulary
from nesyjax.data.readers.images import FLOAT_WHITE
from nesyjax.data.readers.numbers import find_missing, parse_numbers
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.errors import InputError
from nesyjax.model.cells import Column, encode_columns, input_columns, parse_column
from nesyjax.model.classes import keep_labelled
from nesyjax.model.columns import (
    INDEX_NAMES,
    ColumnLayout,
    find_layout,
    find_positions,
    join_titles,
)
from nesyjax.model.resampling import (
    choose_image_shape,
    resample_image,
    resample_series,
    trim_series,
)
from nesyjax.model.roles import TEXT_ADVICE, fill_columns, fit_columns, group_by_role
from nesyjax.scenes.graphs.names import Names, align_names, extend_names

MAX_LENGTH = 2**14  # longer series are resampled to it
_SHORTEST_SERIES = 32  # columns; a narrower table is not taken for series
_SMOOTH = 0.4  # the lag-1 autocorrelation above which rows are taken for series
_VALUES_AT_ONCE = 2**23  # bounds memory


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoding:
    """The way of reading data that the first task fixed. All its fields are JSON values.

    Attributes:
        kind: of data.
        shape: of one series or image.
        layout: of the first table.
        columns: how each of its inputs is read.
        white: the value of a white pixel in an array of floats. In 16 bits it is 65,535, and in
            other whole numbers 255.
        decimal: the mark of the first table's numbers.
        text_labels: labels are compared as text, and never as numbers.
        one_white: image files of floats share `white`. In release 0.1 each had its own.
        names: of the attributes and relations of scenes, if they came with any. Tasks add to them.
        categories: likewise, the name of each of COCO's ids.
    """

    kind: Literal["table", "series", "image", "text", "percepts"]
    shape: tuple[int, ...] = ()
    layout: ColumnLayout | None = None
    columns: Sequence[Column] = ()
    white: float = 1.0
    decimal: str = ""
    text_labels: bool = False
    one_white: bool = True
    names: Names | None = None
    categories: Mapping[str, str] = dataclasses.field(default_factory=dict)


def fit_encoding(
    source: Source, label: str | None, kind: str | None, largest_side: int
) -> Encoding:
    if source.form == "text":
        raise InputError(f"{source.name} holds texts; {TEXT_ADVICE}")
    if kind not in (None, source.form) and (kind, source.form) != ("series", "table"):
        raise InputError(f"{source.name} holds {source.form} data, which cannot be read as {kind}")
    if source.form == "percepts":
        return _extend_names(Encoding(kind="percepts"), source)
    if source.form == "image":
        found = [
            (x.shape, x.dtype.kind == "f" and x.max() > FLOAT_WHITE)
            for c in source.chunks()
            for x in c.x
        ]
        shape = choose_image_shape((shape for shape, _ in found), largest_side)
        return Encoding(kind="image", shape=shape, white=255.0 if any(b for _, b in found) else 1.0)
    layout = _find_table_layout(source, label, None, needed=True)
    source = keep_labelled(source, layout and layout.label, source.options.text_labels)
    if layout and kind is None and _looks_like_series(source, layout):
        source.tell(f"{source.name}: read each row as a series; --kind=table would not")
    elif layout and kind != "series":
        columns = fit_columns(source, layout)
        return Encoding(kind="table", layout=layout, columns=columns, decimal=source.decimal)
    if layout and layout.inputs and layout.names and layout.names[0].casefold() in INDEX_NAMES:
        source.tell(f"{source.name}: left out {layout.title(0)}, as it names the series")
        layout = layout._replace(inputs=layout.inputs[1:], names=layout.names[1:])
    if layout and (dropped := find_positions(source, layout, source.options.drop)):
        kept = [i for i in range(len(layout.inputs or ())) if i not in dropped]
        inputs = layout.inputs and [layout.inputs[i] for i in kept]
        names = layout.names and [layout.names[i] for i in kept]
        layout = layout._replace(inputs=inputs, names=names)
    shapes = {
        trim_series(x).shape
        for chunk in source.chunks()
        for x in _read_series(source, chunk, layout)
    }
    if not shapes:
        raise InputError(f"{source.name} holds no series")
    if layout and not layout.names and len(shapes) > 1:
        layout = layout._replace(inputs=None)  # so that any length will do
    length = min(max(max(shapes)[0], 1), MAX_LENGTH)
    channels = min(channels for _, channels in shapes)
    return Encoding(kind="series", shape=(length, channels), layout=layout, decimal=source.decimal)


def update_encoding(encoding: Encoding, source: Source, label: str | None) -> Encoding:
    """Adds a later task's new names, and any columns that it first fills. The width stays."""
    if encoding.kind == source.form == "percepts":
        return _extend_names(encoding, source)
    waiting = [
        i
        for i, each in enumerate(encoding.columns)
        if each.reserved and not (each.is_read or each.reason)
    ]
    quiet = dataclasses.replace(source, tell=lambda _: None)  # `encode_source` tells of the layout
    if not waiting or not (layout := _find_table_layout(quiet, label, encoding, needed=True)):
        return encoding
    if layout.names and encoding.layout and (first := encoding.layout.names):
        # Another column stands in for one that the table lacks.
        waiting = [i for i in waiting if layout.names[i].casefold() == first[i].casefold()]
    columns = fill_columns(
        keep_labelled(source, layout.label, encoding.text_labels), layout, encoding.columns, waiting
    )
    return dataclasses.replace(encoding, columns=columns)


def column_roles(encoding: Encoding) -> dict[str, list[str]]:
    if not (layout := encoding.layout):
        return {}
    found = group_by_role(layout, enumerate(encoding.columns))
    if encoding.kind != "table" and layout.inputs:
        titles = map(layout.title, range(len(layout.inputs)))
        found = {f"read as {encoding.kind}": [each.removeprefix("column ") for each in titles]}
    if layout.label is None:
        return found
    return {
        "label": [repr(layout.label_name) if layout.label_name else str(layout.label + 1)]
    } | found


def encode_source(
    encoding: Encoding, source: Source, label: str | None, needed: bool
) -> Iterator[Chunk]:
    """Yields chunks whose `x` is one array or `Percepts`, with labels if those are `needed`."""
    if source.form != encoding.kind and (source.form, encoding.kind) != ("table", "series"):
        raise InputError(f"{source.name} holds {source.form} data; the model takes {encoding.kind}")
    layout = _find_table_layout(source, label, encoding, needed)
    if needed:
        source = keep_labelled(source, layout and layout.label, encoding.text_labels)
    empty = True
    for chunk in source.chunks():
        empty = False
        if layout and not needed:
            chunk = chunk._replace(blank=_find_blank_rows(chunk, layout))
        if layout and encoding.kind == "table":
            yield chunk._replace(x=encode_columns(source, chunk, layout, encoding.columns))
        elif encoding.kind == "percepts":
            objects = chunk.x.objects
            if encoding.names:
                objects = align_names(objects, encoding.names)
                _report_new_names(source, encoding.names.vocabulary, objects.vocabulary)
            yield chunk._replace(x=chunk.x._replace(objects=objects))
        else:
            yield from _resample_chunk(encoding, source, layout, chunk)
    if empty:
        raise InputError(f"{source.name} holds no examples")


def _find_blank_rows(chunk: Chunk, layout: ColumnLayout) -> np.ndarray:
    blank = np.ones(len(chunk.places), bool)
    for cells in input_columns(chunk, layout):
        if blank.any():
            blank &= find_missing(cells)
    return blank


def _report_new_names(source: Source, known: Vocabulary, found: Vocabulary) -> None:
    new = [
        f"{name} = {value}"
        for name, values in found.items()
        for value in values[len(known.get(name, ())) :]
        if value != UNSTATED
    ]
    if new:
        source.tell(f"{source.name}: the model has learnt nothing of {join_titles(new)}")


def _extend_names(encoding: Encoding, source: Source) -> Encoding:
    objects = next(source.chunks()).x.objects
    if not isinstance(objects, NamedObjects):
        return encoding
    categories = {**encoding.categories, **source.categories}
    names = extend_names(encoding.names, objects)
    return dataclasses.replace(encoding, names=names, categories=categories)


def _find_table_layout(
    source: Source, label: str | None, earlier: Encoding | None, needed: bool
) -> ColumnLayout | None:
    if source.form != "table":
        return None
    chunk = next(source.chunks())
    first = earlier.layout if earlier else None
    apart = chunk.labels is not None
    if source.header is None and label is None:
        # Unlike a file of text, an array is not taken to start with its labels.
        apart = apart or source.place == "row"
        if first and first.inputs is None and not needed:  # the width cannot tell
            apart = apart or bool((parse_numbers(chunk.x[0], source.decimal)[0] % 1 > 0).any())
            if not apart:
                source.tell(f"{source.name}: took each row's first value for a label")
    read = zip((first and first.names) or (), earlier.columns if earlier else (), strict=False)
    optional = [name for name, column in read if not column.is_read]
    return find_layout(source, label, apart, first, needed, optional)


def _resample_chunk(
    encoding: Encoding, source: Source, layout: ColumnLayout | None, chunk: Chunk
) -> Iterator[Chunk]:
    def one(x: np.ndarray, place: Any) -> np.ndarray:
        if encoding.kind == "series":
            return resample_series(x, encoding.shape, source.at(place))
        white = (
            65535 if x.dtype == np.uint16 else {"f": encoding.white, "b": 1}.get(x.dtype.kind, 255)
        )
        if isinstance(place, str) and x.dtype.kind == "f" and not encoding.one_white:
            white = 1 if x.max() <= 1 else 255
        if white == 1 and x.max() > 32:
            raise InputError(f"{source.at(place)} reaches {x.max():g}; floats must run from 0 to 1")
        if x.shape[2] == 4 != encoding.shape[2]:
            x = white + (x[..., :3] - float(white)) * (x[..., 3:] / white)
        return resample_image(x, encoding.shape, source.at(place)) / np.float32(white)

    examples = _read_series(source, chunk, layout) if encoding.kind == "series" else chunk.x
    size = max(_VALUES_AT_ONCE // int(np.prod(encoding.shape)), 1)
    for start in range(0, len(examples), size):
        rows = slice(start, start + size)
        x = np.stack(list(map(one, examples[rows], chunk.places[rows])))
        yield Chunk(x, *(None if each is None else each[rows] for each in chunk[1:]))


def _read_series(source: Source, chunk: Chunk, layout: ColumnLayout | None) -> Any:
    if layout is None:
        return chunk.x
    columns = enumerate(input_columns(chunk, layout))
    values = [parse_column(source, chunk, layout.title(index), cells) for index, cells in columns]
    series = np.array(values).reshape(-1, len(chunk.places)).T[..., None]
    return series if chunk.blank is None else np.where(chunk.blank[:, None, None], 0, series)


def _looks_like_series(source: Source, layout: ColumnLayout) -> bool:
    """Tests for long rows of numbers with like neighbours, and not mostly blank as pixels are."""
    if source.is_series or len(layout.inputs or ()) < _SHORTEST_SERIES:
        return source.is_series
    columns = [
        parse_numbers(c[:500], source.decimal) for c in input_columns(next(source.chunks()), layout)
    ]
    x = np.ma.masked_invalid(np.array([values for values, _ in columns]))
    if any(text.mean() > 0.5 for _, text in columns) or not x.count():
        return False
    pixels = (x == x.min()).mean() > 0.05
    spreads = x.std(axis=1).compressed()
    one_unit = np.quantile(spreads, 0.1) >= spreads.max() / 20
    x = x - x.mean(axis=0)
    return bool(one_unit and not pixels and (x[1:] * x[:-1]).sum() > _SMOOTH * (x**2).sum())
