"""Tables of runs. The same text reads well in a terminal and as Markdown."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from types import MappingProxyType
from typing import Any

from scipy.special import stdtrit

from nesyjax.evaluation.reports.latex import latex_tables
from nesyjax.evaluation.results import Run

# What a learner gets at test time, for the heading of each table.
TOLD = MappingProxyType(
    {
        "task": "an example and its task; it chooses among that task's classes",
        "domain": "one example; it chooses among the labels that all tasks share",
        "batch": "a pool of examples of one unnamed task; it chooses among all classes so far",
        "class": "one example; it chooses among all classes so far",
    }
)

LEGEND = (
    "`final` is the share of all test examples that are right at the end, and `incremental` its "
    "mean over the tasks. `A_all` is the final accuracy with each task counting equally. `A_last` "
    "is not the final accuracy: it is the mean accuracy on each task just after learning it."
)

Values = Sequence[float | None]


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table with aligned columns."""
    lines = [[cell.replace("|", r"\|") for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def literal(text: object) -> str:
    """A user's text on one line, in a code span if Markdown could take it for anything else."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if re.fullmatch(r"[^\W_]+([_ -][^\W_]+)*", line):
        return line
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def mean_and_spread(values: Values, scale: float = 100, digits: int = 2) -> str:
    """The mean, and with several values their sample standard deviation."""
    known = [scale * value for value in values if value is not None]
    if not known:
        return "-"
    spread = f" +- {stdev(known):.{digits}f}" if len(known) > 1 else ""
    return f"{fmean(known):.{digits}f}{spread}"


def interval(values: Values) -> dict[str, float | None]:
    """The mean, and half the width of its 95% confidence interval by Student's t."""
    known = [value for value in values if value is not None]
    count = len(known)
    half = None
    if count > 1:
        half = float(stdtrit(count - 1, 0.975)) * stdev(known) / math.sqrt(count)
    return {"mean": fmean(known) if known else None, "ci95": half}


def percent_interval(mean: float | None, ci95: float | None) -> str:
    return " +- ".join(f"{100 * value:.2f}" for value in (mean, ci95) if value is not None) or "-"


def mean_count(values: Values, digits: int = 0) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):,.{digits}f}" if known else "-"


def group_runs(runs: Sequence[Run]) -> dict[str, dict[str, list[Run]]]:
    """Runs by scenario, then by method."""
    groups: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        groups.setdefault(run.scenario, {}).setdefault(run.method, []).append(run)
    return groups


# Each column's title, its value in one run, and its text for several seeds.
_COLUMNS: tuple[tuple[str, Callable[[Run], float | None], Callable[[Values], str]], ...] = (
    ("final %", lambda run: run.final_accuracy, mean_and_spread),
    ("incremental %", lambda run: run.average_incremental_accuracy, mean_and_spread),
    ("anytime %", lambda run: run.anytime_accuracy, mean_and_spread),
    ("A_all %", lambda run: run.a_all, mean_and_spread),
    ("A_last %", lambda run: run.a_last, mean_and_spread),
    ("forgetting", lambda run: run.forgetting, mean_and_spread),
    ("BWT", lambda run: run.backward_transfer, mean_and_spread),
    ("FWT", lambda run: run.forward_transfer, mean_and_spread),
    ("selection", lambda run: run.task_selection, lambda values: mean_count(values, 3)),
    ("ECE", lambda run: run.calibration_error, lambda values: mean_count(values, 3)),
    ("Bayes limit %", lambda run: run.bayes_limit, mean_and_spread),
    ("parameters", lambda run: run.parameters, mean_count),
    ("bytes", lambda run: run.bytes, mean_count),
    ("stored", lambda run: run.stored_examples or None, mean_count),
    ("learn s", lambda run: run.seconds.get("learn"), lambda values: mean_count(values, 1)),
    ("test s", lambda run: run.seconds.get("test"), lambda values: mean_count(values, 1)),
)


