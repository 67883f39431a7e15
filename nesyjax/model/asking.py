"""Asks a model's learner about encoded data, in parts of bounded size."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nesyjax.core.answers import Answers, answers_in_parts
from nesyjax.core.inputs import as_inputs, take
from nesyjax.core.records import Probabilities
from nesyjax.data.readers.source import Chunk
from nesyjax.errors import InputError
from nesyjax.evaluation.trial import scoring_key
from nesyjax.model.learnt import Learnt, scale_inputs


class Answered(NamedTuple):
    """Some examples with their answers, in which labels and tasks are numbers."""

    chunk: Chunk
    answers: Answers
    probabilities: Probabilities
    novelty: np.ndarray | None


def ask(
    learnt: Learnt, encoded: Callable[[], Iterator[Chunk]], task: int | None, pooled: bool
) -> Iterator[Answered]:
    """Yields the answers in input order. A pool is read twice, first to find its task."""
    key, learner, state = scoring_key(learnt.seed), learnt.learner, learnt.state

    def chunks() -> Iterator[Chunk]:
        return (c._replace(x=as_inputs(scale_inputs(learnt, c.x), learnt.spec)) for c in encoded())

    if task is not None and pooled:
        raise InputError("give task or pooled, not both: pooled is for an unnamed task")
    if task is None and learner.task_scores is None:
        raise InputError(f"{learner.name} must be told the task, one of {', '.join(learnt.tasks)}")
    if pooled:
        scores = (
            learner.task_scores(key, state, c.x).sum(axis=1, where=c.blank is None or ~c.blank)
            for c in chunks()
        )
        task = int(np.argmax(sum(scores)))
    for x, labels, places, blank, *_ in chunks():
        for rows, *found in answers_in_parts(learner, key, state, x, task):
            part = Answered(Chunk(take(x, rows), labels and labels[rows], places[rows]), *found)  # type: ignore[arg-type]
            yield part if blank is None or not blank[rows].any() else _withhold(part, blank[rows])


def _withhold(part: Answered, blank: np.ndarray) -> Answered:
    chunk, answers, probabilities, novelty = part
    novel = None if answers.novel is None else answers.novel & ~blank
    answers = answers._replace(confidence=np.where(blank, np.nan, answers.confidence), novel=novel)
    novelty = None if novelty is None else np.where(blank, np.nan, novelty)
    return Answered(chunk, answers, np.where(blank[:, None], np.nan, probabilities), novelty)
