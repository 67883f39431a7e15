"""From the logits of one network to a learner's probabilities and task scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from nesyjax.base import Inputs, Key, State
from nesyjax.errors import InputError
from nesyjax.gradient.heads import Heads

Logits = Callable[[Key, State, Inputs, int | None], np.ndarray]


def read_logits(logits: Logits, heads_in: Callable[[State], Heads]) -> dict[str, Any]:
    """Gives `predict`, `task_scores` and `marginal`, from `logits(key, state, x, task or None)`.

    A task's score is the log of the probability that one softmax over all classes gives to it.
    """

    def predict(key: Key, state: State, x: Inputs, task: int) -> np.ndarray:
        own = logits(key, state, x, task)[:, heads_in(state).outputs[task]]
        return state.syllabus.spread(softmax(own, axis=1), state.syllabus.tasks[task])

    def log_marginal(key: Key, state: State, x: Inputs) -> np.ndarray:
        heads = heads_in(state)
        if heads.layout != "per_class":
            raise InputError(
                "this network was trained for the task scenario, so it must be told the task; "
                'to go without, train it on stream.for_scenario("class")'
            )
        return log_softmax(logits(key, state, x, None)[:, : heads.used], axis=1)

    def task_scores(key: Key, state: State, x: Inputs) -> np.ndarray:
        log_p = log_marginal(key, state, x)
        return np.stack([logsumexp(log_p[:, own], axis=1) for own in heads_in(state).outputs])

    def marginal(key: Key, state: State, x: Inputs) -> np.ndarray:
        in_order_of_arrival = tuple(dict.fromkeys(sum(state.syllabus.tasks, ())))
        return state.syllabus.spread(np.exp(log_marginal(key, state, x)), in_order_of_arrival)

    return {"predict": predict, "task_scores": task_scores, "marginal": marginal}
