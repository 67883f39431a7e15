"""What CBLN's merge saves and costs: parameters, accuracy, uncertainty and time."""

import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from experiments.cbln_studies import (
    BENCHMARKS,
    accuracy_under,
    make_consult,
    pooled_outcome,
    recipe_for,
    stream_for,
)
from experiments.common_flags import (
    checked_training_flags,
    counts_in,
    describe_seeds,
    training_flags,
)
from experiments.launcher import Experiment, Flags, Job, launch, progress
from nesyjax.base import Examples, Learner, State
from nesyjax.evaluation.compare import final_state
from nesyjax.evaluation.trial import learn_key, packed_bytes, scoring_key
from nesyjax.methods.cbln import merge_afterwards
from nesyjax.report.files import Findings

MODES = ("none", "sequential", "parallel")
_DEFAULTS = {
    "permuted_mnist": {"tasks": "1,2,3,4,5", "widths": "50"},
    "two_patterns": {"tasks": "1,2", "widths": "200"},
}


def define_flags(options: Flags) -> None:
    text = "The data. The others have their own default --tasks and --widths."
    flags.DEFINE_enum("benchmark", "split_mnist", BENCHMARKS, text, options)
    flags.DEFINE_list("tasks", "1,2,3,4,5,10", "Lengths of the stream.", options)
    flags.DEFINE_list("widths", "10,25", "Units in each of the two hidden layers.", options)
    flags.DEFINE_string("data_dir", None, "Your own copy of the benchmark's data.", options)


def prepare(options: Flags) -> Job:
    for name, default in _DEFAULTS.get(options.benchmark, {}).items():
        options.set_default(name, default)
    seeds, lengths = checked_training_flags(options), counts_in(options, "tasks")
    recipe = recipe_for(options, options.benchmark)
    learners = {
        width: {mode: recipe.make(hidden=(width, width), merge=mode) for mode in MODES}
        for width in counts_in(options, "widths")
    }
    stream_for(options, options.benchmark, max(lengths), seeds[0])

    def run(folder: Path) -> Findings:
        from nesyjax.report.merge_study import merge_findings

        rows, shown = [], dict[str, Any]()
        for width, modes in learners.items():
            consult, warm = make_consult(modes["none"].config), False
            for tasks, seed in progress([(n, s) for n in lengths for s in seeds], f"width {width}"):
                stream = stream_for(options, options.benchmark, tasks, seed)
                unmerged = final_state(modes["none"], stream, seed)
                tests = [task.test for task in stream]
                if not warm and tasks > 1:  # so that no time below includes compilation
                    warm = bool(study(modes["parallel"], consult, unmerged, tests, seed, 1))
                for mode, learner in modes.items():
                    state, own = study(learner, consult, unmerged, tests, seed, options.pool)
                    rows += [row | {"tasks": tasks, "width": width, "merge": mode} for row in own]
                    if mode == "sequential" and tasks > 1 and not shown:
                        shown = {"before": unmerged.memory.merged, "after": state.memory.merged}
        heading = f"cbln_merge on {options.benchmark}: {describe_seeds(options)}."
        generated = options.benchmark == "two_patterns" and options.data_dir is None
        return merge_findings(heading + " The series are generated." * generated, rows, **shown)

    return Job({"learners": {f"width {w}": own["none"].config for w, own in learners.items()}}, run)


def study(
    learner: Learner, consult: Any, unmerged: State, tests: list[Examples], seed: int, pool: int
) -> tuple[State, list[dict[str, Any]]]:
    """Merges trained networks in the learner's way, and scores the result in two scenarios."""
    started = time.perf_counter()
    keys = [learn_key(seed, task) for task in range(len(tests))]
    state = merge_afterwards(learner.config, keys, unmerged)
    merged, (key, pool_key) = time.perf_counter(), jax.random.split(scoring_key(seed))
    told, pooled, variance = [], [], []
    for task, test in enumerate(tests):
        opinions = consult(key, state, test)
        told.append(accuracy_under(state, opinions, test, task))
        measure = learner.config.uncertainty
        pooled.append(pooled_outcome(pool_key, state, opinions, test, task, measure, pool))
        variance.append(opinions.uncertainty["variance"].mean(axis=1).tolist())
    common = {
        "parameters": learner.footprint(state).parameters,
        "bytes": packed_bytes(learner, state),
        "seconds": {"merge": merged - started, "test": time.perf_counter() - merged},
        "variance": variance,
    }
    scores = {"task": (np.mean(told), None), "batch": np.mean(pooled, axis=0)}
    return state, [
        {"method": "cbln", "scenario": scenario, "seed": seed, "a_all": a_all}
        | {"task_selection": selection, **common}
        for scenario, (a_all, selection) in scores.items()
    ]


CBLN_MERGE = Experiment(
    name="cbln_merge",
    description=__doc__,
    define_flags=[define_flags, training_flags],
    prepare=prepare,
)

if __name__ == "__main__":
    sys.exit(launch(CBLN_MERGE))
