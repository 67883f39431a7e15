"""One `Model`'s way through a data set: a call of `learn` for each task, as a user would make."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from experiments._folders.rows import DataSet
from experiments._launch.class_splits import Split
from nesyjax.core.records import Scenario
from nesyjax.data.schema.labels import class_numbers
from nesyjax.evaluation.results import Run, overall_accuracies
from nesyjax.evaluation.trial import count_bytes
from nesyjax.model.model import Model
from nesyjax.statistics.calibration import calibration_error, calibration_gaps

SCENARIOS = ("task", "class")  # those in which `Model.predict` answers row by row


class _Scored(NamedTuple):
    """The test rows of some tasks, after one task."""

    tasks: np.ndarray
    right: np.ndarray
    confidence: np.ndarray
    seconds: float

    def accuracy(self, task: int) -> float | None:
        own = self.right[self.tasks == task]
        return float(own.mean()) if len(own) else None


def run_model(
    model: Model, data: DataSet, split: Split, scenarios: Sequence[Scenario], evaluate: str
) -> list[Run]:
    """Returns a run for each scenario. The model's encoding sees only the tasks so far."""
    task_of = np.zeros(len(data.labels), int)
    for task, classes in enumerate(split):
        task_of[classes] = task
    train_tasks = task_of[class_numbers(data.labels, data.train.labels)]
    test_tasks = task_of[class_numbers(data.labels, data.test.labels)]
    learn_seconds = []
    scored: dict[Scenario, list[_Scored]] = {scenario: [] for scenario in scenarios}
    for newest in range(len(split)):
        source = data.train.where(train_tasks == newest).source()
        started = time.perf_counter()
        model = model.learn(source, task=str(newest), label=data.train.label)
        assert model.learnt is not None
        learner, state = model.learnt.learner, jax.block_until_ready(model.learnt.state)
        learn_seconds.append(time.perf_counter() - started)
        oldest = 0 if evaluate == "all" or newest == len(split) - 1 else newest
        for scenario in scenarios:
            scored[scenario].append(
                _score(model, data, test_tasks, range(oldest, newest + 1), scenario)
            )

    def run(scenario: Scenario, rows: Sequence[_Scored]) -> Run:
        accuracy = [[row.accuracy(task) for task in range(t + 1)] for t, row in enumerate(rows)]
        footprint = learner.footprint(state)
        gaps = calibration_gaps(rows[-1].confidence, rows[-1].right)
        return Run(
            method=learner.name,
            scenario=scenario,
            seed=model.seed,
            accuracy=accuracy,
            calibration_error=calibration_error([gaps]),
            parameters=footprint.parameters,
            bytes=count_bytes(learner, state),
            stored_examples=footprint.stored_examples,
            seconds={"learn": sum(learn_seconds), "test": sum(row.seconds for row in rows)},
            learn_seconds=learn_seconds,
            **overall_accuracies(accuracy, np.bincount(test_tasks, minlength=len(split)).tolist()),
        )

    return [run(scenario, rows) for scenario, rows in scored.items()]


def _score(
    model: Model, data: DataSet, test_tasks: np.ndarray, tasks: range, scenario: Scenario
) -> _Scored:
    started = time.perf_counter()
    tested = np.isin(test_tasks, tasks)
    right = np.zeros(len(tested), bool)
    confidence = np.zeros(len(tested))
    calls: dict[str | None, np.ndarray] = {None: tested}
    if scenario == "task":
        calls = {str(task): test_tasks == task for task in tasks}
    for told, chosen in calls.items():
        if rows := data.test.where(chosen):
            answers = model.predict(rows.source(), task=told, label=rows.label)
            given = class_numbers(data.labels, answers.labels.tolist())
            right[chosen] = given == class_numbers(data.labels, rows.labels)
            confidence[chosen] = answers.confidence
    seconds = time.perf_counter() - started
    return _Scored(test_tasks[tested], right[tested], confidence[tested], seconds)
