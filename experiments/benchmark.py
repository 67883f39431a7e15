"""The usual kind of experiment: some methods on one stream, in some scenarios."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from experiments.launcher import Experiment, Flags, Job, progress
from experiments.learners import Defaults, make_learners
from nesyjax.base import HEADS, SCENARIOS, Learner
from nesyjax.data.stream import Stream
from nesyjax.errors import require_count
from nesyjax.evaluation.compare import checked_seeds, compare, plan_trials
from nesyjax.evaluation.results import Run
from nesyjax.methods.catalog import METHODS
from nesyjax.report.files import Findings
from nesyjax.report.tables import every_seed, summary


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A stream and what to run on it by default.

    Attributes:
        name: of its module.
        description: for `--help`.
        stream: `(flags, seed) -> Stream`.
        tasks: the default of `--tasks`.
        methods: the default of `--methods`.
        scenarios: the default of `--scenarios`.
        defaults: `(flags) -> settings` of the methods, before `--set`.
        own_flags: adds the flags that `stream` reads.
        annotate: `(flags, findings) -> findings`, to say more about the data.
    """

    name: str
    description: str | None
    stream: Callable[[Flags, int], Stream]
    tasks: int
    methods: str
    scenarios: str
    defaults: Callable[[Flags], Defaults]
    own_flags: Callable[[Flags], None]
    annotate: Callable[[Flags, Findings], Findings] = lambda options, findings: findings

    @property
    def experiment(self) -> Experiment:
        return Experiment(
            name=self.name,
            description=self.description,
            define_flags=[functools.partial(_define_flags, self), training_flags, self.own_flags],
            prepare=functools.partial(_prepare, self),
        )


def training_flags(options: Flags) -> None:
    flags.DEFINE_integer(
        "epochs", None, "Passes over each task, for every method.", flag_values=options
    )
    flags.DEFINE_integer("seed", 0, "The first seed.", flag_values=options)
    flags.DEFINE_integer("seeds", 1, "How many seeds.", flag_values=options)
    flags.DEFINE_multi_string(
        "set", [], "METHOD.FIELD=VALUE sets a field of a method", flag_values=options
    )
    flags.DEFINE_integer(
        "pool", 200, "Examples that come together in the batch scenario.", flag_values=options
    )
    flags.DEFINE_bool(
        "validation", False, "Score on validation data, to choose settings.", flag_values=options
    )


def checked_training_flags(options: Flags) -> list[int]:
    """Checks the flags of `training_flags`, and returns the seeds."""
    for name in ("tasks", "epochs", "seeds", "pool"):
        if name in options and options[name].value is not None:
            require_count(f"--{name}", options[name].value)
    require_count("--seed", options.seed, minimum=0)
    return checked_seeds(range(options.seed, options.seed + options.seeds))


def _define_flags(benchmark: Benchmark, options: Flags) -> None:
    methods = f"Any of {', '.join(METHODS)}, or your own as my.module:factory."
    flags.DEFINE_list("methods", benchmark.methods, methods, flag_values=options)
    told = f"What learners are told at test time: any of {', '.join(SCENARIOS)}."
    flags.DEFINE_list("scenarios", benchmark.scenarios, told, flag_values=options)
    flags.DEFINE_integer("tasks", benchmark.tasks, "How many tasks.", flag_values=options)
    heads = "A network's outputs in the task scenario; by default shared on scenes, else per_task."
    flags.DEFINE_enum("head", None, HEADS, heads, flag_values=options)
    matrix = "Fill the whole accuracy matrix, or only its diagonal and last row."
    flags.DEFINE_enum("evaluate", "all", ["all", "final"], matrix, flag_values=options)


def _prepare(benchmark: Benchmark, options: Flags) -> Job:
    seeds = checked_training_flags(options)
    require_count("the number of --scenarios", len(options.scenarios))
    defaults = benchmark.defaults(options)
    learners = make_learners(options.methods, options.set, defaults, options.epochs)

    @functools.lru_cache(maxsize=1)
    def stream(seed: int) -> Stream:
        tasks = benchmark.stream(options, seed)
        return tasks.validation() if options.validation else tasks

    learners = _runnable(learners, stream(seeds[0]), options)
    head = options.head or stream(seeds[0]).spec.head

    def run(folder: Path) -> Findings:
        runs = compare(
            learners,
            stream,
            scenarios=options.scenarios,
            seeds=seeds,
            head=head,
            pool=options.pool,
            evaluate=options.evaluate,
            skip_undefined=True,
            progress=progress,
        )
        heading = f"{benchmark.name}: {options.tasks} tasks, {describe_seeds(options)}."
        heading += f" In `task`, baselines have {head} outputs." * ("task" in options.scenarios)
        heading += f" In `batch`, a pool has {options.pool} examples." * (
            "batch" in options.scenarios
        )
        return benchmark.annotate(options, _findings(heading, runs))

    return Job({"head": head, "learners": {each.name: each.config for each in learners}}, run)


def describe_seeds(options: Flags) -> str:
    last = options.seed + options.seeds - 1
    seeds = f"seed {last}" if options.seeds == 1 else f"seeds {options.seed} to {last}"
    spread = " (mean +- standard deviation)" * (options.seeds > 1)
    return f"{'validation' if options.validation else 'test'} data, {seeds}{spread}"


def _runnable(learners: Sequence[Learner], stream: Stream, options: Flags) -> list[Learner]:
    """Refuses an undefined pairing that the user asked for; skips one that defaults brought in."""
    specs = [stream.for_scenario(scenario, options.head).spec for scenario in options.scenarios]
    defined = [each for each in learners if not all(each.why_undefined(spec) for spec in specs)]
    kept = list(learners) if options["methods"].present or not defined else defined
    asked = options["methods"].present and options["scenarios"].present
    plan_trials(kept, stream, options.scenarios, 0, options.head, skip_undefined=not asked)
    for reason in filter(None, (each.why_undefined(spec) for each in learners for spec in specs)):
        print(f"skipped: {reason}", file=sys.stderr)
    return kept


def _findings(heading: str, runs: Sequence[Run]) -> Findings:
    from nesyjax.report import figures  # matplotlib would slow down --help and errors

    rows = [run.as_dict() for run in runs]
    return Findings(
        text=f"{heading}\n\n{summary(runs)}",
        data={"runs": rows},
        rows=rows,
        details=f"## Every seed\n\n{every_seed(runs)}",
        figures={
            "accuracy": figures.accuracy_curves(runs),
            "accuracy_matrices": figures.accuracy_matrices(runs),
        },
    )
