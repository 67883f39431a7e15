"""One learner's way through a stream, scored in every scenario that can share its training."""

import bisect
import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import jax
import numpy as np

from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, Info, Key, Scenario, Spec, State
from nesyjax.data.streams.stream import Labelling
from nesyjax.errors import Diverged, InputError
from nesyjax.evaluation.results import Run
from nesyjax.evaluation.scoring import Score, score_task
from nesyjax.evaluation.teaching import Pace, taught
from nesyjax.statistics.calibration import calibration_error

Callback = Callable[[dict[str, float], int], Any]
ByScenario = dict[Scenario, float]

# Folded into a seed's key, so that each purpose has random numbers of its own.
_INIT = 0
_LEARN = 1
_TEST = 2


@dataclasses.dataclass(frozen=True)
class Trial:
    """What to train and score. Its keys depend on the seed and the task's number alone."""

    learner: Learner
    spec: Spec
    labelling: Labelling
    scenarios: tuple[Scenario, ...]
    seed: int


class Protocol(NamedTuple):
    """What all trials of a stream share. `evaluate` may also be "none"."""

    tasks: int
    evaluate: str
    pool: int
    pace: Pace | None = None
    callback: Callback | None = None
    tasks_recur: bool = False

    def wants(self, newest: int, task: int) -> bool:
        """Whether to score `task` after learning `newest`."""
        final = newest in (task, self.tasks - 1)
        return self.evaluate == "all" or (self.evaluate == "final" and final)


def learn_key(seed: int, task: int) -> Key:
    return _key(seed, _LEARN, task)


def scoring_key(seed: int) -> Key:
    return _key(seed, _TEST)


def _key(seed: int, purpose: int, task: int = 0) -> Key:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), purpose), task)


class TrialState(NamedTuple):
    """How far a trial has come.

    Attributes:
        scores: `scores[t][i]` is for task i after task t; empty if skipped.
        curve: on an online stream, a count of examples and the accuracy then, at each pause.
        head_starts: for each later task, how far the earlier ones had raised its accuracy.
    """

    state: State
    scores: tuple[tuple[dict[Scenario, Score], ...], ...] = ()
    learn_seconds: tuple[float, ...] = ()
    curve: tuple[tuple[int, ByScenario], ...] = ()
    head_starts: tuple[ByScenario, ...] = ()


def begin(trial: Trial) -> TrialState:
    return TrialState(trial.learner.init(_key(trial.seed, _INIT), trial.spec))


def advance(
    trial: Trial,
    trial_state: TrialState,
    train: Examples,
    tests: Sequence[Examples],
    sizes: Sequence[int],
    protocol: Protocol,
) -> TrialState:
    """Learns the next task, and scores. `tests` and training `sizes` are of the tasks so far."""
    newest, learner = len(trial_state.scores), trial.learner
    state, curve, seconds = trial_state.state, list(trial_state.curve), 0.0
    head_starts, key = trial_state.head_starts, scoring_key(trial.seed)
    if newest and protocol.evaluate == "all" and not protocol.tasks_recur:
        head_starts += (_head_start(trial, state, train, tests[newest]),)

    def scores(state: State, task: int) -> dict[Scenario, Score]:
        known = _known_as(learner, state, sizes, task)
        found = score_task(learner, key, state, tests[task], known, trial.scenarios, protocol.pool)
        if protocol.tasks_recur:  # nothing in an example tells which stretch it was dealt to
            return {each: score._replace(task_selection=None) for each, score in found.items()}
        return found

    moments = taught(
        learner, learn_key(trial.seed, newest), state, train, protocol.pace, sum(sizes[:newest])
    )
    started = time.perf_counter()
    try:
        for state, info, due in moments:
            scored = protocol.evaluate == "all" or (protocol.evaluate == "final" and not due)
            if scored and learner.boundaries and learner.end_task:
                # It keeps this provisional training, which would otherwise count as scoring.
                jax.block_until_ready(learner.end_task(key, state, None))
            jax.block_until_ready(state)
            seconds += time.perf_counter() - started
            if due and protocol.evaluate == "all":
                shares = _overall([scores(state, task) for task in range(newest + 1)], tests)
                curve += [(count, shares) for count in due]
                _report(trial, protocol, due[-1], info, accuracy=shares)
            started = time.perf_counter()
        row = tuple(
            scores(state, t) if protocol.wants(newest, t) else {} for t in range(newest + 1)
        )
    except Diverged as error:
        raise Diverged(f"{learner.name}, seed {trial.seed}, task {newest}: {error}") from None
    own = _overall(row[-1:], tests[newest:])
    _report(trial, protocol, sum(sizes), info, accuracy=_overall(row, tests), newest_accuracy=own)
    earlier = list(trial_state.scores)
    if earlier:
        earlier[-1] = tuple({s: cell[s]._replace(gaps=()) for s in cell} for cell in earlier[-1])
    learn_seconds = (*trial_state.learn_seconds, seconds)
    return TrialState(state, (*earlier, row), learn_seconds, tuple(curve), head_starts)


