"""Whole commands from a cold cache, against another checkout of nesyjax or importing JAX."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from experiments._timing.measure import Row, comparison_row, skipped_row
from experiments._timing.peer import neutral_environment
from nesyjax.errors import InputError

# The experiments, each with its flags.
EXPERIMENTS = {
    "split_mnist": ("--methods=cbln,finetune,cbln_routed",),
    "sketch_long": ("--tasks=50",),
}
_HERE = Path(__file__).resolve().parents[2]
_EARLIER = "the earlier checkout"
_NO_EARLIER = "--earlier names no checkout"
_REPEATS = 5  # of a command that takes a moment; the median counts
_AGREEMENT = 0.04  # two deviations between seeds of the least steady run, `cbln` in `class`
_COLUMNS, _CLASSES = 4, 3  # of a table, as of Fisher's irises


class Usage(NamedTuple):
    cpu: float  # seconds, user plus system
    wall: float
    phases: dict[str, float]
    printed: bytes


def compare_experiment(name: str, earlier: str | None, flags: Sequence[str] = ()) -> Row:
    def run(checkout: Path) -> tuple[Usage, list[float]]:
        with tempfile.TemporaryDirectory() as out:
            usage = _run(
                checkout, f"experiments.{name}", *EXPERIMENTS[name], *flags, f"--out={out}"
            )
            runs = json.loads(Path(out, "results.json").read_bytes())["runs"]
        return usage, [each["a_all"] for each in runs]

    ours, accuracies = run(_HERE)
    work = {"work": " ".join([*EXPERIMENTS[name], *flags]), "a_all": accuracies}
    if earlier is None:
        return _row(name, ours, _EARLIER, None) | work
    theirs, others = run(Path(earlier))
    gap = float(np.abs(np.subtract(accuracies, others)).max())
    check = {"check": f"A_all differs by at most {100 * gap:.2f} points", "peer_a_all": others}
    return _row(name, ours, _EARLIER, theirs, gap <= _AGREEMENT) | work | check


def compare_start(name: str, rows: int) -> Row:
    """Times `nesyjax --help`, or `learn` with its defaults, in turns with importing JAX."""
    ours, theirs = [], []
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            learn = ("learn", f"{folder}/model.npz", _table(Path(folder), rows))
            ours.append(_run(_HERE, "nesyjax", *(("--help",) if name == "help" else learn)))
        theirs.append(_run(_HERE, "jax.version"))  # which imports its package first
    usual = (next(u for u in own if u.cpu == median(u.cpu for u in own)) for own in (ours, theirs))
    work = "`nesyjax --help`" if name == "help" else f"`nesyjax learn` on {rows:,} rows"
    return _row(name, next(usual), "import jax", next(usual)) | {"work": work, "check": "it ran"}


def compare_predict(rows: int, earlier: str | None) -> Row:
    """Times `nesyjax predict` on one `density` model, which any earlier checkout learns."""
    work = {"work": f"`nesyjax predict` on {rows:,} rows, by `density`"}
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), f"{name}/model.npz"
        _run(
            Path(earlier or _HERE),
            "nesyjax",
            "learn",
            model,
            _table(folder, 3000),
            "--method=density",
        )
        predict = ("nesyjax", "predict", model, _table(folder, rows))
        ours = _run(_HERE, *predict)
        if earlier is None:
            return _row("predict", ours, _EARLIER, None) | work
        theirs = _run(Path(earlier), *predict)
    labels = [[line.split(b",")[0] for line in u.printed.splitlines()] for u in (ours, theirs)]
    same = np.mean(np.equal(labels[0], labels[1]))
    check = {"check": f"{same:.3%} of the labels are equal"}
    return _row("predict", ours, _EARLIER, theirs, bool(same > 0.9999)) | work | check


def _row(name: str, ours: Usage, peer: str, theirs: Usage | None, agree: bool = True) -> Row:
    total = sum(ours.phases.values()) or 1
    own: dict[str, Any] = {
        "wall_seconds": ours.wall,
        "peer_wall_seconds": theirs and theirs.wall,
        "shares": {phase: seconds / total for phase, seconds in ours.phases.items()},
    }
    if theirs is None:
        return skipped_row(name, peer, ours.cpu, _NO_EARLIER) | own
    return comparison_row(name, peer, ours.cpu, theirs.cpu, agree) | own


def _run(checkout: Path, *command: str) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        result, script = Path(folder, "phases.json"), Path(__file__).with_name("phases.py")
        environment = neutral_environment() | {"NESYJAX_CACHE": folder, "JAX_PLATFORMS": "cpu"}
        before, started = os.times(), time.perf_counter()
        ended = subprocess.run(
            [sys.executable, script, result, *command],
            cwd=checkout,
            env=environment,
            capture_output=True,
        )
        wall, after = time.perf_counter() - started, os.times()
        if ended.returncode:
            cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"{command[0]} failed in {checkout}: {cause}")
        cpu = after.children_user + after.children_system
        cpu -= before.children_user + before.children_system
        return Usage(
            cpu or wall, wall, json.loads(result.read_bytes()), ended.stdout
        )  # Windows has 0


def _table(folder: Path, rows: int) -> str:
    y = np.arange(rows) % _CLASSES
    x = np.random.default_rng(0).normal(size=(rows, _COLUMNS)) + y[:, None]
    header = ",".join([*(f"x{index}" for index in range(_COLUMNS)), "label"])
    forms = ["%.4f"] * _COLUMNS + ["class%d"]
    np.savetxt(path := folder / f"{rows}.csv", np.c_[x, y], forms, ",", header=header, comments="")
    return str(path)
