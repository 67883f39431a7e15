"""The table and figures of CBLN's merge study."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments._launch.findings import Findings
from nesyjax.evaluation.reports.figures import legend_below, panels, plot_seeds
from nesyjax.evaluation.reports.markup import Report, Table
from nesyjax.evaluation.reports.tables import group_rows, mean_and_spread, mean_count
from nesyjax.methods.cbln.mixture import Mixture

Rows = Sequence[Mapping[str, Any]]

_LEAST_VARIANCE = 1e-12  # a logarithmic scale has no 0


def merge_findings(
    heading: str, rows: Rows, before: Mixture | None = None, after: Mixture | None = None
) -> Findings:
    """Makes the report. `before` and `after` are one run's weights, unmerged and merged."""
    unmerged = {_run_of(row): row["a_all"] for row in rows if row["merge"] == "none"}
    rows = [{**row, "change": row["a_all"] - unmerged[_run_of(row)]} for row in rows]
    told = [row for row in rows if row["scenario"] == "task"]
    narrowest = [row for row in told if row["width"] == told[0]["width"]]
    figures = {
        "parameters_and_accuracy": _curves(
            narrowest,
            ("merge",),
            {
                "parameters": lambda row: row["parameters"],
                "change in accuracy, task scenario (points)": lambda row: 100 * row["change"],
            },
        ),
        "time": _curves(
            [row for row in told if row["merge"] == "sequential"],
            ("width",),
            {
                "seconds to merge, sequentially": lambda row: row["seconds"]["merge"],
                "seconds to test every network": lambda row: row["seconds"]["test"],
            },
        ),
    }
    if before is not None and after is not None:
        figures["weights"] = _weights(before, after)
        figures["uncertainty"] = _uncertainty(narrowest)
    longer = [row for row in narrowest if row["merge"] == "sequential" and row["tasks"] > 1]
    if longer:
        figures["uncertainty_grids"] = _grids(
            [own[0] for own in group_rows(longer, "tasks").values()]
        )
    text: Report = [f"{heading} `change` is against no merging.", _table(rows)]
    return Findings(text=text, data={"runs": rows}, rows=rows, figures=figures)


def _run_of(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return row["width"], row["tasks"], row["seed"], row["scenario"]


def _table(rows: Rows) -> Table:
    lines = []
    for names, own in group_rows(rows, "width", "tasks", "merge").items():
        told, pooled = group_rows(own, "scenario").values()
        lines.append(
            [
                *map(str, names),
                *(mean_count([row[name] for row in told]) for name in ("parameters", "bytes")),
                *(mean_and_spread([row[name] for row in told]) for name in ("a_all", "change")),
                mean_and_spread([row["a_all"] for row in pooled]),
                mean_count([row["task_selection"] for row in pooled], 3),
                *(
                    mean_count([row["seconds"][name] for row in told], 2)
                    for name in ("merge", "test")
                ),
            ]
        )
    sizes = ["width", "tasks", "merge", "parameters", "bytes"]
    times = ["merge s", "test s"]
    return Table([*sizes, "`task` %", "change", "`batch` %", "selection", *times], lines)


def _curves(rows: Rows, by: tuple[str], values: Mapping[str, Callable[[Any], float]]) -> Figure:
    figure, (grid,) = panels(1, len(values), size=(4.6, 3.4))
    for axes, (title, value) in zip(grid, values.items(), strict=True):
        for colour, ((name,), own) in enumerate(group_rows(rows, *by).items()):
            lengths = dict(sorted(group_rows(own, "tasks").items()))
            seeds = np.array([list(map(value, runs)) for runs in lengths.values()]).T
            plot_seeds(axes, [tasks for (tasks,) in lengths], seeds, f"{by[0]}: {name}", colour)
        axes.set(title=title, xlabel="number of tasks")
    legend_below(figure)
    return figure


def _weights(before: Mixture, after: Mixture) -> Figure:
    """Plots the first two tasks' unmerged Gaussians, marked by whether the two then share one."""
    shared = after.owner[1] == 0
    figure, (grid,) = panels(1, 3, size=(3.8, 3.3), sharex=True)
    for task, axes in enumerate(grid[:2]):
        for chosen, label in ((~shared, "kept apart"), (shared, "merged")):
            points = before.mean[task, chosen], before.deviation[task, chosen] ** 2
            axes.scatter(*points, s=3, alpha=0.4, lw=0, label=label)
        axes.set(title=f"task {task + 1}", xlabel="mean", ylabel="variance", yscale="log")
    edges = np.histogram_bin_edges(before.mean[:2], 80)
    for chosen in (~shared, shared):
        if chosen.any():
            grid[2].hist(before.mean[:2, chosen].ravel(), edges, density=True, alpha=0.6)
    grid[2].set(title=f"both tasks: {shared.mean():.0%} merged", xlabel="mean", ylabel="density")
    grid[0].legend(markerscale=4)
    return figure


def _grids(rows: Rows) -> Figure:
    """Plots every merged network's mean predictive variance on every task, for each run."""
    figure, (grid,) = panels(1, len(rows), size=(3.9, 3.3))
    for axes, row in zip(grid, rows, strict=True):
        variance = np.maximum(row["variance"], _LEAST_VARIANCE)
        places, chosen = np.arange(len(variance)), variance.argmin(axis=1)
        figure.colorbar(axes.imshow(variance, "Greys", norm="log"), label="mean variance")
        axes.scatter(chosen, places, c=np.where(chosen == places, "C2", "C3"), edgecolors="white")
        title = f"{(chosen == places).sum()} of {len(places)} tasks choose their own"
        axes.set(title=title, xlabel="network", ylabel="task tested")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(places, places + 1)
    return figure


def _uncertainty(rows: Rows) -> Figure:
    """Plots each network's mean variance on its own task and on others, in the first long run."""
    runs = [row for row in rows if row["tasks"] > 1 and row["merge"] != "parallel"]
    figure, (grid,) = panels(1, 2, sharey=True)
    for axes, title, own in zip(grid, ("its own task", "other tasks"), (True, False), strict=True):
        for offset, row in zip((-0.2, 0.2), runs, strict=False):
            variance = np.array(row["variance"])
            mask = np.eye(len(variance), dtype=bool) == own
            heights = (variance * mask).sum(axis=0) / mask.sum(axis=0)
            label = "before merging" if row["merge"] == "none" else "after merging"
            axes.bar(np.arange(len(variance)) + 1 + offset, heights, 0.4, label=label)
        axes.set(
            title=f"a network on {title}", xlabel="network", xticks=range(1, len(variance) + 1)
        )
    grid[0].set_ylabel("mean variance")
    legend_below(figure)
    return figure
