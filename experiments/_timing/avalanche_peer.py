"""Trains on a file of work with Avalanche: `python avalanche_peer.py WORK.npz RESULT.json`.

It runs in Avalanche's own environment, so it imports nothing from this project.
`experiments._timing.training` writes the file.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import avalanche
import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from avalanche.training.plugins import (
    EvaluationPlugin,
    EWCPlugin,
    ReplayPlugin,
    SynapticIntelligencePlugin,
)
from avalanche.training.storage_policy import ExemplarsBuffer
from avalanche.training.utils import zerolike_params_dict

_TRIAL_STEPS = 40  # a task, in the untimed trial that chooses threads and workers


class Work:
    """The file's settings and tensors. Labels number the outputs of all heads in a row."""

    def __init__(self, path: str) -> None:
        with np.load(path) as stored:
            self.settings = json.loads(stored["settings"].item())
            self.arrays = {k: torch.from_numpy(stored[k]) for k in stored if k != "settings"}
        self.tasks = range(self.settings["tasks"])
        # A list of ready pairs is quicker to fetch from than a TensorDataset.
        self.examples = [
            list(zip(self.arrays[f"x{t}"], self.arrays[f"y{t}"].tolist(), strict=True))
            for t in self.tasks
        ]
        head = self.arrays["head_of_output"]
        self.other_heads = torch.where(head[:, None] == head, 0.0, -1e30)

    def network(self) -> torch.nn.Module:
        layers = []
        for index in range(self.settings["layers"]):
            weight, bias = self.arrays[f"weight{index}"], self.arrays[f"bias{index}"]
            linear = torch.nn.Linear(weight.shape[1], len(weight))
            linear.load_state_dict({"weight": weight, "bias": bias})
            layers += [linear, torch.nn.ReLU(inplace=True)]
        return torch.nn.Sequential(*layers[:-1])

    def loss(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Returns the loss under each task's mask, which is cheaper than MultiHeadClassifier."""
        return torch.nn.functional.cross_entropy(logits + self.other_heads[y], y)


class GivenBatches(SupervisedPlugin):
    """Makes one epoch of exactly the given batches. The experience keeps the task's own data."""

    def __init__(self, epochs: list[AvalancheDataset]) -> None:
        super().__init__()
        self.epochs = epochs

    def after_train_dataset_adaptation(self, strategy: Any, **_: Any) -> None:
        strategy.adapted_dataset = self.epochs[strategy.clock.train_exp_counter]


class StepClock(SupervisedPlugin):
    """The seconds from the newest task's first step to its last, without starting workers."""

    def before_training_iteration(self, strategy: Any, **_: Any) -> None:
        if strategy.clock.train_exp_iterations == 0:
            self.started = time.perf_counter()

    def after_training_epoch(self, strategy: Any, **_: Any) -> None:
        self.seconds = time.perf_counter() - self.started


class RepairedSi(SynapticIntelligencePlugin):
    """Avalanche 0.6's SI, made to compute the published method.

    On a CPU its "copies" of the weights are views of the live ones, so its path integral and
    its penalty are always 0. It also caps each importance at 0.001, and lets it be negative.
    """

    def before_training_exp(self, strategy: Any, **options: Any) -> None:
        super().before_training_exp(strategy, **options)
        _copy_all(self.ewc_data[0])

    def before_training_iteration(self, strategy: Any, **options: Any) -> None:
        super().before_training_iteration(strategy, **options)
        _copy_all(self.syn_data["old_theta"])

    def after_training_exp(self, strategy: Any, **_: Any) -> None:
        kept = (self.ewc_data, self.syn_data)
        self.update_ewc_data(strategy.model, *kept, float("inf"), set(), c=1, eps=self.eps)
        for importance in self.ewc_data[1].values():
            importance.data.clamp_(min=0)


def _copy_all(weights: dict[str, Any]) -> None:
    for each in weights.values():
        each.data = each.data.clone()


class ExactEwc(EWCPlugin):
    """Avalanche's EWC with our Fisher information, which is over the model's own labels.

    Its own squares each batch's gradient at the true labels. That all but vanishes once a task is
    learnt, so it forgets more and the two sides' answers could not be compared.
    """

    def __init__(self, work: Work) -> None:
        # Its penalty has no 1/2. "online" keeps one penalty, as we do, and is its faster mode.
        super().__init__(work.settings["strength"] / 2, mode="online", decay_factor=1.0)
        self.work = work

    def after_training_exp(self, strategy: Any, **options: Any) -> None:
        self.task = strategy.clock.train_exp_counter
        super().after_training_exp(strategy, **options)

    def compute_importances(self, model: Any, *_: Any, **__: Any) -> dict[str, Any]:
        x, y = self.work.arrays[f"x{self.task}"], self.work.arrays[f"y{self.task}"]
        layers = list(model)[::2]
        inputs = [x]
        outputs = []
        for layer in layers:
            outputs.append(layer(inputs[-1]))
            inputs.append(outputs[-1].relu())
        log_p = (outputs[-1] + self.work.other_heads[y]).log_softmax(1)
        squares = [torch.zeros_like(each) for each in outputs]
        for label in y.unique():
            deltas = torch.autograd.grad(log_p[:, label].sum(), outputs, retain_graph=True)
            for square, delta in zip(squares, deltas, strict=True):
                square += log_p.detach()[:, label, None].exp() * delta**2 / len(x)
        importances = zerolike_params_dict(model)
        for index, square in enumerate(squares):
            importances[f"{2 * index}.weight"].data = square.T @ inputs[index].detach() ** 2
            importances[f"{2 * index}.bias"].data = square.sum(0)
        return importances


class PerClassBuffer(ExemplarsBuffer):
    """What ClassBalancedBuffer keeps, in one flat list, which is quicker to fetch from."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.kept: list[Any] = []
        super().__init__(work.settings["buffer_per_class"] * len(work.other_heads))

    def post_adapt(self, agent: Any, experience: Any) -> None:
        task = agent.clock.train_exp_counter
        y = self.work.arrays[f"y{task}"]
        order = torch.randperm(len(y))
        for label in y.unique():
            rows = order[y[order] == label][: self.work.settings["buffer_per_class"]]
            self.kept = self.kept + [self.work.examples[task][row] for row in rows.tolist()]
        self.buffer = AvalancheDataset([self.kept])

    def resize(self, strategy: Any, new_size: int) -> None:
        raise ValueError("this buffer's size follows from the number of classes")


def method_plugins(work: Work) -> list[Any]:
    settings = work.settings
    if settings["method"] == "ewc":
        return [ExactEwc(work)]
    if settings["method"] == "si":
        return [RepairedSi(2 * settings["strength"], eps=settings["damping"])]  # it halves λ
    if settings["method"] == "er":
        buffer = PerClassBuffer(work)
        return [ReplayPlugin(buffer.max_size, storage_policy=buffer)]
    return []


def train(work: Work, threads: int, workers: int, *, trial: bool = False) -> dict[str, Any]:
    """Trains the whole run, or a trial of a few steps on two tasks."""
    tasks, steps = (work.tasks[:2], _TRIAL_STEPS) if trial else (work.tasks, None)
    torch.set_num_threads(threads)
    torch.manual_seed(work.settings["seed"])
    orders = [work.arrays[f"rows{t}"][:steps].ravel().tolist() for t in tasks]
    epochs = [AvalancheDataset([[work.examples[t][row] for row in orders[t]]]) for t in tasks]
    datasets = [AvalancheDataset([work.examples[t][:steps]]) for t in tasks]
    stream = benchmark_from_datasets(train=datasets).train_stream

    started = time.perf_counter()
    model = work.network()
    clock = StepClock()
    strategy = Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), work.settings["learning_rate"], fused=True),
        criterion=work.loss,
        train_mb_size=work.settings["batch_size"],
        plugins=[GivenBatches(epochs), *method_plugins(work), clock],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    for task, experience in enumerate(stream):
        # One flag shuffles both the task and the buffer, which needs it. A buffer that is smaller
        # than a batch would give nothing under drop_last.
        replays = work.settings["method"] == "er" and task > 0
        whole = replays and len(strategy.plugins[1].storage_policy.kept) >= strategy.train_mb_size
        strategy.train(experience, shuffle=replays, drop_last=whole, num_workers=workers)
    accuracies = []
    with torch.no_grad():
        for task in tasks:
            x, y = work.arrays[f"test_x{task}"], work.arrays[f"test_y{task}"]
            accuracies.append(((model(x) + work.other_heads[y]).argmax(1) == y).double().mean())
    return {
        "seconds": time.perf_counter() - started,
        "accuracy": float(np.mean(accuracies)),
        "steps": strategy.clock.train_iterations,
        "last_task_seconds": clock.seconds,
    }


def main(work_path: str, result_path: str) -> None:
    torch.set_flush_denormal(True)  # as XLA does; threads that start later inherit it
    work = Work(work_path)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    choices = sorted({(cores, 0), *((max(cores - 1, 1), workers) for workers in (0, 1))})
    threads, workers = min(choices, key=lambda c: train(work, *c, trial=True)["last_task_seconds"])
    versions = {"avalanche": avalanche.__version__, "torch": str(torch.__version__)}
    chosen = {"threads": threads, "workers": workers, "versions": versions}
    result = train(work, threads, workers) | chosen
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
