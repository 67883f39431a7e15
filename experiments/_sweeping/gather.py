"""Reads the cells' results and makes one report of them."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from experiments._launch.findings import Findings
from experiments._sweeping.grid import Cell
from nesyjax.evaluation.reports.markup import Report, Table, literal
from nesyjax.evaluation.reports.tables import (
    LEGEND,
    describe_scenario,
    group_rows,
    interval,
    percent_interval,
)
from nesyjax.storage.migrations import RESULTS_FORMAT, migrate_results

Row = dict[str, Any]

# The fields that are averaged over seeds, and their column titles.
_METRICS = MappingProxyType(
    {
        "final_accuracy": "final %",
        "average_incremental_accuracy": "incremental %",
        "anytime_accuracy": "anytime %",
        "a_all": "A_all %",
        "a_last": "A_last %",
        "forgetting": "forgetting",
        "backward_transfer": "BWT",
        "forward_transfer": "FWT",
        "task_selection": "selection %",
        "rare_recall": "rare %",
        "other_accuracy": "others %",
        "novelty_auroc": "novelty AUROC %",
    }
)
# Any other text or whole number in a run, such as a study's "width", says which run it is.
_NOT_CONDITIONS = ("method", "scenario", "seed", "parameters", "bytes", "stored_examples")


def results_of(cell: Cell, folder: Path) -> Row | None:
    """Returns the cell's results, or `None` if they are missing, damaged or of other settings."""
    try:
        results = json.loads((folder / cell.name / "results.json").read_bytes())
        results = migrate_results(results, {"config": {"learners": cell.learners}})
        config = results["config"]
        seeds = {run["seed"] for run in results["runs"]}
        found = (results["format"], results["experiment"], config["learners"], seeds)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    expected = (RESULTS_FORMAT, cell.experiment, cell.learners, {cell.seed})
    return results if found == expected else None


def gather(
    cells: Sequence[Cell], folder: Path, causes: Mapping[str, str], heading: str
) -> Findings:
    """Makes the sweep's report. `causes` gives, by the cell's name, why each failed."""
    runs: list[Row] = []
    failed: list[Row] = []
    environments = {}
    groups: dict[str, list[Row]] = {}
    for cell in cells:
        if (results := results_of(cell, folder)) is None:
            failed.append(_failure(cell, folder, causes))
            continue
        environments[cell.name] = results.get("environment")
        for run in results["runs"]:
            settings = _conditions(run, results) | dict(cell.settings)
            runs.append({"experiment": cell.experiment, "settings": settings, **run})
            runs[-1]["cell"] = cell.name
            key = repr((cell.variant, run["method"], run["scenario"], settings))
            groups.setdefault(key, []).append(runs[-1])
    summary = [_summarise(own) for own in groups.values()]
    rows = [
        run | {f"{name}_{part}": v for name in _METRICS for part, v in line[name].items()}
        for own, line in zip(groups.values(), summary, strict=True)
        for run in own
    ]
    sections: Report = [
        f"{heading}\n\n{len(cells) - len(failed)} of {len(cells)} cells finished. Each figure is "
        "a mean over seeds and, with several, +- half its 95% confidence interval (Student's t).",
    ]
    for (scenario,), own in group_rows(summary, "scenario").items():
        sections += [describe_scenario(scenario), _table(own)]
    sections += [LEGEND, *map(_failure_text, failed)]
    data = {"summary": summary, "runs": runs, "failed": failed, "environments": environments}
    return Findings(text=sections, data=data, rows=rows, status=int(bool(failed)))


def _conditions(run: Row, results: Row) -> Row:
    # Generated data and oracle perception must be labelled here as in the cell's own report.
    sources = {"data": results.get("data")}
    sources["noise"] = f"{run['noise']:g}" if "noise" in run else None
    sources["perception"] = results.get("perception", {}).get("source")
    return {
        name: value
        for name, value in (run | sources).items()
        if isinstance(value, str | int) and name not in (*_NOT_CONDITIONS, *_METRICS)
    }


def _summarise(runs: Sequence[Row]) -> Row:
    line = {name: runs[0][name] for name in ("experiment", "method", "scenario", "settings")}
    line["seeds"] = [run["seed"] for run in runs]
    return line | {name: interval([run.get(name) for run in runs]) for name in _METRICS}


def _table(lines: Sequence[Row]) -> Table:
    metrics = [name for name in _METRICS if any(line[name]["mean"] is not None for line in lines)]
    rows = [
        [
            line["experiment"],
            line["method"],
            ", ".join(
                f"{name}={literal(value) if name == 'dataset' else value}"
                for name, value in line["settings"].items()
            ),
            str(len(line["seeds"])),
            *(percent_interval(**line[name]) for name in metrics),
        ]
        for line in lines
    ]
    header = ["experiment", "method", "settings", "seeds", *(_METRICS[name] for name in metrics)]
    return Table(header, rows)


def _failure(cell: Cell, folder: Path, causes: Mapping[str, str]) -> Row:
    return {
        "cell": cell.name,
        "experiment": cell.experiment,
        "method": cell.method,
        "settings": cell.settings,
        "seed": cell.seed,
        "cause": causes.get(cell.name, "its results.json is missing or has other settings"),
        "log": str(cell.log(folder)),
        "command": shlex.join(cell.command(folder)),
    }


def _failure_text(failure: Row) -> str:
    return (
        f"Failed: `{failure['cell']}`: {failure['cause']}\n\n"
        f"Its log is {failure['log']}. To retry it alone:\n\n    {failure['command']}"
    )
