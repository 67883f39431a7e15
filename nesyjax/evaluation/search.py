"""Chooses a method's settings on validation data."""

import dataclasses
import functools
import itertools
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from nesyjax.core.learner import Learner
from nesyjax.core.records import Progress, Scenario
from nesyjax.data.streams.stream import Stream
from nesyjax.errors import Diverged, InputError
from nesyjax.evaluation.compare import checked_seeds, compare
from nesyjax.evaluation.trial_checkpoint import fingerprint_of
from nesyjax.storage.checkpoint import compute_once, file_name

Grid = Mapping[str, Iterable[Any]]


class Candidate(NamedTuple):
    """Some settings and their mean `a_all` on validation data; `None` if training diverged."""

    settings: dict[str, Any]
    a_all: float | None


@dataclasses.dataclass(frozen=True)
class Search:
    """The outcome of a search.

    Attributes:
        learner: made with the best settings, and not yet trained.
        settings: the best; of equals, the first in the grid.
        candidates: all that were tried, in the grid's order.
    """

    learner: Learner
    settings: dict[str, Any]
    candidates: Sequence[Candidate]


def search(
    factory: Callable[..., Learner],
    grid: Grid,
    stream: Stream | Callable[[int], Stream],
    *,
    scenario: Scenario = "task",
    seeds: int | Iterable[int] = 1,
    **options: Any,
) -> Search:
    """Tries every combination in a grid on `stream.validation()`, for the best final accuracy.

    Args:
        factory: makes a learner from settings, as `nesyjax.ewc` does. Fix others with
            `functools.partial`.
        grid: for each setting, the values to try.
        stream: as for `compare`. Its test examples play no part.
        scenario: the one to do well in.
        seeds: as for `compare`; candidates are judged by their mean.
        **options: `head`, `pool`, `checkpoints` or `progress`, as for `compare`.

    Returns:
        The best `settings`, an untrained `learner` that has them, and all the `candidates`.

    Example:
        >>> import nesyjax
        >>> stream = nesyjax.sketch_stream(2, perception="oracle", features=False)
        >>> found = nesyjax.search(nesyjax.symbolic, {"candidates": ["task", "all"]}, stream)
        >>> found.settings, len(found.candidates)
        ({'candidates': 'task'}, 2)
    """
    return search_scenarios(factory, grid, stream, [scenario], seeds=seeds, **options)[scenario]


def search_scenarios(
    factory: Callable[..., Learner],
    grid: Grid,
    stream: Stream | Callable[[int], Stream],
    scenarios: Sequence[Scenario],
    *,
    seeds: int | Iterable[int] = 1,
    checkpoints: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[Scenario, Search]:
    """A search for each scenario, in which scenarios share the training that they can."""
    points = grid_points(grid)
    seeds = checked_seeds(seeds)
    learners = [factory(**settings) for settings in points]

    def validation(seed: int) -> Stream:
        return (stream(seed) if callable(stream) else stream).validation()

    @functools.cache
    def data() -> list[int]:
        return [
            fingerprint_of(task)
            for tasks in map(validation, seeds)
            for task in itertools.islice(tasks, 1 if tasks.generated else None)
        ]

    def scores(learner: Learner, folder: Path | None) -> dict[Scenario, float]:
        common = {"scenarios": scenarios, "seeds": seeds, "evaluate": "final", **options}
        try:
            runs = compare(learner, validation, checkpoints=folder, **common)
        except Diverged:
            return {}
        return {s: fmean(run.a_all for run in runs if run.scenario == s) for s in scenarios}

    def saved_scores(index: int, learner: Learner) -> dict[Scenario, float]:
        if checkpoints is None:
            return scores(learner, None)
        folder = Path(checkpoints, file_name("search", learner.name, *scenarios, *seeds, index))
        settings = {"learner": learner.config, "point": points[index], "data": data(), **options}
        found = compute_once(folder.with_suffix(".npz"), settings, lambda: scores(learner, folder))
        shutil.rmtree(folder, ignore_errors=True)  # a candidate's state is of no further use
        return found

    shown = progress(learners, f"searching {learners[0].name}") if progress else learners
    table = [saved_scores(index, learner) for index, learner in enumerate(shown)]
    if not any(table):
        raise Diverged(f"{learners[0].name} diverged with every setting of the search")

    def outcome(scenario: Scenario) -> Search:
        best = max(range(len(points)), key=lambda index: table[index].get(scenario, -1))
        tried = [Candidate(p, row.get(scenario)) for p, row in zip(points, table, strict=True)]
        return Search(learners[best], points[best], tried)

    return {scenario: outcome(scenario) for scenario in scenarios}


def grid_points(grid: Grid) -> list[dict[str, Any]]:
    """Every combination of a grid's values."""
    columns = {}
    for name, values in grid.items():
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        columns[name] = list(values) if listed else []
        if not columns[name]:
            raise InputError(f"the grid must give a list of values for {name}; got {values!r}")
    return [dict(zip(columns, row, strict=True)) for row in itertools.product(*columns.values())]
