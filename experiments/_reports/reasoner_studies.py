"""The tables and figures of NeSyBiCL's two ablations."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from experiments._launch.findings import Findings
from nesyjax.evaluation.reports.figures import legend_below, panels
from nesyjax.evaluation.reports.markup import Report, Table
from nesyjax.evaluation.reports.tables import group_rows, interval, percent_interval

Rows = Sequence[Mapping[str, Any]]
Interval = dict[str, float | None]

# What tables and figures call each method.
_TITLES = {
    "nesybicl": "neural",
    "nesybicl_no_integration": "neural, no integration loss",
    "symbolic": "symbolic",
}
_LEGEND = (
    "Scenario `task`: accuracy in percent on a task just learnt, as a mean over tasks +- half its "
    "95% confidence interval."
)


def noise_findings(heading: str, rows: Rows, perception: str) -> Findings:
    levels = {noise: own for (noise,), own in group_rows(rows, "noise").items()}
    curves = {noise: _intervals(own) for noise, own in levels.items()}
    figure, ((axes,),) = panels(1, 1, size=(5.2, 3.6))
    _plot(axes, curves)
    if rows[0]["bayes_limit"] is not None:
        limits = [fmean(row["bayes_limit"] for row in own) for own in levels.values()]
        axes.plot(list(levels), 100 * np.array(limits), ":", color="grey", label="Bayes limit")
        for noise, limit in zip(levels, limits, strict=True):
            curves[noise]["Bayes limit"] = interval([limit])
    axes.set(xlabel="noise (px)", ylabel="accuracy (%)")
    legend_below(figure)
    summary = [{"noise": noise, **own} for noise, own in curves.items()]
    return Findings(
        text=[f"{heading} {_LEGEND}", _table("noise", curves)],
        data={"runs": rows, "summary": summary, "perception": {"source": perception}},
        rows=rows,
        figures={"accuracy_by_noise": figure},
    )


def few_shot_findings(heading: str, rows: Rows, perception: str) -> Findings:
    presets = group_rows(rows, "preset")
    figure, (grid,) = panels(1, len(presets), size=(4.6, 3.6))
    sections: Report = [
        f"{heading} {_LEGEND} The effect is paired: both sides have the same task and keys."
    ]
    summary = []
    for axes, ((preset,), own) in zip(grid, presets.items(), strict=True):
        sizes = {size: runs for (size,), runs in group_rows(own, "samples").items()}
        curves = {size: _intervals(runs) for size, runs in sizes.items()}
        _plot(axes, curves)
        axes.set(title=preset, xlabel="training scenes a class", ylabel="A_last (%)", xscale="log")
        axes.set_xticks(list(sizes), list(map(str, sizes)))
        axes.minorticks_off()
        for size, trials in zip(sizes, map(_trials, sizes.values()), strict=True):
            effect = np.subtract(trials["nesybicl"], trials["nesybicl_no_integration"])
            curves[size]["effect of the loss"] = interval(effect.tolist())
            summary.append({"preset": preset, "samples": size, **curves[size]})
        sections.append(_table(f"{preset}: samples", curves))
    legend_below(figure)
    return Findings(
        text=sections,
        data={"runs": rows, "summary": summary, "perception": {"source": perception}},
        rows=rows,
        figures={"accuracy_by_samples": figure},
    )


def _trials(rows: Rows) -> dict[str, list[float]]:
    """Each method's accuracy on every task of every seed, just after learning it."""
    return {
        method: [scores[-1] for run in runs for scores in run["accuracy"]]
        for (method,), runs in group_rows(rows, "method").items()
    }


def _intervals(rows: Rows) -> dict[str, Interval]:
    return {_TITLES[method]: interval(values) for method, values in _trials(rows).items()}


def _table(title: str, curves: Mapping[float, Mapping[str, Interval]]) -> Table:
    lines = [
        [f"{x:g}", *(percent_interval(**c) for c in own.values())] for x, own in curves.items()
    ]
    return Table([title, *next(iter(curves.values()))], lines)


def _plot(axes: Any, curves: Mapping[float, Mapping[str, Interval]]) -> None:
    for name in next(iter(curves.values())):
        mean, half = 100 * np.array([list(own[name].values()) for own in curves.values()], float).T
        axes.errorbar(list(curves), mean, half, marker="o", markersize=3, capsize=2, label=name)
    axes.grid(True, alpha=0.3)
