"""Reads a table of texts and labels."""

import collections
from pathlib import Path

import numpy as np

from nesyjax.core.labels import Label, label_array
from nesyjax.core.records import Examples
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError
from nesyjax.model.classes import keep_labelled, require_classes
from nesyjax.model.embedding import as_strings, text_layout

_LABEL_NAMES = (*LABEL_NAMES, "intent", "category")


def read_texts(path: Path, text: str | None, label: str | None, tell: Tell) -> Examples:
    """Reads the table. `text` and `label` name or number columns that cannot be guessed."""
    source = open_source(path, None, tell, label=label, keep=[text] if text else [], kind="text")
    usual = [name for name in source.header or () if name.casefold() in _LABEL_NAMES]
    layout = text_layout(source, label or next(iter(usual), None), None, needed=True)
    if layout is None or layout.label is None or not layout.inputs:
        raise InputError(f"{path} must be a table with a column of texts and one of labels")
    texts: list[str] = []
    labels: list[Label] = []
    for x, own, places, _ in keep_labelled(source, layout.label, as_text=False).chunks():
        if "" in (found := as_strings(x[layout.inputs[0]])):
            raise InputError(f"{source.at(places[found.index('')])} has no text")
        texts += found
        labels += own or ()
    require_classes(collections.Counter(labels), source.name)
    return Examples(np.array(texts, object), label_array(labels))
