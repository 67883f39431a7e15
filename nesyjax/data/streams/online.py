"""Any stream, with its examples in an order of arrival.

Every training example gets a time, whose whole part is its stretch. Stretches are the tasks of the
new stream, so all that takes a `Stream` takes this one.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nesyjax.core.inputs import take
from nesyjax.core.labels import label_indices
from nesyjax.core.records import Examples, Head, Scenario, Task
from nesyjax.data.streams.stream import Labelling, Stream
from nesyjax.errors import InputError, require_choice, require_count, require_finite

TRANSITIONS = ("sharp", "gradual", "si_blurry")
_USUAL_OVERLAP = {"sharp": 0.0, "gradual": 0.25, "si_blurry": 0.1}
_NEIGHBOURS = 3  # tasks that a gradual stretch draws on: its own, and one on each side
_DEALING, _TIMING = range(2)  # so that each purpose has random numbers of its own


class _Deal(NamedTuple):
    """For each class of each task, the stretches that it is at home in, and those it may reach."""

    homes: list[list[list[int]]]
    reach: list[list[set[int]]]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class OnlineStream(Stream):
    """See `online_stream`.

    Attributes:
        source: the stream that it rearranges.
        rearrange: makes the same of another source.
        origins: `(index) -> ` the source's task of each training and each test example.
        recurs: some task of the source is in more than one stretch.
    """

    batch_size: int | None
    every: int
    source: Stream
    rearrange: Callable[[Stream], "OnlineStream"]
    origins: Callable[[int], Sequence[np.ndarray]]
    recurs: bool

    def validation(self) -> Stream:
        return self.rearrange(self.source.validation())

    def for_scenario(self, scenario: Scenario, head: Head | None = None) -> Stream:
        return self.rearrange(self.source.for_scenario(scenario, head))

    def labelling(self, scenario: Scenario) -> Labelling:
        return self.source.labelling(scenario)

    def relabelled(self, task: Task, index: int, labelling: Labelling) -> Task:
        """An example's label follows from the task that it came from."""

        def part(examples: Examples, origins: np.ndarray) -> Examples:
            y = np.zeros(len(origins), np.int32)
            for origin in np.unique(origins).tolist():
                own = Examples(None, examples.y[origins == origin])
                y[origins == origin] = self.source.relabel(own, origin, labelling).y
            return Examples(examples.x, y)

        return task if labelling == "given" else Task(*map(part, task, self.origins(index)))


def online_stream(
    stream: Stream,
    *,
    transitions: str = "sharp",
    order: Sequence[int] | None = None,
    overlap: float | None = None,
    batch_size: int | None = 10,
    every: int = 1000,
    seed: int = 0,
) -> Stream:
    """The same examples in an order of arrival, which `compare` teaches in one pass of batches.

    Its tasks are stretches of that order. A learner is told where each begins and which labels it
    has, unless it comes from `detect_tasks`. Every test example is in one stretch.

    Args:
        stream: any.
        transitions: "sharp"; "gradual", where one task fades into the next; or "si_blurry", where
            classes are dealt out among the stretches at random, and half of them turn up in all.
        order: the tasks by number, from 0. One that is listed again returns, with its examples
            shared among its visits.
        overlap: for "gradual", the share of a task's length that a fade takes, by default 0.25. For
            "si_blurry", the share of a blurry class's examples that stray, by default 0.1.
        batch_size: examples in a step. With `None`, `learn` gets each stretch whole.
        every: the learner is scored after every so many examples.
        seed: for the order.

    Example:
        >>> import numpy as np, nesyjax
        >>> y = np.arange(600) % 4
        >>> tasks = nesyjax.stream_from_arrays(np.eye(4)[y], y)
        >>> stream = nesyjax.online_stream(tasks, order=[0, 1, 0], every=100)
        >>> stream.classes
        ((0, 1), (2, 3), (0, 1))
        >>> nesyjax.compare(nesyjax.ncm(), stream, scenarios="class")[0].anytime_accuracy
        1.0

    Reference:
        Moon, Park, Kim and Park, "Online Class Incremental Learning on Stochastic Blurry Task
        Boundary via Mask and Visual Prompt Tuning", https://arxiv.org/abs/2308.09303
    """
    if not isinstance(stream, Stream):
        raise InputError(f"stream must be a Stream; got {type(stream).__name__}")
    require_choice("transitions", transitions, TRANSITIONS)
    require_count("batch_size", 1 if batch_size is None else batch_size)
    require_count("every", every)
    require_count("seed", seed, minimum=0)
    share = _USUAL_OVERLAP[transitions] if overlap is None else require_finite("overlap", overlap)
    if not 0 <= share <= 1 or (share and transitions == "sharp"):
        raise InputError(f"overlap must lie from 0 to 1, and sharp tasks have none; got {overlap}")
    visits = _checked_order(order, len(stream))
    blurry = transitions == "si_blurry"
    if blurry and order is not None:
        raise InputError("si_blurry deals the classes out itself, so it takes no order")

    def rearrange(source: Stream) -> OnlineStream:
        rng = np.random.default_rng([seed, _DEALING])
        deal = _si_blurry(rng, source) if blurry else _visits(source, visits, bool(share))

        @functools.lru_cache(maxsize=None if blurry else _NEIGHBOURS)
        def timed(index: int) -> list[tuple[Examples, np.ndarray]]:
            task, rng = source[index], np.random.default_rng([seed, _TIMING, index])
            classes = [label_indices(np.asarray(part.y), source.classes[index]) for part in task]
            train, test = (_at_home(rng, each, deal.homes[index]) for each in classes)
            if blurry:
                may_stray = np.array([len(each) > 1 for each in deal.reach[index]])[classes[0]]
                strays = may_stray & (rng.random(len(train)) < share)
                train = np.where(strays, rng.uniform(0, len(visits), len(train)), train)
            else:
                train = np.abs(train + share * rng.uniform(-0.5, 0.5, len(train)))
                train = np.minimum(train, 2 * len(visits) - train)  # both ends reflect
            return list(zip(task, (train, test), strict=True))

        @functools.lru_cache(maxsize=1)
        def stretch(index: int) -> tuple[Task, Sequence[np.ndarray]]:
            reaching = [i for i, own in enumerate(deal.reach) if index in set().union(*own)]
            found = {origin: timed(origin) for origin in reaching}
            parts = (_during(index, {o: own[part] for o, own in found.items()}) for part in (0, 1))
            examples, origins = zip(*parts, strict=True)
            return Task(*examples), origins

        classes = tuple(_classes_in(index, source, deal) for index in range(len(visits)))
        sizes: Any = {"tasks": len(classes), "task_classes": max(map(len, classes))}
        return OnlineStream(
            spec=dataclasses.replace(source.spec, **sizes),
            classes=classes,
            load=lambda index: stretch(index)[0],
            measure=source.measure,
            batch_size=batch_size,
            every=every,
            source=source,
            rearrange=rearrange,
            origins=lambda index: stretch(index)[1],
            recurs=blurry or bool(share) or len(set(visits)) < len(visits),
        )

    return rearrange(stream)


