"""The tables of `series` and `tables`: a row for each data set, and a column for each method."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from experiments._launch.findings import Findings
from nesyjax.evaluation.reports.markup import Report, Table, literal
from nesyjax.evaluation.reports.tables import (
    describe_scenario,
    group_rows,
    mean_and_spread,
    mean_count,
)

Row = Mapping[str, Any]

FOREST = "random forest"


def data_set_findings(
    heading: str, sets: Mapping[str, Row], runs: Sequence[Row], references: Sequence[Row]
) -> Findings:
    sections: Report = [heading]
    details: Report = []
    for (scenario,), own in group_rows(runs, "scenario").items():
        beside = references if scenario == "class" else []  # they are not told the task
        legend = " Each figure is the % of all test examples that are right at the end."
        if names := ", ".join(dict.fromkeys(row["method"] for row in beside)):
            legend += f" Trained on all classes at once: {names}."
        sections += [describe_scenario(scenario) + legend, _accuracies(sets, [*own, *beside])]
        details += [f"## Each method in `{scenario}`", _costs(own)]
    return Findings(
        text=sections,
        data={"runs": runs, "references": references, "datasets": sets},
        rows=runs,
        details=details,
    )


def _accuracies(sets: Mapping[str, Row], rows: Sequence[Row]) -> Table:
    methods = list(dict.fromkeys(row["method"] for row in rows))
    cells = {
        key: [row["final_accuracy"] for row in own]
        for key, own in group_rows(rows, "dataset", "method").items()
    }
    lines = [
        [
            literal(name),
            str(facts["classes"]),
            f"{facts['train']:,}",
            f"{facts['test']:,} ({facts['split']})",
            *(mean_and_spread(cells.get((name, method), [])) for method in methods),
        ]
        for name, facts in sets.items()
    ]

    def mean_line(title: str, names: Sequence[str]) -> list[str]:
        means = [
            fmean(fmean(cells[name, method]) for name in names)
            if all((name, method) in cells for name in names)
            else None
            for method in methods
        ]
        return [title, "", "", "", *(mean_and_spread([mean]) for mean in means)]

    complete = [name for name in sets if all((name, method) in cells for method in methods)]
    if len(sets) > 1:
        lines.append(mean_line("mean", list(sets)))
    if 1 < len(complete) < len(sets):
        lines.append(mean_line(f"mean of the {len(complete)} with every figure", complete))
    return Table(["data set", "classes", "train", "test", *methods], lines)


def _costs(runs: Sequence[Row]) -> Table:
    lines = [
        [
            literal(name),
            method,
            " ".join(mean_and_spread([run["final_accuracy"]]) for run in own),
            mean_and_spread([run["average_incremental_accuracy"] for run in own]),
            mean_count([run["calibration_error"] for run in own], 3),
            mean_count([run["bytes"] for run in own]),
            mean_count([run["seconds"]["learn"] for run in own], 1),
        ]
        for (name, method), own in group_rows(runs, "dataset", "method").items()
    ]
    header = ["data set", "method", "final % by seed", "incremental %", "ECE", "bytes", "learn s"]
    return Table(header, lines)
