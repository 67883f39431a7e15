"""How often CBLN finds the task of a pool of examples, by each measure and for each pool size."""

import itertools
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from experiments.cbln_studies import make_consult, pooled_outcome, recipe_for, stream_for
from experiments.common_flags import (
    checked_training_flags,
    counts_in,
    describe_seeds,
    mnist_flags,
    training_flags,
)
from experiments.launcher import Experiment, Flags, Job, launch, progress
from nesyjax.bayes.uncertainty import MEASURES
from nesyjax.errors import require_count
from nesyjax.evaluation.compare import final_state
from nesyjax.evaluation.trial import scoring_key
from nesyjax.inputs import take
from nesyjax.report.files import Findings

_POOLS = (1, 2, 5, 10, 20, 50, 100)


def define_flags(options: Flags) -> None:
    flags.DEFINE_list("tasks", "2,3,4,5,10", "Lengths of Split MNIST.", options)
    permuted = "Length of Permuted MNIST; 0 leaves it out."
    flags.DEFINE_integer("permuted_tasks", 10, permuted, flag_values=options)
    examples = "The most test examples of each task, chosen at random."
    flags.DEFINE_integer("examples", 2000, examples, flag_values=options)


def prepare(options: Flags) -> Job:
    seeds, lengths = checked_training_flags(options), counts_in(options, "tasks")
    require_count("--permuted_tasks", options.permuted_tasks, minimum=0)
    require_count("--examples", options.examples)
    streams = [("split_mnist", tasks) for tasks in lengths]
    streams += [("permuted_mnist", options.permuted_tasks)] * bool(options.permuted_tasks)
    learners = {benchmark: recipe_for(options, benchmark).make() for benchmark, _ in streams}
    consults = {benchmark: make_consult(learner.config) for benchmark, learner in learners.items()}
    pools = [*(size for size in _POOLS if size < options.pool), options.pool]
    stream_for(options, "split_mnist", max(lengths), seeds[0])

    def study(benchmark: str, tasks: int, seed: int) -> tuple[list[dict[str, Any]], list[Any]]:
        stream = stream_for(options, benchmark, tasks, seed)
        state, rng = final_state(learners[benchmark], stream, seed), np.random.default_rng(seed)
        key, pool_key = jax.random.split(scoring_key(seed))
        tests = [take(test, rng.permutation(len(test.y))[: options.examples]) for _, test in stream]
        opinions = [consults[benchmark](key, state, test) for test in tests]
        rows = []
        for measure, pool in itertools.product(MEASURES, pools):
            outcomes = [
                pooled_outcome(pool_key, state, opinions[task], tests[task], task, measure, pool)
                for task in range(tasks)
            ]
            a_all, selection = np.mean(outcomes, axis=0)
            rows.append(
                {"method": "cbln", "scenario": "batch", "seed": seed, "benchmark": benchmark}
                | {"tasks": tasks, "uncertainty": measure, "pool": pool}
                | {"a_all": a_all, "task_selection": selection}
            )
        points = [
            (each.probabilities.max(axis=2), each.uncertainty["variance"]) for each in opinions
        ]
        return rows, points

    def run(folder: Path) -> Findings:
        from nesyjax.report.selection_study import selection_findings

        rows, shown = [], dict[int, Any]()
        for (benchmark, tasks), seed in progress(list(itertools.product(streams, seeds)), "runs"):
            own, points = study(benchmark, tasks, seed)
            rows += own
            if benchmark == "split_mnist":
                shown.setdefault(tasks, points)
        return selection_findings(f"cbln_selection: {describe_seeds(options)}.", rows, shown)

    return Job({"learners": {name: learner.config for name, learner in learners.items()}}, run)


CBLN_SELECTION = Experiment(
    name="cbln_selection",
    description=__doc__,
    define_flags=[define_flags, training_flags, mnist_flags],
    prepare=prepare,
)

if __name__ == "__main__":
    sys.exit(launch(CBLN_SELECTION))
