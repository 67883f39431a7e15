"""Teaches a learner one task: whole, or in one pass with pauses to be scored."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from nesyjax.core.inputs import as_examples, take
from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, Info, Key, State
from nesyjax.data.streams.online import OnlineStream
from nesyjax.data.streams.stream import Stream


class Pace(NamedTuple):
    """Of an online stream."""

    batch_size: int
    every: int


class Moment(NamedTuple):
    """A learner's state, and the counts of examples in all at which it is due to be scored."""

    state: State
    info: Info
    due: range = range(0)


def pace_of(stream: Stream) -> Pace | None:
    online = isinstance(stream, OnlineStream) and stream.batch_size
    return Pace(online, stream.every) if online else None  # type: ignore[attr-defined]


def why_not_online(learner: Learner) -> str | None:
    if learner.step is None and learner.boundaries is None:
        return f"{learner.name} has no step, so it cannot learn in one pass; detect_tasks takes it"
    return None


def taught(
    learner: Learner, key: Key, state: State, train: Examples, pace: Pace | None, seen: int
) -> Iterator[Moment]:
    """Each pause, and last the task's end. `seen` counts the examples of earlier tasks."""
    if pace is None:
        yield Moment(*learner.learn(key, state, train))
        return
    stepping: Any = learner if learner.step is not None else None
    data = as_examples(train, state.syllabus.spec)
    if stepping:
        state = stepping.begin_task(key, state, data.y, len(data.y))
    info: Info = {}
    for start, end in itertools.pairwise(_pauses(len(data.y), pace, seen)):
        own_key, part = jax.random.fold_in(key, seen + start + 1), take(data, slice(start, end))
        if stepping:
            state, info = learner.one_pass(own_key, state, part, pace.batch_size)
        else:
            state, info = learner.learn(own_key, state, part)
        yield Moment(state, info, _multiples(pace.every, seen + start, seen + end))
    yield Moment(stepping.end_task(key, state, train) if stepping else state, info)


def _pauses(count: int, pace: Pace, seen: int) -> list[int]:
    """The task's two ends, and the end of each batch that passes a multiple of `every`."""
    due = (each - seen for each in _multiples(pace.every, seen, seen + count))
    return sorted({0, count, *(min(each + -each % pace.batch_size, count) for each in due)})


def _multiples(every: int, after: int, through: int) -> range:
    return range(after - after % every + every, through + 1, every)
