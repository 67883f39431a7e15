"""Arrays with a row for each label, and spare rows after them, as small learners keep them."""

from typing import Any

import jax
import numpy as np

from nesyjax.core.batching import resize
from nesyjax.core.readout import Readout, class_capacity, label_capacity, look_up, readout_of
from nesyjax.core.records import Syllabus


def with_room(rows: Any, syllabus: Syllabus) -> Any:
    return jax.tree.map(lambda array: resize(array, label_capacity(syllabus)), rows)


def seen_rows(rows: Any, syllabus: Syllabus) -> Any:
    """Those of the classes that some task has had."""
    return jax.tree.map(lambda array: np.asarray(array)[list(syllabus.seen)], rows)


def from_seen_rows(rows: Any, syllabus: Syllabus) -> Any:
    """The inverse of `seen_rows`."""

    def spread(array: np.ndarray) -> np.ndarray:
        wide = np.zeros((label_capacity(syllabus), *array.shape[1:]), array.dtype)
        wide[list(syllabus.seen)] = array
        return wide

    return jax.tree.map(spread, rows)


def rows_of_task(syllabus: Syllabus, y: Any) -> Any:
    """Each label index, or -1 if it is no class of the current task."""
    labels = np.arange(len(syllabus.labels), dtype=np.int32)
    return look_up(np.where(np.isin(labels, syllabus.tasks[-1]), labels, -1), y)


def task_classes(syllabus: Syllabus) -> np.ndarray:
    """The rows of the current task's classes, and then -1 up to a length that seldom changes."""
    return resize(np.array(syllabus.tasks[-1], np.int32), class_capacity(syllabus), -1)


def readout_for(syllabus: Syllabus, task: int | None) -> Readout:
    classes = syllabus.seen if task is None else syllabus.tasks[task]
    return readout_of(syllabus, classes, classes)
