"""Writes a model's answers as CSV."""

import itertools
import shutil
import sys
import tempfile
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nesyjax.cli.output import tell
from nesyjax.evaluation.reports.markup import is_formula, to_csv_cell
from nesyjax.model.asking import Answered
from nesyjax.model.model import Model

_STEPS = 10_000  # of a confidence, which has four decimals


def print_predictions(model: Model, options: Namespace, parts: Iterator[Answered]) -> None:
    """Prints a CSV row for each example. Each distinct cell is formatted only once, for speed."""
    ranks = range(2, min(options.top, len(model.labels)) + 1)
    formulas: list[str] = []
    kind, first = model._require_learnt().schema.kind, next(parts)
    named = kind == "image" and isinstance(first[0].places[0], str)  # an array's are numbered
    many = named and (options.data.is_dir() or zipfile.is_zipfile(options.data))
    with_files = kind == "percepts" or many

    def cell(value: object) -> str:
        if not formulas and is_formula(value):
            formulas.append(str(value))
        # Excel splits at semicolons in many countries, so it gets quotes around every cell.
        return to_csv_cell(value, raw=options.raw, quoted=options.spreadsheet)

    def cells(names: Sequence[object], numbers: np.ndarray) -> pa.Array:
        used, places = np.unique(numbers, return_inverse=True)
        return pa.array([cell(names[number]) for number in used.tolist()]).take(places)

    shares = pa.array([cell(f"{step / _STEPS:.4f}") for step in range(_STEPS + 1)])

    def confidences(values: np.ndarray) -> pa.Array:
        return shares.take(np.rint(np.nan_to_num(values.astype(float)) * _STEPS).astype(int))

    # Through a file, so that a mistake in the last row prints no rows, in bounded memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as rows:
        header = ["label", "confidence", "task", "novel", *(["file"] if with_files else [])]
        header += [f"{name}_{rank}" for rank in ranks for name in header[:2]]
        header += ["novelty"] if options.novelty else []
        print(*map(cell, header), sep=",", file=rows)
        for chunk, found, probabilities, novelty in itertools.chain([first], parts):
            every = np.arange(len(found.labels))
            novel = np.zeros_like(every) if found.novel is None else 1 + found.novel
            columns = [cells(model.labels, found.labels), confidences(found.confidence)]
            columns += [cells(model.tasks, found.tasks), cells(("", "false", "true"), novel)]
            if with_files:
                columns.append(cells(chunk.places, every))
            for rival in (
                np.argsort(-probabilities, kind="stable").T[1 : ranks.stop - 1] if ranks else ()
            ):
                columns += [cells(model.labels, rival), confidences(probabilities[every, rival])]
            if options.novelty:  # a score just above 0 must not be printed as 0
                steps = np.ceil(np.nan_to_num(np.asarray(novelty, float)) * _STEPS) + 0.0
                steps, places = np.unique(steps, return_inverse=True)
                columns.append(cells([f"{step / _STEPS:.4f}" for step in steps], places))
            lines = pc.binary_join_element_wise(*columns, ",")
            lines = pc.if_else(np.isnan(found.confidence), "," * (len(header) - 1), lines)
            print("\n".join(lines.to_numpy(zero_copy_only=False)), file=rows)
        rows.seek(0)
        shutil.copyfileobj(rows, sys.stdout)
    if formulas and not (options.raw or options.spreadsheet):
        tell(
            f"text such as {formulas[0]!r} has an apostrophe before it, so that no spreadsheet "
            "runs it as a formula; --raw prints it as it is"
        )
