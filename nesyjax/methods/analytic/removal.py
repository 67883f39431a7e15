"""Takes classes and examples out of `analytic` again, on the host."""

import dataclasses
from typing import Any

import jax
import numpy as np

from nesyjax.core.batching import chunks_of, resize
from nesyjax.core.inputs import as_examples, features_of
from nesyjax.core.labels import Label
from nesyjax.core.readout import label_capacity
from nesyjax.core.records import Examples, State
from nesyjax.errors import InputError
from nesyjax.features.feature_map import FeatureMap
from nesyjax.methods.analytic import kernels
from nesyjax.methods.closed_form.skeleton import BATCH, map_class_rows
from nesyjax.statistics.held_out import rescale_calibration
from nesyjax.statistics.sums import Sums, remove_class

_LEFT_OVER = 0.01  # of the root of all squares: more than rounding leaves of an emptied class
_NOT_LEARNT = "these examples are not all among those learnt, so they cannot be unlearnt"


def forget(feature_map: FeatureMap, state: State, label: Label) -> State:
    (row,) = _learnt_rows(state, [label], "forget")
    return _solve_again(feature_map, state, remove_class(state.memory.statistics, row), [row])


def unlearn(
    feature_map: FeatureMap, half_life: float | None, state: State, examples: Examples
) -> State:
    if half_life is not None:
        raise InputError("with a half_life, how far an example has faded is unknown; use forget")
    x, labels = as_examples(examples, state.syllabus.spec)
    rows = _learnt_rows(state, labels, "unlearn")
    sums = state.memory.statistics
    left = np.asarray(sums.counts) - np.bincount(rows, minlength=len(sums.counts))
    if (left < 0).any():
        raise InputError(f"{_NOT_LEARNT}: a class has fewer examples than would be taken out")
    for batch, y in chunks_of((features_of(x), rows.astype(np.int32) + 1), BATCH):
        features = kernels.batch_features(feature_map, state.memory.feature_params, batch, y - 1)
        sums = jax.block_until_ready(kernels.remove_examples(sums, features, y - 1))
    emptied = [row for row in np.unique(rows).tolist() if left[row] == 0]
    left_over = np.linalg.norm(np.asarray(sums.class_sums)[emptied])
    if left_over > _LEFT_OVER * np.sqrt(np.sum(sums.magnitudes)):
        raise InputError(_NOT_LEARNT)
    return _solve_again(feature_map, state, sums, emptied)


def _learnt_rows(state: State, labels: Any, purpose: str) -> np.ndarray:
    syllabus = state.syllabus
    if syllabus.in_task:
        raise InputError(f"{purpose} takes a state between tasks: call end_task first")
    rows = syllabus.indices(labels)
    if (unknown := ~np.isin(rows, syllabus.seen)).any():
        label = np.asarray(labels, object)[unknown][0]
        raise InputError(f"cannot {purpose} the label {label!r}, which has not been learnt")
    return rows


def _solve_again(feature_map: FeatureMap, state: State, sums: Sums, gone: list[int]) -> State:
    """Solves without the classes that are gone. Later labels move up, and empty tasks go too."""
    old = state.syllabus
    kept = [row for row in range(len(old.labels)) if row not in gone]
    new_row = {row: place for place, row in enumerate(kept)}
    tasks = (tuple(new_row[row] for row in task if row in new_row) for task in old.tasks)
    syllabus = dataclasses.replace(
        old, labels=tuple(old.labels[row] for row in kept), tasks=tuple(filter(None, tasks))
    )
    if not syllabus.tasks:
        raise InputError("no class would be left; start a new model instead")
    memory = map_class_rows(
        lambda rows: resize(np.asarray(rows)[kept], label_capacity(syllabus)),
        state.memory._replace(statistics=sums, solution=None),
        kernels.CLASS_FIELDS,
    )
    posterior, _ = kernels.solve_posterior(feature_map, memory.statistics)
    if not np.isfinite(posterior.weights).all():  # the sums are those of no data
        raise InputError(_NOT_LEARNT)
    error = max(float(posterior.residual_error), kernels.LEAST_ERROR)
    gain = float(state.memory.solution.residual_error) / error
    calibration = rescale_calibration(memory.calibration, gain)
    return State(syllabus, memory._replace(solution=posterior, calibration=calibration))
