"""Scores a learner on one task's test examples, telling it only what each scenario grants."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from nesyjax.core.batching import host_rng
from nesyjax.core.labels import label_indices
from nesyjax.core.learner import Learner
from nesyjax.core.readout import predict_routed, task_scores_of
from nesyjax.core.records import Examples, Key, Probabilities, Scenario, State, TaskScores
from nesyjax.statistics.calibration import calibration_gaps


class Score(NamedTuple):
    """A learner's result on one task in one scenario.

    Attributes:
        accuracy: the share of test examples whose likeliest class is the true one.
        task_selection: the share of examples, or of pools, whose task it inferred correctly.
        seconds: the time that predicting took.
        gaps: the calibration gap of each confidence bin, kept only after the newest task.
    """

    accuracy: float
    task_selection: float | None
    seconds: float
    gaps: Sequence[float] = ()


def score_task(
    learner: Learner,
    key: Key,
    state: State,
    test: Examples,
    task: int,
    scenarios: Sequence[Scenario],
    pool: int,
) -> dict[Scenario, Score]:
    """Scores each scenario. What several need is computed once, and timed in each of them."""
    key, pool_key = jax.random.split(key)
    truth = label_indices(test.y, state.syllabus.labels)
    predict = functools.partial(learner.predict, key, state)

    def infer_task() -> tuple[Probabilities, TaskScores]:
        outputs = learner.outputs(key, state, test.x)
        return np.exp(outputs.log_probs), task_scores_of(outputs, state.syllabus)

    with_task = functools.cache(lambda: _time(predict, test.x, task))
    without_task = functools.cache(lambda: _time(infer_task))

    def score(scenario: Scenario) -> Score:
        selection = None
        if scenario == "task":
            probabilities, seconds = with_task()
        else:
            (probabilities, scores), seconds = without_task()
        if scenario == "class":
            selection = float(np.mean(scores.argmax(axis=0) == task))
        elif scenario == "batch":
            (pool_of, choices), choosing = _time(choose_by_pool, pool_key, scores, pool)
            selection = float(np.mean(choices == task))
            route = functools.partial(_time, predict_routed, predict, test.x, choices[pool_of])
            probabilities, predicting = with_task() if selection == 1 else route()
            seconds += choosing + predicting
        right = probabilities.argmax(axis=1) == truth
        gaps = calibration_gaps(probabilities.max(axis=1), right)
        return Score(float(right.mean()), selection, seconds, gaps)

    return {scenario: score(scenario) for scenario in scenarios}


def _time(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def choose_by_pool(
    key: Key, scores: TaskScores, size: int
) -> tuple[Int[np.ndarray, " examples"], Int[np.ndarray, " pools"]]:
    """Returns each example's random pool, and each pool's task: the one with the best mean score.

    The last pool is topped up from the first, so that every choice rests on `size` examples.
    """
    count = scores.shape[1]
    order = host_rng(key).permutation(count)
    size = min(size, count)
    pools = np.resize(order, (-(-count // size), size))
    return np.argsort(order) // size, scores[:, pools].mean(axis=2).argmax(axis=0)
