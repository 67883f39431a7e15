"""A label with how sure it is, its task, and whether the example is like any that was learnt."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from nesyjax.core.batching import CHUNK
from nesyjax.core.inputs import as_inputs, count_of, require_host, take
from nesyjax.core.records import Inputs, Key, Learner, Probabilities, State
from nesyjax.core.routing import Inference, best_labels, infer, named_task

_SCORES_AT_ONCE = 2**22  # bounds memory where there are thousands of classes


class Answers(NamedTuple):
    """One of each for every example.

    Attributes:
        labels: as `classify` gives them.
        confidence: the label's probability.
        tasks: the task that was given or, of those that have the label, the likeliest; from 0.
            `analytic` keeps nothing by task, and names the newest.
        novel: the example is unlike every learnt task. `None` if the method cannot tell.
    """

    labels: np.ndarray
    confidence: np.ndarray
    tasks: np.ndarray
    novel: np.ndarray | None


def answer(
    learner: Learner,
    key: Key,
    state: State,
    x: Any,
    *,
    task: int | None = None,
    pooled: bool = False,
) -> Answers:
    """`classify`, with more to say about each example. It takes the same arguments."""
    require_host(learner, "answer", key, state, x)
    x = as_inputs(x, state.syllabus.spec)
    task = named_task(learner, key, state, x, task, pooled)
    parts = [answers for _, answers, _ in answers_in_parts(learner, key, state, x, task)]
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)


def answers_in_parts(
    learner: Learner, key: Key, state: State, x: Inputs, task: int | None
) -> Iterator[tuple[slice, Answers, Probabilities]]:
    """Each with its rows of `x`, and the probabilities behind it."""
    size = max(_SCORES_AT_ONCE // max(sum(map(len, state.syllabus.tasks)), 1), CHUNK)
    for start in range(0, max(count_of(x), 1), size):
        rows = slice(start, start + size)
        found = infer(learner, key, state, take(x, rows), task, task_scores=False)
        yield rows, _answers(state, found, task), found.probabilities


def _answers(state: State, inference: Inference, task: int | None) -> Answers:
    probabilities, scores, novelty = inference
    best = probabilities.argmax(axis=1)
    if task is not None:
        tasks = np.full(len(probabilities), task)
    elif scores is None:
        newest = {row: index for index, own in enumerate(state.syllabus.tasks) for row in own}
        tasks = np.array([newest.get(row, 0) for row in range(probabilities.shape[1])])[best]
    else:
        has_label = [np.isin(best, classes) for classes in state.syllabus.tasks]
        tasks = np.where(has_label, scores, -np.inf).argmax(axis=0)
    novel = None if novelty is None else novelty > 0
    return Answers(best_labels(state, probabilities), probabilities.max(axis=1), tasks, novel)
