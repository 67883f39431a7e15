"""Writes a model's answers as CSV."""

import csv
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nesyjax.cli.output import is_formula, tell
from nesyjax.core.answers import Answers
from nesyjax.core.records import Probabilities
from nesyjax.model.model import Model
from nesyjax.readers.source import Chunk


def print_predictions(
    model: Model, options: Namespace, parts: Iterable[tuple[Chunk, Answers, Probabilities]]
) -> None:
    ranks = range(2, min(options.top, len(model.labels)) + 1)
    formulas: list[str] = []
    kind = model._require_learnt().encoding.kind
    with_files = kind == "percepts" or (kind == "image" and options.data.is_dir())

    def cell(text: object) -> str:
        if not is_formula(text := str(text)):
            return text
        formulas[:] = formulas or [text]
        return f"'{text}" if options.spreadsheet else text

    def cells(names: Sequence[object], numbers: np.ndarray) -> Iterable[str]:
        texts = {number: cell(names[number]) for number in np.unique(numbers).tolist()}
        return map(texts.__getitem__, numbers.tolist())

    # Through a file, so that a mistake in the last row prints no rows, in bounded memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="") as rows:
        # Excel splits at semicolons in many countries.
        quoting: Any = csv.QUOTE_ALL if options.spreadsheet else csv.QUOTE_MINIMAL
        writer = csv.writer(rows, lineterminator="\n", quoting=quoting)
        header = ["label", "confidence", "task", "novel", *["file"] * with_files]
        writer.writerow(header + [f"{name}_{rank}" for rank in ranks for name in header[:2]])
        for chunk, found, probabilities in parts:
            novel = np.where(found.novel, "true", "false") if found.novel is not None else None
            columns = [
                cells(model.labels, found.labels),
                map("{:.4f}".format, found.confidence.tolist()),
                cells(model.tasks, found.tasks),
                [""] * len(found.labels) if novel is None else novel.tolist(),
            ]
            blank = np.isnan(found.confidence)
            if with_files:
                columns.append(map(cell, chunk.places))
            if ranks:
                for rival in np.argsort(-probabilities, kind="stable").T[1 : ranks.stop - 1]:
                    own = probabilities[np.arange(len(rival)), rival].tolist()
                    columns += [cells(model.labels, rival), map("{:.4f}".format, own)]
            every: Iterable[Sequence[str]] = zip(*columns, strict=True)
            if blank.any():
                every = (
                    [""] * len(row) if empty else row
                    for row, empty in zip(every, blank, strict=True)
                )
            writer.writerows(every)
        rows.seek(0)
        shutil.copyfileobj(rows, sys.stdout)
    if formulas and not options.spreadsheet:
        tell(f"warning: a spreadsheet would run {formulas[0]!r} as a formula; see --spreadsheet")
