"""The online protocol in Avalanche: `python avalanche_online_peer.py WORK.npz RESULT.json`.

It runs in Avalanche's own environment, so it imports nothing from this project.
`experiments._timing.online` writes the file.
"""

import itertools
import json
import os
import random
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.core import SupervisedPlugin
from avalanche.training import DER, Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from torch.nn.functional import cross_entropy, mse_loss

_TRIAL_EXAMPLES = 400  # a task, in the untimed trial that chooses the threads


class Reservoir(SupervisedPlugin):
    """ER or DER++, with one forward pass over the new and the replayed examples."""

    def __init__(self, settings: dict[str, Any], inputs: int) -> None:
        super().__init__()
        self.settings, self.seen, room = settings, 0, settings["buffer_total"]
        self.x, self.logits = torch.zeros(room, inputs), torch.zeros(room, settings["classes"])
        self.y = torch.zeros(room, dtype=torch.long)

    def before_forward(self, strategy: Any, **_: Any) -> None:
        self.new = len(strategy.mb_y)
        count = self.settings["replay_batch"] or self.new
        count *= 2 if self.settings["method"] == "derpp" else 1
        self.rows = torch.randint(min(self.seen, len(self.y)) or 1, (count if self.seen else 0,))
        strategy.mbatch[0] = torch.cat([strategy.mb_x, self.x[self.rows]])
        strategy.mbatch[1] = torch.cat([strategy.mb_y, self.y[self.rows]])

    def loss(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if self.settings["method"] == "er" or not self.seen:
            return cross_entropy(logits, y)
        new, half = self.new, len(self.rows) // 2
        dark = mse_loss(logits[new:-half], self.logits[self.rows[:half]])
        replay = self.settings["alpha"] * dark
        replay = replay + self.settings["beta"] * cross_entropy(logits[-half:], y[-half:])
        return cross_entropy(logits[:new], y[:new]) + replay

    def after_update(self, strategy: Any, **_: Any) -> None:
        for row in range(self.new):
            place = self.seen if self.seen < len(self.y) else random.randint(0, self.seen)
            self.seen += 1
            if place < len(self.y):
                self.x[place], self.y[place] = strategy.mb_x[row], strategy.mb_y[row]
                self.logits[place] = strategy.mb_output[row].detach()


def strategy_for(model: torch.nn.Module, settings: dict[str, Any], inputs: int) -> Any:
    common = {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), settings["learning_rate"], fused=True),
        "train_mb_size": settings["batch_size"],
        "evaluator": EvaluationPlugin(loggers=[]),
    }
    if settings["lean"]:
        reservoir = Reservoir(settings, inputs)
        return Naive(criterion=reservoir.loss, plugins=[reservoir], **common)
    buffer = {
        "mem_size": settings["buffer_total"],
        "batch_size_mem": settings["replay_batch"] or settings["batch_size"],
    }
    if settings["method"] == "derpp":
        return DER(alpha=settings["alpha"], beta=settings["beta"], **buffer, **common)
    return Naive(criterion=cross_entropy, plugins=[ReplayPlugin(**buffer)], **common)


def train(arrays: dict[str, Any], settings: dict[str, Any], stream: Any, seed: int) -> float:
    """Trains on every task, and returns the final accuracy."""
    torch.manual_seed(seed)
    random.seed(seed)
    widths, layers = [arrays["x0"].shape[1], *settings["hidden"], settings["classes"]], []
    for inputs, outputs in itertools.pairwise(widths):
        linear = torch.nn.Linear(inputs, outputs)
        torch.nn.init.xavier_uniform_(linear.weight)
        torch.nn.init.zeros_(linear.bias)
        layers += [linear, torch.nn.ReLU(inplace=True)]
    model = torch.nn.Sequential(*layers[:-1])
    strategy = strategy_for(model, settings, widths[0])
    for experience in stream:
        strategy.train(experience, num_workers=0)
    tasks = range(settings["tasks"])
    x, y = (torch.cat([arrays[f"test_{name}{task}"] for task in tasks]) for name in "xy")
    with torch.no_grad():
        return float((model(x).argmax(1) == y).double().mean())


def main(work_path: str, result_path: str) -> None:
    torch.set_flush_denormal(True)  # as XLA does
    with np.load(work_path) as stored:
        settings = json.loads(stored["settings"].item())
        arrays = {name: torch.from_numpy(stored[name]) for name in stored if name != "settings"}
    # A list of ready pairs is quicker to fetch from than a TensorDataset.
    tasks = [
        list(zip(arrays[f"x{task}"], arrays[f"y{task}"].tolist(), strict=True))
        for task in range(settings["tasks"])
    ]

    def dataset(pairs: list[Any]) -> Any:
        needed = [  # by Avalanche's own buffers
            DataAttribute([y for _, y in pairs], "targets"),
            DataAttribute([0] * len(pairs), "targets_task_labels", use_in_getitem=True),
        ]
        return AvalancheDataset([pairs], data_attributes=[] if settings["lean"] else needed)

    def time_call(threads: int, seeds: list[int], examples: int | None) -> dict[str, Any]:
        torch.set_num_threads(threads)
        datasets = [dataset(task[:examples]) for task in tasks]
        stream = benchmark_from_datasets(train=datasets).train_stream
        started = time.perf_counter()
        accuracies = [train(arrays, settings, stream, seed) for seed in seeds]
        seconds = time.perf_counter() - started
        return {"seconds": seconds, "accuracies": accuracies, "threads": threads}

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # The first trial only warms up.
    _, *trials = (time_call(threads, [0], _TRIAL_EXAMPLES) for threads in (1, 1, cores or 1))
    best = min(trials, key=lambda trial: trial["seconds"])["threads"]
    Path(result_path).write_text(json.dumps(time_call(best, settings["seeds"], None)))


if __name__ == "__main__":
    main(*sys.argv[1:])
