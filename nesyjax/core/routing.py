"""From a learner's probabilities and task scores to labels, in every scenario."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from nesyjax.core.inputs import as_inputs, require_host, take
from nesyjax.core.labels import label_array
from nesyjax.core.learner import task_scores_of
from nesyjax.core.records import Inputs, Key, Learner, Probabilities, State, TaskScores
from nesyjax.errors import InputError


class Inference(NamedTuple):
    probabilities: Probabilities
    task_scores: TaskScores | None
    novelty: np.ndarray | None


def classify(
    learner: Learner,
    key: Key,
    state: State,
    x: Any,
    *,
    task: int | None = None,
    pooled: bool = False,
) -> np.ndarray:
    """Returns a label for each example, as it was given in training.

    With neither option, each example is answered alone, among all classes so far.

    Args:
        learner: the method.
        key: for methods that draw weights.
        state: after at least one task.
        x: `[examples, *spec.shape]`, or `Percepts`.
        task: the task that all the examples belong to, counted from 0.
        pooled: all the examples belong to one task, which the learner must find.
    """
    require_host(learner, "classify", key, state, x)
    x = as_inputs(x, state.syllabus.spec)
    if (task := named_task(learner, key, state, x, task, pooled)) is None:
        return best_labels(state, predict_alone(learner, key, state, x))
    return best_labels(state, learner.predict(key, state, x, task))


def infer(
    learner: Learner,
    key: Key,
    state: State,
    x: Inputs,
    task: int | None,
    novelty: bool = True,
    task_scores: bool = True,
) -> Inference:
    """All that a learner says of each example, from one forward pass if it has one.

    Without `novelty` or `task_scores`, those may be `None` where that saves work.
    """
    if task is None:
        _require_task_scores(learner)
    if learner.one_pass is not None and learner.one_pass.stands_for == learner.inference:
        if not task_scores and learner.one_pass.label_outputs is not None:
            outputs = learner.one_pass.label_outputs(key, state, x, task)
            return Inference(np.exp(outputs.log_probs), None, outputs.novelty)
        outputs = learner.one_pass.outputs(key, state, x, task)
        scores = task_scores_of(outputs) if task is None else None
        return Inference(np.exp(outputs.log_probs), scores, outputs.novelty)
    novel = learner.novelty(key, state, x) if novelty and learner.novelty else None
    if task is not None:
        return Inference(learner.predict(key, state, x, task), None, novel)
    scores = score_tasks(learner, key, state, x)
    return Inference(predict_alone(learner, key, state, x, scores), scores, novel)


def named_task(
    learner: Learner, key: Key, state: State, x: Inputs, task: int | None, pooled: bool
) -> int | None:
    """The task that was given, the best one for a pool, or `None` for examples on their own."""
    if task is not None and pooled:
        raise InputError("give task or pooled, not both: pooled is for an unnamed task")
    return int(score_tasks(learner, key, state, x).mean(axis=1).argmax()) if pooled else task


def best_labels(state: State, probabilities: Probabilities) -> np.ndarray:
    """The likeliest label of each example; of equals, the first."""
    return label_array(state.syllabus.labels)[probabilities.argmax(axis=1)]


def score_tasks(learner: Learner, key: Key, state: State, x: Inputs) -> TaskScores:
    return _require_task_scores(learner)(key, state, x)


def _require_task_scores(learner: Learner) -> Any:
    if learner.task_scores is None:
        raise InputError(f"{learner.name} must be told the task: pass task=")
    return learner.task_scores


def predict_alone(
    learner: Learner, key: Key, state: State, x: Inputs, scores: TaskScores | None = None
) -> Probabilities:
    """Class probabilities of examples with no task given. `scores` spares computing them again."""
    if learner.marginal is not None:
        return learner.marginal(key, state, x)
    if scores is None:
        return infer(learner, key, state, x, None, novelty=False).probabilities
    if learner.routing == "best":
        return predict_routed(learner, key, state, x, scores.argmax(axis=0))
    weights = np.exp(scores - scores.max(axis=0))
    weights /= weights.sum(axis=0)
    parts = (w[:, None] * learner.predict(key, state, x, task) for task, w in enumerate(weights))
    return sum(parts, start=np.zeros(()))


def predict_routed(
    learner: Learner, key: Key, state: State, x: Inputs, tasks: Int[np.ndarray, " examples"]
) -> Probabilities:
    """Class probabilities of each example under the task that was chosen for it."""
    probabilities = np.zeros((len(tasks), len(state.syllabus.labels)))
    for task in np.unique(tasks):
        rows = np.flatnonzero(tasks == task)
        probabilities[rows] = learner.predict(key, state, take(x, rows), int(task))
    return probabilities