def summary(runs: Sequence[Run], *, latex: bool = False) -> str:
    """A table for each scenario, of each method's mean and standard deviation over seeds.

    Args:
        runs: from `compare`. A column that applies to none of them is left out.
        latex: give the tables for LaTeX's booktabs, and not as Markdown.

    Example:
        >>> import nesyjax
        >>> run = nesyjax.Run(method="mine", scenario="task", seed=0, accuracy=[[1.0], [0.5, 1.0]])
        >>> print(nesyjax.summary([run]))  # doctest: +ELLIPSIS
        Scenario `task`: ...
        | method | A_all % | A_last % | forgetting | BWT    |
        | ------ | ------- | -------- | ---------- | ------ |
        | mine   | 75.00   | 100.00   | 50.00      | -50.00 |
        ...
    """
    sections = []
    for scenario, methods in group_runs(runs).items():
        columns = {"method": list(methods)}
        for title, value, show in _COLUMNS:
            cells = [show([value(run) for run in own]) for own in methods.values()]
            if set(cells) != {"-"}:
                columns[title] = cells
        table = format_table(list(columns), list(zip(*columns.values(), strict=True)))
        sections.append(_under_scenario(scenario, table))
    text = "\n\n".join([*sections, LEGEND] if sections else [])
    return latex_tables(text) if latex else text


def every_seed(runs: Sequence[Run]) -> str:
    """A table for each scenario, of A_all / A_last for each method and seed."""
    sections = []
    for scenario, methods in group_runs(runs).items():
        seeds = [f"seed {run.seed}" for run in next(iter(methods.values()))]
        rows = [
            [method, *(f"{100 * run.a_all:.2f} / {100 * run.a_last:.2f}" for run in own)]
            for method, own in methods.items()
        ]
        sections.append(format_table([f"`{scenario}`: A_all / A_last", *seeds], rows))
    return "\n\n".join(sections)


def by_length(runs: Sequence[Run]) -> str:
    """A table for each scenario, of A_all for each method and number of tasks."""
    lengths = sorted({run.tasks for run in runs})
    sections = []
    for scenario, methods in group_runs(runs).items():
        rows = [
            [method, *(mean_and_spread([r.a_all for r in own if r.tasks == n]) for n in lengths)]
            for method, own in methods.items()
        ]
        table = format_table(["A_all % with tasks:", *map(str, lengths)], rows)
        sections.append(_under_scenario(scenario, table))
    return "\n\n".join(sections)


def detections(runs: Sequence[Run]) -> str:
    """How the alarms of each stream met its true boundaries, in all over the seeds."""
    rows = []
    for scenario, methods in group_runs(runs).items():
        for method, own in methods.items():
            seen = [run.boundaries for run in own if run.boundaries]
            delays = [delay for each in seen for delay in _delays(each["true"], each["found"])]
            true, alarms = (sum(len(each[name]) for each in seen) for name in ("true", "found"))
            counts = (true, len(delays), alarms - len(delays), max(delays, default=None))
            rows.append([method, f"`{scenario}`", *(mean_count([count]) for count in counts)])
    header = ["method", "scenario", "boundaries", "found", "other alarms", "longest delay"]
    heading = "A boundary is found by the first alarm in its task. Delays are in examples."
    return f"{heading}\n\n{format_table(header, rows)}"


def _delays(true: Sequence[int], found: Sequence[int]) -> list[int]:
    tasks = itertools.pairwise([*true, math.inf])
    firsts = (
        [alarm - start for alarm in found if start < alarm <= end][:1] for start, end in tasks
    )
    return [int(delay) for first in firsts for delay in first]


def searched(candidates: Sequence[Mapping[str, Any]]) -> str:
    """Settings and their accuracy on validation data."""
    names = ["method", "scenario", "tasks", "seed"]
    rows = [
        [
            *(str(row[name]) for name in names),
            ", ".join(f"{field}={value}" for field, value in row["settings"].items()),
            mean_and_spread([row["validation_a_all"]]).replace("-", "diverged"),
        ]
        for row in candidates
    ]
    return format_table([*names, "settings", "validation A_all %"], rows)


def group_rows(rows: Sequence[Mapping[str, Any]], *names: str) -> dict[tuple, list[Any]]:
    """Rows by the values of some fields, in order of appearance."""
    groups: dict[tuple, list[Any]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in names), []).append(row)
    return groups


def _under_scenario(scenario: str, table: str) -> str:
    return f"Scenario `{scenario}`: the learner gets {TOLD[scenario]}.\n\n{table}"
