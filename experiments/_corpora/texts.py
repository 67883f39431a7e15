"""Reads a table of texts and labels."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from nesyjax.core.labels import Label, label_array
from nesyjax.core.records import Examples
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.source import Tell
from nesyjax.data.schema.labels import require_classes
from nesyjax.data.schema.layout import match_schema
from nesyjax.data.schema.records import Schema
from nesyjax.errors import InputError

_LABEL_NAMES = (*LABEL_NAMES, "intent", "category")


def read_texts(path: Path, text: str | None, label: str | None, tell: Tell) -> Examples:
    """Reads the table. `text` and `label` name or number columns that cannot be guessed."""
    source = open_source(
        path, None, tell, label=label, keep=[text] if text else [], kind="text", decimal="."
    )
    usual = [name for name in source.header or () if name.casefold() in _LABEL_NAMES]
    if source.form != "table" or source.width < 2:
        raise InputError(f"{path} must be a table with a column of texts and one of labels")
    options = source.options._replace(label=label or next(iter(usual), None))
    texts: list[str] = []
    labels: list[Label] = []
    for chunk in match_schema(
        Schema(kind="text"), dataclasses.replace(source, options=options), True
    ).chunks():
        if "" in chunk.x:
            raise InputError(f"{source.at(chunk.places[chunk.x.index('')])} has no text")
        texts += chunk.x
        labels += chunk.labels or ()
    for line in source.audit.report(source.name):
        tell(line)
    require_classes(collections.Counter(labels), source.name)
    return Examples(np.array(texts, object), label_array(labels))
