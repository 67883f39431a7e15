"""Scores a learner on one task's test examples, telling it only what each scenario grants."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from nesyjax.core.batching import host_rng
from nesyjax.core.labels import label_indices
from nesyjax.core.learner import Learner
from nesyjax.core.readout import predict_routed, task_scores_of
from nesyjax.core.records import Examples, Key, Scenario, State, TaskScores
from nesyjax.statistics.calibration import calibration_gaps


class Score(NamedTuple):
    accuracy: float
    task_selection: float | None
    seconds: float
    gaps: Sequence[float] = ()  # of calibration; kept for the newest row alone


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
    scores: Any = None
    started = time.perf_counter()
    if set(scenarios) != {"task"}:
        alone = learner.outputs(key, state, test.x)
        scores = task_scores_of(alone, state.syllabus)
    shared_seconds = time.perf_counter() - started

    told: list[tuple[np.ndarray, float]] = []

    def under_own_task() -> tuple[np.ndarray, float]:
        """The probabilities, and the seconds that an earlier scenario spent on them."""
        if told:
            return told[0]
        started = time.perf_counter()
        told.append((learner.predict(key, state, test.x, task), time.perf_counter() - started))
        return told[0][0], 0.0

    def score(scenario: Scenario) -> Score:
        started = time.perf_counter()
        selection, earlier = None, 0.0
        if scenario == "task":
            probabilities, earlier = under_own_task()
        elif scenario == "batch":
            pool_of, choices = choose_by_pool(pool_key, scores, pool)
            selection = float(np.mean(choices == task))
            if selection == 1:
                probabilities, earlier = under_own_task()
            else:
                predict = functools.partial(learner.predict, key, state)
                probabilities = predict_routed(predict, test.x, choices[pool_of])
        else:
            probabilities = np.exp(alone.log_probs)
            if scenario == "class":
                selection = float(np.mean(scores.argmax(axis=0) == task))
        seconds = time.perf_counter() - started + earlier + (scenario != "task") * shared_seconds
        right = probabilities.argmax(axis=1) == truth
        gaps = calibration_gaps(probabilities.max(axis=1), right)
        return Score(float(right.mean()), selection, seconds, gaps)

    return {scenario: score(scenario) for scenario in scenarios}


def choose_by_pool(
    key: Key, scores: TaskScores, size: int
) -> tuple[Int[np.ndarray, " examples"], Int[np.ndarray, " pools"]]:
    """Deals the examples into random pools, and picks the best task of each by its mean score.

    The last pool is topped up from the first, so that every choice rests on `size` examples.
    """
    count = scores.shape[1]
    order = host_rng(key).permutation(count)
    size = min(size, count)
    pools = np.resize(order, (-(-count // size), size))
    return np.argsort(order) // size, scores[:, pools].mean(axis=2).argmax(axis=0)
