"""Reads images or texts for a pretrained encoder, and gives their features."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.images import to_uint8
from nesyjax.data.readers.numbers import as_text, looks_numeric
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.features.pretrained.features import feature_parts
from nesyjax.model.classes import keep_labelled
from nesyjax.model.columns import INDEX_NAMES, ColumnLayout, find_column, find_layout
from nesyjax.model.encoding import Encoding

_LOOKED_AT = 1000  # rows, to tell which column holds the texts


def fit_encoder_input(encoder: Encoder, source: Source, label: str | None) -> Encoding:
    if encoder.side is not None:
        return Encoding(kind="image", shape=(encoder.side, encoder.side, 3))
    return Encoding(kind="text", layout=text_layout(source, label, None, needed=True))


def embed_source(
    encoder: Encoder, encoding: Encoding, source: Source, label: str | None, needed: bool
) -> Iterator[Chunk]:
    """Yields chunks of features, with their labels if those are `needed`."""
    if source.form != encoder.takes and (source.form, encoder.takes) != ("table", "text"):
        raise InputError(
            f"{source.name} holds {source.form} data; {encoder.name} takes {encoder.takes}s"
        )
    layout = text_layout(source, label, encoding.layout, needed)
    if needed:
        source = keep_labelled(source, layout and layout.label, encoding.text_labels)
    waiting: collections.deque[tuple[Any, Any, bool]] = collections.deque()

    def examples() -> Iterator[Any]:
        for x, labels, places, _ in source.chunks():
            if layout and layout.inputs:
                x = as_strings(x[layout.inputs[0]])
            elif source.form == "image" and isinstance(places[0], str):  # from files
                x = [to_uint8(each) if each.dtype.kind == "f" else each for each in x]
            for index, place in enumerate(places):
                blank = isinstance(x[index], str) and not x[index].strip()
                if blank and needed:
                    source.tell(f"{source.name}: some texts are empty, and count as any other")
                waiting.append((labels and labels[index], place, blank))
                try:
                    yield encoder.pipeline.inputs.check(x[index])
                except InputError as error:
                    raise InputError(f"{source.at(place)} {error}") from None

    empty = True
    for features in feature_parts(encoder, examples(), source.count):
        empty = False
        labels, places, blank = zip(*(waiting.popleft() for _ in features), strict=True)
        chunk = Chunk(features, labels, places)
        yield chunk if needed else chunk._replace(labels=None, blank=np.array(blank))
    if empty:
        raise InputError(f"{source.name} holds no examples")


def as_strings(cells: Any) -> list[str]:
    typed = isinstance(cells, np.ndarray)
    return ["" if typed and each in ("nan", "None") else each for each in as_text(cells).tolist()]


def text_layout(
    source: Source, label: str | None, first: ColumnLayout | None, needed: bool
) -> ColumnLayout | None:
    if source.form != "table":
        return None
    chunk, header = next(source.chunks()), source.header
    columns = [as_strings(cells[:_LOOKED_AT]) for cells in chunk.x]
    names = [name.casefold() for name in header or ()]
    usual = {*LABEL_NAMES, first and (first.label_name or "").casefold()}
    at = None
    if chunk.labels is None and len(columns) > 1 and (needed or header):
        if needed and label is None and len(columns) == 2 and usual.isdisjoint(names):
            variety = [(len(set(cells)), _count_words(cells)) for cells in columns]
            label = str(variety.index(min(variety)) + 1)
            source.tell(f"{source.name}: took column {label} for the labels; see --label")
        earlier = first and ColumnLayout(None, None, label_name=first.label_name)
        at = find_layout(source, label, False, earlier, needed).label
    text = _find_text_column(source, {i: each for i, each in enumerate(columns) if i != at}, first)
    if text == at:
        raise InputError(f"{source.name}: its texts and its labels cannot be the same column")
    if header is None:
        return ColumnLayout(at, [text])
    return ColumnLayout(at, [text], [header[text]], None if at is None else header[at])


def _find_text_column(
    source: Source, columns: dict[int, Sequence[str]], first: ColumnLayout | None
) -> int:
    """Picks the column to keep, or the first task's, or one called text, or else the wordiest."""
    header = source.header or ()
    if source.options.keep:
        return find_column(source, source.options.keep[0])
    wanted = first.names[0] if first and first.names else "text"
    for index in columns:
        if header and header[index].casefold() == wanted.casefold():
            return index
    if first and first.names and header and len(header) > 1:
        raise InputError(f"{source.name} lacks the model's column {wanted!r}")
    named_rows = {index for index, name in enumerate(header) if name.casefold() in INDEX_NAMES}
    scores = {index: _count_words(columns[index]) for index in columns.keys() - named_rows}
    if not any(words for words, _ in scores.values()):
        raise InputError(f"{source.name} has no column of texts")
    text = max(sorted(scores), key=scores.__getitem__)
    if len(columns) > 1:
        title = repr(header[text]) if header else text + 1
        source.tell(f"{source.name}: read the texts of column {title}; --keep names another")
    return text


def _count_words(cells: Sequence[str]) -> tuple[int, int]:
    """Counts words, and then characters, for scripts that have no spaces."""
    texts = [cell for cell in cells if not looks_numeric(cell)]
    return sum(len(text.split()) for text in texts), sum(map(len, texts))
