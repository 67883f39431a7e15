"""Runs any learners on any stream."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from nesyjax.base import Examples, Head, Learner, Progress, Scenario, State
from nesyjax.data.stream import Stream
from nesyjax.errors import InputError, require_choice, require_count
from nesyjax.evaluation.results import Run
from nesyjax.evaluation.trial import Trial, advance, begin, conclude

ByScenario = Mapping[Scenario, Learner]
Learners = Learner | Sequence[Learner] | Mapping[str, Learner | ByScenario]

MAX_SEED = 2**32 - 1  # JAX folds larger ones onto smaller ones


def compare(
    learners: Learners,
    stream: Stream | Callable[[int], Stream],
    *,
    scenarios: Scenario | Sequence[Scenario] = ("task",),
    seeds: int | Iterable[int] = 1,
    head: Head | None = None,
    pool: int = 200,
    evaluate: str = "all",
    skip_undefined: bool = False,
    progress: Progress | None = None,
) -> list[Run]:
    """Trains each learner task by task, and returns a `Run` for each seed, learner and scenario.

    Each task is made once for all learners, and only its test examples are kept. A learner trains
    once for all scenarios that it does not tell apart. No run depends on which others are asked.

    Args:
        learners: one, a list, or a dictionary that gives them other names. A value in it may be a
            dictionary from scenario to learner, for settings that differ between scenarios; it
            runs in those that it names.
        stream: the tasks, or a function from a seed to them.
        scenarios: any of "task", "domain", "batch" and "class".
        seeds: how many, from 0, or the seeds themselves.
        head: "per_task" or "shared" outputs in the `task` scenario. By default, the stream's.
        pool: how many examples of one task come together in the `batch` scenario.
        evaluate: "all" of the accuracy matrix, or only its diagonal and "final" row.
        skip_undefined: leave out a learner's undefined scenarios, where it would be an error.
        progress: `(iterable, description) -> iterable`, such as `tqdm`.
    """
    asked = tuple(dict.fromkeys([scenarios] if isinstance(scenarios, str) else scenarios))
    require_count("the number of scenarios", len(asked))
    named = _named(learners, asked)
    require_count("pool", pool)
    require_choice("evaluate", evaluate, ("all", "final"))
    runs = []
    for seed in checked_seeds(seeds):
        tasks = stream(seed) if callable(stream) else stream
        trials = plan_trials(named, tasks, seed, head, skip_undefined)
        steps: Iterable[int] = range(len(tasks))
        steps = progress(steps, f"seed {seed}") if progress else steps
        runs += _run_trials(trials, tasks, steps, evaluate == "all", pool)
    names = list(named)
    return sorted(runs, key=lambda run: (names.index(run.method), asked.index(run.scenario)))


def final_state(learner: Learner, stream: Stream, seed: int) -> State:
    """The state that `compare` would reach with this seed, without any scoring."""
    trial = Trial(learner, stream.spec, "given", (), seed)
    standing = begin(trial)
    for train, _ in stream:
        standing = advance(trial, standing, stream, train, [], wanted=lambda *_: False, pool=1)
    return standing.state


def checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        require_count("seeds", seeds)
        seeds = range(seeds)
    seeds = list(seeds)
    require_count("the number of seeds", len(seeds))
    for seed in seeds:
        require_count("a seed", seed, minimum=0)
        if seed > MAX_SEED:
            raise InputError(f"a seed must be at most {MAX_SEED}; got {seed}")
    return [int(seed) for seed in seeds]


def plan_trials(
    learners: Mapping[str, ByScenario],
    stream: Stream,
    seed: int,
    head: Head | None = None,
    skip_undefined: bool = False,
) -> list[Trial]:
    """Groups each learner's scenarios by the training that they need. Refuses undefined ones."""
    if not isinstance(stream, Stream):
        raise InputError(f"stream must be a Stream; got {type(stream).__name__}")
    trials: dict[Hashable, Trial] = {}
    for name, variants in learners.items():
        specs = {scenario: stream.for_scenario(scenario, head).spec for scenario in variants}
        reasons = {
            scenario: variants[scenario].why_undefined(specs[scenario]) for scenario in specs
        }
        if all(reasons.values()) or (any(reasons.values()) and not skip_undefined):
            raise InputError(next(filter(None, reasons.values())))
        for scenario, learner in variants.items():
            if reasons[scenario]:
                continue
            spec, labelling = specs[scenario], stream.labelling(scenario)
            group = (name, id(learner), labelling, learner.training_group(spec))
            first = Trial(dataclasses.replace(learner, name=name), spec, labelling, (), seed)
            trial = trials.get(group, first)
            trials[group] = dataclasses.replace(trial, scenarios=(*trial.scenarios, scenario))
    return list(trials.values())


def _run_trials(
    trials: Sequence[Trial], stream: Stream, steps: Iterable[int], whole_matrix: bool, pool: int
) -> list[Run]:
    def wanted(newest: int, task: int) -> bool:
        return whole_matrix or newest in (task, len(stream) - 1)

    standings = [begin(trial) for trial in trials]
    tests: list[Examples] = []
    for index in steps:
        train, test = stream[index]
        tests.append(test)
        for place, trial in enumerate(trials):
            standings[place] = advance(
                trial, standings[place], stream, train, tests, wanted=wanted, pool=pool
            )
    limit = functools.cache(stream.bayes_limit)
    return [
        conclude(trial, standing, scenario, limit(scenario))
        for trial, standing in zip(trials, standings, strict=True)
        for scenario in trial.scenarios
    ]


def _named(learners: Learners, scenarios: Sequence[Scenario]) -> dict[str, ByScenario]:
    """For each name, the learner of each scenario."""
    if isinstance(learners, Mapping):
        given = list(learners.items())
    else:
        listed = learners if isinstance(learners, Iterable) else [learners]
        given = [(getattr(learner, "name", ""), learner) for learner in listed]
    require_count("the number of learners", len(given))
    named: dict[str, ByScenario] = {}
    for name, entry in given:
        if name in named:
            raise InputError(f"two learners are called {name}; pass a dictionary to name them")
        variants: Any = entry if isinstance(entry, Mapping) else dict.fromkeys(scenarios, entry)
        named[name] = {each: variants[each] for each in scenarios if each in variants}
        if not named[name]:
            raise InputError(f"{name} has no learner for any of {', '.join(scenarios)}")
        for learner in named[name].values():
            if not isinstance(learner, Learner):
                raise InputError(f"expected a Learner, such as nesyjax.cbln(); got {learner!r}")
    return named
