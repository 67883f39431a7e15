"""Takes trials through one stream together, so that each task is made once."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, State
from nesyjax.data.streams.online import tasks_recur
from nesyjax.data.streams.stream import Labelling, Stream
from nesyjax.evaluation.results import Run, overall_accuracies
from nesyjax.evaluation.teaching import pace_of
from nesyjax.evaluation.trial import (
    Callback,
    Protocol,
    Trial,
    TrialState,
    advance,
    begin,
    conclude,
    scoring_key,
)
from nesyjax.evaluation.trial_checkpoint import Saved, TrialCheckpoint, fingerprint_of


def run_episode(
    trials: Sequence[Trial],
    stream: Stream,
    steps: Iterable[int],
    *,
    evaluate: str,
    pool: int,
    checkpoints: Path | None,
    callback: Callback | None = None,
) -> list[tuple[TrialState, list[Run]]]:
    """Each trial's last `TrialState` and runs. `steps` counts the tasks, as a progress bar may."""
    limit = functools.cache(stream.bayes_limit)
    protocol = Protocol(len(stream), evaluate, pool, pace_of(stream), callback, tasks_recur(stream))
    scoring = {"tasks": len(stream), "evaluate": evaluate, "pool": pool, "pace": protocol.pace}
    files = [TrialCheckpoint(checkpoints, trial, scoring) for trial in trials if checkpoints]
    saved = [file.read() for file in files] or [Saved()] * len(trials)
    trial_states = [
        own.trial_state or begin(trial) for trial, own in zip(trials, saved, strict=True)
    ]
    runs = [own.runs for own in saved]

    tests: dict[Labelling, list[Examples]] = {trial.labelling: [] for trial in trials}
    train_sizes: list[int] = []
    test_sizes: list[int] = []
    fingerprints: list[int] = []
    for index in steps:
        if index and stream.generated and None not in runs:
            continue  # all finished earlier; the first task showed that the data is the same
        task = stream[index]
        train_sizes.append(len(task.train.y))
        test_sizes.append(len(task.test.y))
        labelled = {each: stream.relabelled(task, index, each) for each in tests if None in runs}
        for labelling, each in labelled.items():
            tests[labelling].append(each.test)
        if files:
            fingerprints.append(fingerprint_of(task))
        for file, own in zip(files, saved, strict=False):
            file.check_data(own, index, fingerprints[-1])
        for place, trial in enumerate(trials):
            if runs[place] is not None or len(trial_states[place].scores) > index:
                continue
            train, own_tests = labelled[trial.labelling].train, tests[trial.labelling]
            now = advance(trial, trial_states[place], train, own_tests, train_sizes, protocol)
            trial_states[place] = now
            if index == len(stream) - 1:
                ended = (conclude(trial, now, s, limit(s), train_sizes) for s in trial.scenarios)
                measured = (_measured(run, trial, now.state, stream, own_tests) for run in ended)
                runs[place] = _with_overall(measured, test_sizes)
            if files:
                files[place].write(now, fingerprints, runs[place])
    if len(test_sizes) == len(stream):  # an earlier release's finished runs lack these figures
        runs = [_with_overall(own or [], test_sizes) for own in runs]
    return [(last_state, own or []) for last_state, own in zip(trial_states, runs, strict=True)]


def _measured(
    run: Run, trial: Trial, state: State, stream: Stream, tests: Sequence[Examples]
) -> Run:
    if stream.measure is None or run.scenario != "class":
        return run
    found = stream.measure(trial.learner, scoring_key(trial.seed), state, tests)
    return dataclasses.replace(run, measures=dict(found))


def _with_overall(runs: Iterable[Run], sizes: Sequence[int]) -> list[Run]:
    return [dataclasses.replace(run, **overall_accuracies(run.accuracy, sizes)) for run in runs]


def final_state(
    learner: Learner, stream: Stream, seed: int, checkpoints: Path | None = None
) -> State:
    """The state that `compare` would reach with this seed, without any scoring."""
    trial = Trial(learner, stream.spec, "given", (), seed)
    steps = range(len(stream))
    outcomes = run_episode([trial], stream, steps, evaluate="none", pool=1, checkpoints=checkpoints)
    return outcomes[0][0].state
