"""What `own_data` measures. Each case gives the default model's accuracy, and a reference's."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import nesyjax
from experiments._timing.measure import in_fresh_process, peak_bytes
from nesyjax import Examples, Stream
from nesyjax.cli.main import main
from nesyjax.data.streams.splits import hold_out
from nesyjax.errors import InputError

TABLES = ("iris", "wine", "breast_cancer", "digits")  # they come with scikit-learn
GENERATED = ("5_of_500", "5_of_5000", "thresholds")
_TRAINING_ROWS, _TEST_ROWS = 1000, 2000  # of a generated table
_SMALL_CALLS = ((150, 1), (1500, 1), (1500, 20))  # rows of 64 columns, and calls
_COMMAND = (sys.executable, "-m", "nesyjax")  # works without the script on the PATH


def through_files(stream: Stream, seed: int) -> dict[str, float]:
    """Scores the command, in a process for each task, beside the same method on the stream."""
    write = _write_images if stream.spec.kind == "image" else _write_series
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        accuracies = []
        for index, task in enumerate(stream):
            data = write(folder / f"train-{index}", task.train)
            _command("learn", folder / "model", data, f"--seed={seed}")
        for index, task in enumerate(stream):
            data = write(folder / f"test-{index}", task.test)
            printed = _command("evaluate", folder / "model", data, "--json")
            accuracies.append(json.loads(printed)["accuracy"])
    (run,) = nesyjax.compare(
        nesyjax.analytic(), stream, scenarios="class", seeds=[seed], evaluate="final"
    )
    return {"accuracy": float(np.mean(accuracies)), "reference": run.a_all}


def images_beside_mlp(stream: Stream, seed: int) -> dict[str, float]:
    train, test = (_concatenate([task[part] for task in stream]) for part in (0, 1))
    mlp = nesyjax.Model(nesyjax.finetune(hidden=(400, 400), epochs=20), seed=seed).learn(*train)
    accuracy = _accuracy([task.train for task in stream], test, seed)
    return {"accuracy": accuracy, "reference": mlp.evaluate(*test)["accuracy"]}


def table_beside_mlp(name: str, seed: int) -> dict[str, float]:
    from sklearn import datasets, exceptions, neural_network, pipeline, preprocessing

    train, test = hold_out(Examples(*getattr(datasets, f"load_{name}")(return_X_y=True)), 0.3, seed)
    mlp = neural_network.MLPClassifier(random_state=seed, max_iter=1000)
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), mlp).fit(*train)
    pairs = train.y // 2
    tasks = [Examples(train.x[pairs == pair], train.y[pairs == pair]) for pair in np.unique(pairs)]
    return {"accuracy": _accuracy(tasks, test, seed), "reference": scaled.score(*test)}


def table_beside_forest(name: str, seed: int) -> dict[str, float]:
    """The label is a tree of four levels on 16 columns, or a mixture on five of many columns."""
    from sklearn import datasets, ensemble

    count, rng = _TRAINING_ROWS + _TEST_ROWS, np.random.default_rng(seed)
    if name == "thresholds":
        x, nodes = rng.random((count, 16)), np.zeros(count, int)
        columns, thresholds = rng.integers(8, size=15), rng.uniform(0.25, 0.75, 15)
        for _ in range(4):
            nodes = 2 * nodes + 1 + (x[np.arange(count), columns[nodes]] > thresholds[nodes])
        y = rng.integers(3, size=31)[nodes]
    else:
        useful = {"n_informative": 5, "n_redundant": 0, "random_state": seed}
        x, y = datasets.make_classification(count, int(name.rpartition("_")[2]), **useful)
    train, test = (
        Examples(x[rows], y[rows]) for rows in np.split(np.arange(count), [_TRAINING_ROWS])
    )
    forest = ensemble.RandomForestClassifier(random_state=seed).fit(*train)
    return {"accuracy": _accuracy([train], test, seed), "reference": forest.score(*test)}


def small_calls() -> list[dict[str, Any]]:
    """Measures learning and one prediction, the second time that they run, and the model's file."""
    found = []
    for rows, calls in _SMALL_CALLS:
        y = np.arange(rows) % 3
        x = np.random.default_rng(0).normal(size=(rows, 64)) + y[:, None] / 4
        for _ in range(2):
            started, model = time.process_time(), nesyjax.Model(kind="table")
            for part in zip(np.split(x, calls), np.split(y, calls), strict=True):
                model = model.learn(*part)
            model.predict(x[:1])
            seconds = time.process_time() - started
        with tempfile.TemporaryDirectory() as name:
            nesyjax.save(model, path := Path(name, "model"))
            size = path.stat().st_size
        found.append({"rows": rows, "calls": calls, "seconds": seconds, "bytes": size})
    return found


def long_tables(lengths: list[int], columns: int) -> list[dict[str, Any]]:
    """Measures the seconds and peak bytes of `nesyjax learn` and `predict`, in new processes."""
    found = []
    y = np.arange(1000) % 4
    x = np.random.default_rng(0).normal(size=(len(y), columns)) + y[:, None]
    lines = [
        f"{label},{','.join(map('{:.4f}'.format, row))}\n" for label, row in zip(y, x, strict=True)
    ]
    with tempfile.TemporaryDirectory() as name:
        data = Path(name, "rows.csv")
        for length in lengths:
            with data.open("w") as file:
                file.writelines(lines[row % len(lines)] for row in range(length))
            model = Path(name, f"model-{length}")
            for command in ("learn", "predict"):
                costs = in_fresh_process(_time_command, command, model, data)
                found.append({"command": command, "rows": length} | costs)
    return found


def _time_command(command: str, model: Path, data: Path) -> dict[str, Any]:
    started = time.perf_counter()
    with data.with_name("printed.txt").open("w") as printed, contextlib.redirect_stdout(printed):
        if main([command, str(model), str(data)]):
            raise InputError(f"nesyjax {command} failed")
    return {"seconds": time.perf_counter() - started, "bytes": peak_bytes()}


def _accuracy(tasks: list[Examples], test: Examples, seed: int) -> float:
    model = nesyjax.Model(seed=seed)
    for task in tasks:
        model = model.learn(*task)
    return model.evaluate(*test)["accuracy"]


def _concatenate(parts: list[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _command(*arguments: object) -> str:
    done = subprocess.run([*_COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"nesyjax {arguments[0]} failed: {done.stderr}")
    return done.stdout


def _write_images(folder: Path, examples: Any) -> Path:
    for index, (image, label) in enumerate(zip(*examples, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = np.rint(255 * image).astype(np.uint8).squeeze()
        Image.fromarray(pixels).save(folder / str(label) / f"{index:06}.png", compress_level=1)
    return folder


def _write_series(stem: Path, examples: Any) -> Path:
    path = stem.with_name(f"{stem.name}_TRAIN.tsv")
    x = examples.x.reshape(len(examples.y), -1)
    np.savetxt(path, np.column_stack([examples.y, x]), "%.7g", "\t")
    return path
