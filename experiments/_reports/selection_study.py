"""The tables and figures of CBLN's task-selection study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from experiments._launch.findings import Findings
from nesyjax.evaluation.reports.figures import legend_below, panels, plot_seeds
from nesyjax.evaluation.reports.markup import Report, Table
from nesyjax.evaluation.reports.tables import group_rows, mean_and_spread

Rows = Sequence[Mapping[str, Any]]
# For each task's examples: every network's top probability, and its variance.
Points = Sequence[tuple[Float[np.ndarray, "solutions n"], Float[np.ndarray, "solutions n"]]]


def selection_findings(heading: str, rows: Rows, scatter: Points, grid: Points) -> Findings:
    """Makes the report. `scatter` and `grid` are the Split MNIST runs of those two figures."""
    pool = max(row["pool"] for row in rows)
    by_measure = _table([row for row in rows if row["pool"] == pool], "uncertainty")
    by_pool = _table([row for row in rows if row["uncertainty"] == "variance"], "pool")
    text: Report = [f"{heading} Scenario `batch`: the share of pools whose task was found."]
    text += [f"With pools of {pool} examples:", by_measure, "By variance:", by_pool]
    figures = {
        "selection_by_pool": _by_pool(rows),
        "score_and_variance": _scatter_grid(scatter),
        "selection_grid": _choice_grid(grid),
    }
    return Findings(text=text, data={"runs": rows}, rows=rows, figures=figures)


def _streams(rows: Rows) -> dict[str, Rows]:
    groups = group_rows(rows, "benchmark", "tasks").items()
    return {f"{name.removesuffix('_mnist')}, {tasks}": own for (name, tasks), own in groups}


def _table(rows: Rows, by: str) -> Table:
    def cell(runs: Rows) -> str:
        return mean_and_spread([row["task_selection"] for row in runs], scale=1, digits=3)

    groups = group_rows(rows, by).items()
    lines = [[str(name), *map(cell, _streams(own).values())] for (name,), own in groups]
    return Table([by, *_streams(rows)], lines)


def _by_pool(rows: Rows) -> Figure:
    measures = group_rows(rows, "uncertainty")
    figure, (grid,) = panels(1, len(measures), size=(3.6, 3.4), sharey=True)
    for axes, ((measure,), own) in zip(grid, measures.items(), strict=True):
        for colour, (name, runs) in enumerate(_streams(own).items()):
            pools = group_rows(runs, "pool")
            rates = np.array([[row["task_selection"] for row in each] for each in pools.values()])
            plot_seeds(axes, [pool for (pool,) in pools], rates.T, f"{name} tasks", colour)
        axes.set(title=measure.replace("_", " "), xlabel="examples in a pool", xscale="log")
    grid[0].set(ylabel="share of pools whose task was found", ylim=(0, 1.03))
    legend_below(figure)
    return figure


def _scatter_grid(points: Points) -> Figure:
    figure, grid = panels(len(points), len(points), size=(1.7, 1.5), sharex=True, sharey=True)
    for task, (scores, variances) in enumerate(points):
        for solution, axes in enumerate(grid[task]):
            colour = "C1" if solution == task else "C0"
            axes.scatter(scores[solution], variances[solution], s=4, alpha=0.3, lw=0, color=colour)
        grid[0, task].set_title(f"network {task + 1}", fontsize="medium")
        grid[task, 0].set_ylabel(f"task {task + 1}")
    figure.supxlabel("probability of the predicted class")
    figure.supylabel("its variance over draws")
    return figure


def _choice_grid(points: Points) -> Figure:
    variance = np.array([variances.mean(axis=1) for _, variances in points])
    figure, ((axes,),) = panels(1, 1, size=(5.5, 4.5))
    tasks = np.arange(len(points))
    chosen = variance.argmin(axis=1)
    image = axes.imshow(np.log10(np.maximum(variance, 1e-30)))
    axes.scatter(chosen, tasks, marker="x", color="red")
    axes.set_xticks(tasks, tasks + 1)
    axes.set_yticks(tasks, tasks + 1)
    title = f"least variance (x): right for {(chosen == tasks).sum()} of {len(tasks)} tasks"
    axes.set(title=title, xlabel="network", ylabel="task of the examples")
    figure.colorbar(image, ax=axes, label="log10 of the mean variance")
    return figure