def packed_bytes(learner: Learner, state: State) -> int:
    arrays = jax.tree.leaves(learner.pack(state))
    return sum(getattr(array, "nbytes", 8) for array in arrays)


def conclude(
    trial: Trial,
    trial_state: TrialState,
    scenario: Scenario,
    limit: float | None,
    sizes: Sequence[int],
) -> Run:
    learner = trial.learner
    state = trial_state.state
    matrix = [[cell.get(scenario) for cell in row] for row in trial_state.scores]
    selections = [s.task_selection for s in matrix[-1] if s and s.task_selection is not None]
    footprint = learner.footprint(state)
    gains = [each[scenario] for each in trial_state.head_starts if scenario in each]
    true = {"true": list(itertools.accumulate(sizes[:-1]))}
    return Run(
        method=learner.name,
        scenario=scenario,
        seed=trial.seed,
        accuracy=[[score and score.accuracy for score in row] for row in matrix],
        task_selection=fmean(selections) if selections else None,
        calibration_error=calibration_error([score.gaps for score in matrix[-1] if score]),
        parameters=footprint.parameters,
        bytes=packed_bytes(learner, state),
        stored_examples=footprint.stored_examples,
        seconds={
            "learn": sum(trial_state.learn_seconds),
            "test": sum(score.seconds for row in matrix for score in row if score),
        },
        learn_seconds=list(trial_state.learn_seconds),
        bayes_limit=limit,
        forward_transfer=fmean(gains) if 0 < len(gains) == len(matrix) - 1 else None,
        curve=[[count, shares[scenario]] for count, shares in trial_state.curve] or None,
        boundaries=true | learner.boundaries(state) if learner.boundaries else None,
    )


def _known_as(learner: Learner, state: State, sizes: Sequence[int], task: int) -> int:
    """A task's number or, where the learner finds its own, the one that holds its middle."""
    if learner.boundaries is None:
        return task
    found = learner.boundaries(state)
    return found["tasks"][bisect.bisect(found["placed"], sum(sizes[:task]) + sizes[task] // 2)]


def _overall(row: Sequence[dict[Scenario, Score]], tests: Sequence[Examples]) -> ByScenario:
    """The share of all these tasks' test examples that are right; empty if one was not scored."""
    sizes = [len(test.y) for test in tests[: len(row)]]
    scenarios = row[0] if all(row) else ()
    return {each: fmean([cell[each].accuracy for cell in row], sizes) for each in scenarios}


def _head_start(trial: Trial, state: State, train: Examples, test: Examples) -> ByScenario:
    """A task's accuracy before it is learnt, less that of an untrained learner.

    It is defined where the task needs no id and no new label, and the learner answers untrained.
    """
    learner, syllabus = trial.learner, state.syllabus
    scenarios = [each for each in trial.scenarios if each in ("domain", "class")]
    known = np.isin(syllabus.indices(train.y), syllabus.seen).all()
    if not (scenarios and known and learner.begin_task):
        return {}
    key = scoring_key(trial.seed)
    try:
        untrained = learner.begin_task(key, begin(trial).state, train.y, len(train.y))
        before = score_task(learner, key, untrained, test, 0, scenarios, 1)
    except InputError:  # such as from a method that plans its batches in `learn`
        return {}
    after = score_task(learner, key, state, test, 0, scenarios, 1)
    return {each: after[each].accuracy - before[each].accuracy for each in scenarios}


def _report(
    trial: Trial, protocol: Protocol, examples: int, info: Info, **figures: ByScenario
) -> None:
    if protocol.callback is None:
        return
    scalars = {name: value for name, value in info.items() if jax.numpy.isscalar(value)}
    metrics = {
        f"{trial.learner.name}/{scenario}/seed_{trial.seed}/{name}": float(value)
        for scenario in trial.scenarios
        for name, value in (scalars | {n: f[scenario] for n, f in figures.items() if f}).items()
        if not isinstance(value, str)
    }
    protocol.callback(metrics, examples)
