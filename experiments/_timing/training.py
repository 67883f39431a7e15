"""The gradient baselines on standard Split MNIST, against Avalanche."""

import dataclasses
import json
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import jax
import numpy as np

from experiments._launch.learners import recipes_for
from experiments._launch.protocols import protocol_settings
from experiments._timing.measure import (
    Row,
    comparison_row,
    in_fresh_process,
    skipped_row,
    time_call,
)
from experiments._timing.peer import PeerUnavailable, run_peer
from nesyjax.core.answers import classify
from nesyjax.core.batching import host_rng
from nesyjax.core.labels import label_indices
from nesyjax.core.learner import Learner
from nesyjax.core.records import Task
from nesyjax.data.datasets.mnist import split_mnist
from nesyjax.data.streams.stream import Stream
from nesyjax.evaluation.compare import learn_stream
from nesyjax.evaluation.trial import Trial, init_trial, learn_key, scoring_key
from nesyjax.nets.classifier import initial_rows
from nesyjax.training.loop import shuffled_rows

TASKS = 5
AGREEMENT = 0.02
NOTES = {
    "finetune": "Both sides start from the same weights and get the same batches, but "
    "rounding grows to points of accuracy on old tasks, so the check needs many seeds.",
    "si": "On a CPU, Avalanche's SI keeps views of the weights in place of copies, so its penalty "
    "is 0. Here it makes the copies, and its importances have a floor of 0 and no cap.",
    "ewc": "Avalanche's estimate of the Fisher information, from batch gradients at the true "
    "labels, forgets more. Here it computes the exact one, layer by layer, as we do.",
    "er": "Avalanche replays nothing in the first task, shuffles for itself after it, and weights "
    "new and old examples equally.",
}


@dataclasses.dataclass(frozen=True)
class Training:
    """One run of the standard protocol, with its own number of steps for each task."""

    method: str
    steps: int
    seed: int
    data_dir: str | None = None

    def learner(self) -> Learner:
        defaults = protocol_settings("split", "standard", "task")
        return recipes_for(self.method, {"task": defaults}, None, {"steps": self.steps})[0].make()

    def stream(self) -> Stream:
        """Returns the stream, with its tasks already in memory."""
        lazy = split_mnist(TASKS, data_dir=self.data_dir, seed=self.seed, shuffle_classes=True)
        lazy = lazy.for_scenario("task", "per_task")
        return dataclasses.replace(lazy, load=list(lazy).__getitem__)


def compare_training(runs: Sequence[Training], peer_python: str | None) -> Row:
    """Runs each seed on our side and then on Avalanche's, each in a new process."""
    name, ours, theirs = runs[0].method, [], []
    work = f"{TASKS} tasks of {runs[0].steps:,} steps"
    for run in runs:
        ours.append(in_fresh_process(train_ours, run))
        try:
            theirs.append(train_peer(run, peer_python))
        except PeerUnavailable as error:
            row = skipped_row(name, "Avalanche", ours[0]["seconds"], str(error))
            return row | {"work": work, "accuracy": ours[0]["accuracy"]}
    seconds, accuracy = (
        [fmean(run[field] for run in side) for side in (ours, theirs)]
        for field in ("seconds", "accuracy")
    )
    same_steps = all(run["steps"] == TASKS * runs[0].steps for run in theirs)
    agree = same_steps and abs(accuracy[0] - accuracy[1]) <= AGREEMENT
    gaps = [own["accuracy"] - other["accuracy"] for own, other in zip(ours, theirs, strict=True)]
    gap_error = stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else None
    check = f"accuracy {accuracy[0]:.2%} and {accuracy[1]:.2%}"
    if gap_error is not None:
        check += f", standard error of the gap {gap_error:.2%}"
    return comparison_row(name, "Avalanche", seconds[0], seconds[1], agree) | {
        "work": f"{work}, mean of {len(runs)} seed{'s' * (len(runs) > 1)}",
        "check": check if same_steps else f"{check}; the numbers of steps differ",
        "note": NOTES[name],
        "accuracy": accuracy[0],
        "peer_accuracy": accuracy[1],
        "gap_error": gap_error,
        "seeds": [
            {"seed": run.seed, "ours": own, "peer": other}
            for run, own, other in zip(runs, ours, theirs, strict=True)
        ],
    }


def train_ours(run: Training) -> dict[str, float]:
    """Times compilation, training and the final evaluation."""
    stream = run.stream()

    def work() -> float:
        learner = run.learner()
        state, key = learn_stream(learner, stream, run.seed), scoring_key(run.seed)
        return fmean(
            np.mean(classify(learner, key, state, test.x, task=task) == test.y)
            for task, (_, test) in enumerate(stream)
        )

    seconds, accuracy = time_call(work)
    return {"seconds": seconds, "accuracy": accuracy}


def train_peer(run: Training, python: str | None) -> dict[str, Any]:
    if python is None:
        raise PeerUnavailable("--peer_python names no Python that has Avalanche")
    return run_peer(python, "avalanche_peer.py", peer_work(run), ("seconds", "accuracy"))


def peer_work(run: Training) -> dict[str, Any]:
    """Returns the data, and the first weights and batches that our learner draws from the seed.

    With them, only rounding separates the two sides' fine-tuning.
    """
    learner, stream = run.learner(), run.stream()
    config, sizes = learner.config, [len(classes) for classes in stream.classes]
    body = init_trial(Trial(learner, stream.spec, "given", (), run.seed)).state.memory.params[
        "body"
    ]
    dense = [body[f"Dense_{index}"] for index in range(len(config.hidden))]
    arrays: dict[str, Any] = {"head_of_output": np.repeat(np.arange(TASKS), sizes)}
    heads = []
    for task, examples in enumerate(stream):
        head_key, order_key, *_ = jax.random.split(learn_key(run.seed, task), 4)
        first = sum(sizes[:task])
        heads.append(initial_rows(head_key, first + sizes[task], config.hidden[-1])[first:])
        arrays[f"rows{task}"] = shuffled_rows(
            host_rng(order_key), len(examples.train.y), config.steps, config.batch_size
        )
        arrays |= _flat_task(examples, task, stream, first)
    head = np.concatenate(heads)
    layers = [(each["kernel"].T, each["bias"]) for each in dense] + [(head[:, :-1], head[:, -1])]
    for index, (weight, bias) in enumerate(layers):
        arrays |= {f"weight{index}": np.ascontiguousarray(weight), f"bias{index}": np.array(bias)}
    settings = {"method": run.method, "seed": run.seed, "tasks": TASKS, "layers": len(layers)}
    return arrays | {"settings": json.dumps(dataclasses.asdict(config) | settings)}


def _flat_task(examples: Task, task: int, stream: Stream, first: int) -> dict[str, np.ndarray]:
    classes = tuple(label for label in stream.spec.labels if label in stream.classes[task])
    arrays = {}
    for prefix, (x, y) in zip(("", "test_"), examples, strict=True):
        arrays[f"{prefix}x{task}"] = x.reshape(len(x), -1)
        arrays[f"{prefix}y{task}"] = first + label_indices(y, classes).astype(np.int64)
    return arrays