def tasks_recur(stream: Stream) -> bool:
    """Whether a task may have been learnt in part before its turn."""
    return isinstance(stream, OnlineStream) and (stream.recurs or tasks_recur(stream.source))


def _checked_order(order: Any, tasks: int) -> list[int]:
    visits = list(range(tasks) if order is None else order if np.iterable(order) else ())
    require_count("the number of tasks in order", len(visits))
    for task in visits:
        require_count("each task in order", task, minimum=0)
        if task >= tasks:
            raise InputError(f"order names task {task}, but there are {tasks}, counted from 0")
    return visits


def _visits(source: Stream, visits: list[int], fading: bool) -> _Deal:
    deal = _Deal([], [])
    for task, classes in enumerate(source.classes):
        homes = [index for index, visit in enumerate(visits) if visit == task]
        reach = {home + step for home in homes for step in ((-1, 0, 1) if fading else (0,))}
        deal.homes.append([homes] * len(classes))
        deal.reach.append([reach] * len(classes))
    return deal


def _si_blurry(rng: np.random.Generator, source: Stream) -> _Deal:
    """Stretches get different numbers of classes, and at least one."""
    tasks, count = len(source), sum(map(len, source.classes))
    homes = rng.permutation(np.append(np.arange(tasks), rng.integers(tasks, size=count - tasks)))
    is_blurry = rng.permutation(count) < count // 2
    units = zip(homes.tolist(), is_blurry, strict=True)
    dealt = [[next(units) for _ in classes] for classes in source.classes]
    return _Deal(
        [[[home] for home, _ in own] for own in dealt],
        [[set(range(tasks)) if blurry else {home} for home, blurry in own] for own in dealt],
    )


def _at_home(rng: np.random.Generator, classes: np.ndarray, homes: list[list[int]]) -> np.ndarray:
    """A time for each example. A class is shared evenly among its stretches."""
    times = rng.random(len(classes))
    for each, own in enumerate(homes):
        rows = rng.permutation(np.flatnonzero(classes == each))
        times[rows] += np.resize(own, len(rows))
    return times


def _during(
    index: int, timed: dict[int, tuple[Examples, np.ndarray]]
) -> tuple[Examples, np.ndarray]:
    """The examples of one stretch in order, and the task that each came from."""
    parts = []
    for origin, (examples, times) in timed.items():
        rows = np.flatnonzero(times.astype(int) == index)
        rows = rows[np.argsort(times[rows])]
        parts.append(take((examples, np.full(len(times), origin), times), rows))
    if not sum(len(part[-1]) for part in parts):
        raise InputError(f"stretch {index} has no examples: a task has too few for its visits")
    if len(parts) == 1:  # which spares two copies
        return parts[0][:2]
    examples, origins, times = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    return take((examples, origins), np.argsort(times))


def _classes_in(index: int, source: Stream, deal: _Deal) -> tuple[Any, ...]:
    pairs = zip(sum(source.classes, ()), (each for own in deal.reach for each in own), strict=True)
    return tuple(dict.fromkeys(label for label, reach in pairs if index in reach))
