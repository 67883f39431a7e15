"""Maps users' labels, as they wrote them, to the indices that a learner knows them by."""

import dataclasses
import decimal
import itertools
import re
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nesyjax.core.inputs import take
from nesyjax.core.labels import Label
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.errors import InputError

MAX_CLASSES = 2000  # in one task
_MISSING_LABELS = frozenset(("", *"? NA N/A n/a #N/A <NA> NaN nan NULL null inf".split()))  # noqa: SIM905
# A label that is compared by its value, so that 1, 1.0 and 1,0 are one class.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,00?)([eE][-+]?\d{1,3})?", re.ASCII)


def label_key(label: Label, as_text: bool = False) -> Hashable:
    """Returns a key shared by labels that are equal as numbers or truth values, or look alike."""
    text = unicodedata.normalize("NFC", str(label))
    if as_text:
        return text
    if _NUMBER.fullmatch(text):
        return decimal.Decimal(text.replace(",", "."))
    return text.lower() if text.lower() in ("true", "false") else text


def keep_labelled(source: Source, column: int | None, as_text: bool) -> Source:
    """Returns the source's examples that have a label. A table's labels may be in a `column`."""
    # A folder's name is always meant.
    missing = ("",) if as_text or source.form == "image" else _MISSING_LABELS

    def chunks() -> Iterator[Chunk]:
        skipped = kept = 0
        spellings: set[Label] = set()
        for chunk in source.chunks():
            if chunk.labels is None and column is None:
                raise InputError(f"{source.name} has no labels: {source.unlabelled}")
            given = chunk.x[column].tolist() if chunk.labels is None else chunk.labels
            labels = [each if isinstance(each, str) else _as_label(each) for each in given]
            has = np.array([each not in missing for each in labels], bool)
            spellings.update(itertools.compress(labels, ~has))
            skipped, kept = skipped + int((~has).sum()), kept + int(has.sum())
            if has.any():
                yield _select_rows(source, chunk._replace(labels=labels), has)
        words = sorted(map(str, spellings - {""}))
        hint = f"; if {words[0]} is a class, pass --text-labels" if words else ""
        if skipped and not kept:
            raise InputError(f"{source.at(chunk.places[0])} has no label, nor has any other{hint}")
        if skipped:
            source.tell(f"{source.name}: skipped {skipped:,} of its rows, with no label{hint}")

    return dataclasses.replace(source, chunks=chunks)


def require_classes(counts: Mapping[Label, int], name: str, as_text: bool = False) -> None:
    """Refuses labels that are measurements or names of rows. `counts` has each one's examples."""
    keys: set[Any] = {label_key(label, as_text) for label in counts}
    fractions = sum(not isinstance(key, str) and key != key.to_integral() for key in keys)
    examples = sum(counts.values())
    most = examples * (0.9 if fractions < 10 else 0)
    numbers = not any(isinstance(key, str) for key in keys)
    if len(keys) > MAX_CLASSES or (numbers and len(keys) > max(most, 9)):
        raise InputError(
            f"{name} has {len(keys)} different labels in {examples} examples, which cannot be "
            f"classes (numbers must repeat, and the limit is {MAX_CLASSES} a task); name the right "
            "column by --label"
        )


def extend_labels(
    known: tuple[Label, ...], labels: Sequence[Label], as_text: bool = False
) -> tuple[Label, ...]:
    """Adds each new class in its first spelling: numbers in rising order, and then text."""
    spellings: dict[Any, Label] = {}
    for label in dict.fromkeys(labels):
        spellings.setdefault(label_key(label, as_text), label)
    new = set(spellings) - {label_key(label, as_text) for label in known}
    return (*known, *(spellings[key] for key in sorted(new, key=lambda k: (isinstance(k, str), k))))


def class_numbers(
    known: Sequence[Label], labels: Sequence[Label], as_text: bool = False
) -> np.ndarray:
    """Returns each label's index in `known`, or -1. An exact spelling wins over an equal value."""
    place = {label_key(label, as_text): index for index, label in enumerate(known)}
    spelt = {str(label): index for index, label in enumerate(known)}
    found = {
        label: spelt.get(str(label), place.get(label_key(label, as_text), -1))
        for label in set(labels)
    }
    return np.array([found[label] for label in labels])


def report_doubtful_labels(
    source: Source, counts: Mapping[Label, int], known: Sequence[Label], as_text: bool
) -> None:
    """Gives notice of labels that may be typos. `known` has the model's classes and this task's."""
    lone = [label for label in counts if counts[label] == 1]
    if lone and sum(counts.values()) > 10 * len(counts):
        source.tell(f"{source.name}: only one example has the label {lone[0]!r}")
    by_number: dict[Any, Label] = {}
    for label in counts:
        key = label_key(label, as_text)
        if not isinstance(key, str) and (first := by_number.setdefault(key, label)) != label:
            source.tell(
                f"{source.name}: the labels {first!r} and {label!r} are one number, and so one "
                "class; --text-labels on a model's first task keeps them apart"
            )
            break
    by_letters: dict[str, Label] = {}
    for label in known:
        if (first := by_letters.setdefault(str(label).casefold(), label)) != label in counts:
            source.tell(
                f"{source.name}: {first!r} and {label!r} differ only in case, and are two classes"
            )
            break


def _as_label(value: Any) -> Label:
    if isinstance(value, int | float):
        return value if np.isfinite(float(value)) else ""
    return "" if value is None or str(value) in ("<NA>", "NaT") else str(value)


def _select_rows(source: Source, chunk: Chunk, chosen: np.ndarray) -> Chunk:
    if chosen.all():
        return chunk
    rows: Any = np.flatnonzero(chosen)
    if source.form == "table":
        x = [column.take(rows) for column in chunk.x]
    else:
        x = take(chunk.x, rows) if source.form == "percepts" else [chunk.x[row] for row in rows]
    return Chunk(x, *([each[row] for row in rows] for each in (chunk.labels or (), chunk.places)))
