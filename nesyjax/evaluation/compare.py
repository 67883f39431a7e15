"""Runs any learners on any stream."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nesyjax.core.devices import map_over_devices
from nesyjax.core.learner import Learner
from nesyjax.core.records import Head, Progress, Scenario
from nesyjax.data.streams.stream import Stream
from nesyjax.errors import InputError, require_choice, require_count
from nesyjax.evaluation.episode import run_episode
from nesyjax.evaluation.results import Run
from nesyjax.evaluation.teaching import pace_of, why_not_online
from nesyjax.evaluation.trial import Callback, Trial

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
    checkpoints: str | Path | None = None,
    progress: Progress | None = None,
    callback: Callback | None = None,
) -> list[Run]:
    """Trains each learner task by task, and returns a `Run` for each seed, learner and scenario.

    Each task is made once for all learners, and only its test examples are kept. A learner trains
    once for all scenarios that it does not tell apart. No run depends on which others are asked.
    With several devices, seeds run at the same time, one to a device.

    Args:
        learners: one, a list, or a dictionary that gives them other names. A value in it may be a
            dictionary from scenario to learner, for settings that differ between scenarios; it
            runs in those that it names.
        stream: the tasks, or a function from a seed to them.
        scenarios: any of "task", "domain", "batch" and "class".
        seeds: how many, from 0, or the seeds themselves.
        head: "per_task" or "shared" outputs in the `task` scenario. By default, the stream's.
        pool: how many examples of one task come together in the `batch` scenario.
        evaluate: "all" of the accuracy matrix, or only its diagonal and "final" row. The latter
            also leaves out an online stream's scores in between.
        checkpoints: a folder to save in after each task. The same call then goes on from there.
        progress: `(iterable, description) -> iterable`, such as `tqdm`.
        callback: `(metrics, examples)` gets figures by names such as "er/class/seed_0/accuracy",
            and the count of training examples so far, whenever a learner has been scored.

    Example:
        >>> import nesyjax
        >>> stream = nesyjax.sketch_stream(2, perception="oracle", features=False)
        >>> runs = nesyjax.compare(nesyjax.symbolic(), stream, scenarios=["task", "class"])
        >>> [(run.scenario, run.forgetting) for run in runs]
        [('task', 0.0), ('class', 0.0)]

    Reference:
        van de Ven and Tolias, "Three scenarios for continual learning", 2019.
        https://arxiv.org/abs/1904.07734
    """
    asked = tuple(dict.fromkeys([scenarios] if isinstance(scenarios, str) else scenarios))
    require_count("the number of scenarios", len(asked))
    named = _named(learners, asked)
    require_count("pool", pool)
    require_choice("evaluate", evaluate, ("all", "final"))
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function (metrics, examples); got {callback!r}")
    folder = None if checkpoints is None else Path(checkpoints)

    def run_seed(seed: int, cancelled: Callable[[], bool]) -> list[Run]:
        tasks = stream(seed) if callable(stream) else stream
        trials = plan_trials(named, tasks, seed, head)
        steps = progress(range(len(tasks)), f"seed {seed}") if progress else range(len(tasks))
        going = itertools.takewhile(lambda _: not cancelled(), steps)
        ends = run_episode(
            trials,
            tasks,
            going,
            evaluate=evaluate,
            pool=pool,
            checkpoints=folder,
            callback=callback,
        )
        return [run for _, runs in ends for run in runs]

    runs = [run for own in map_over_devices(run_seed, checked_seeds(seeds)) for run in own]
    names = list(named)
    return sorted(runs, key=lambda run: (names.index(run.method), asked.index(run.scenario)))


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
    return list(dict.fromkeys(map(int, seeds)))


def plan_trials(
    learners: Mapping[str, ByScenario],
    stream: Stream,
    seed: int,
    head: Head | None = None,
) -> list[Trial]:
    """Groups each learner's scenarios by the training that they need. Refuses undefined ones."""
    if not isinstance(stream, Stream):
        raise InputError(f"stream must be a Stream; got {type(stream).__name__}")
    trials: dict[Hashable, Trial] = {}
    for name, variants in learners.items():
        for scenario, learner in variants.items():
            spec = stream.for_scenario(scenario, head).spec
            labelling = stream.labelling(scenario)
            if reason := learner.why_undefined(spec):
                raise InputError(reason)
            if pace_of(stream) and (reason := why_not_online(learner)):
                raise InputError(reason)
            group = (name, id(learner), labelling, learner.method.training_group(spec))
            first = Trial(dataclasses.replace(learner, name=name), spec, labelling, (), seed)
            trial = trials.get(group, first)
            trials[group] = dataclasses.replace(trial, scenarios=(*trial.scenarios, scenario))
    return list(trials.values())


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
