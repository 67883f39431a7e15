"""KANDY's curricula of yes-or-no tasks (Lorello, Lippi and Melacci, 2024), from a user's folder."""

import csv
import io
import warnings
from pathlib import Path
from typing import NamedTuple

from nesyjax.data.readers.text import Text
from nesyjax.errors import InputError

SPLITS = ("train", "val", "test")
_HOME = "https://github.com/continual-nesy/KANDYBenchmark"


class Sample(NamedTuple):
    path: Path
    task: int
    label: int


def kandy_samples(folder: Path, split: str) -> list[Sample]:
    """Returns a split's samples, without those that the curriculum leaves unsupervised."""
    index = folder / split / "annotations.csv"
    if not index.is_file():
        raise InputError(
            f"{index} does not exist; --data_dir must be one curriculum of KANDY, such as "
            f"kandy/easy, with the folders {', '.join(SPLITS)}. See {_HOME}"
        )
    try:
        rows = list(csv.DictReader(io.StringIO(Text(index, None, warnings.warn).whole())))
        return [
            Sample(index.parent / row["filename"], int(row["task_id"]), int(row["label"]))
            for row in rows
            if split != "train" or row.get("supervised", "1").casefold() in ("1", "true")
        ]
    except (csv.Error, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{index} must give each filename a whole task_id and label: {error}"
        ) from None
