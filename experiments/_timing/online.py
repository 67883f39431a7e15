"""The online protocol against Avalanche, with all seeds of a method in one process."""

import dataclasses
import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from experiments._launch.learners import recipes_for
from experiments._launch.online_protocol import online_settings
from experiments._timing.measure import (
    Row,
    comparison_row,
    in_fresh_process,
    skipped_row,
    time_call,
)
from experiments._timing.peer import PeerUnavailable, run_peer
from nesyjax.core.learner import Learner
from nesyjax.data.datasets.mnist import split_mnist
from nesyjax.data.streams.online import online_stream
from nesyjax.evaluation.compare import compare

# Each row's method, and whether the peer has our lean plugin in place of its own strategy.
ROWS = {
    f"online_{method}{'_lean' * lean}": (method, lean)
    for lean in (False, True)
    for method in ("er", "derpp")
}
_AGREEMENT = 0.025  # the two sides draw their own weights, orders and buffers
_NOTES = {
    False: "Avalanche's own ReplayPlugin or DER, which fill their buffers only between tasks.",
    True: "Avalanche's loop, with a plugin that writes to a reservoir of tensors at each step.",
}


def compare_online(
    name: str, buffer: int, seeds: Sequence[int], data_dir: str | None, python: str | None
) -> Row:
    (method, lean), work = ROWS[name], f"one pass, buffer {buffer:,}, {len(seeds)} seeds in all"
    ours = in_fresh_process(_run_ours, method, buffer, seeds, data_dir)
    known = {"work": work, "accuracy": fmean(ours["accuracies"]), "seeds": {"ours": ours}}
    try:
        if python is None:
            raise PeerUnavailable("--peer_python names no Python that has Avalanche")
        arrays = _peer_work(name, buffer, seeds, data_dir)
        theirs = run_peer(python, "avalanche_online_peer.py", arrays, ("seconds",))
    except PeerUnavailable as error:
        return skipped_row(name, "Avalanche", ours["seconds"], str(error)) | known
    mine, other = (fmean(side["accuracies"]) for side in (ours, theirs))
    agree = abs(mine - other) <= _AGREEMENT
    return (
        comparison_row(name, "Avalanche", ours["seconds"], theirs["seconds"], agree)
        | known
        | {"check": f"accuracy {mine:.2%} and {other:.2%}", "note": _NOTES[lean]}
        | {"peer_accuracy": other, "seeds": {"ours": ours, "peer": theirs}}
    )


def _learner(method: str, buffer: int) -> Learner:
    return recipes_for(method, {"class": online_settings(buffer)}, None, {})[0].make()


def _run_ours(method: str, buffer: int, seeds: Sequence[int], data_dir: str | None) -> Row:
    """Times shuffling, compilation, training and scoring, but not reading the files."""
    tasks = split_mnist(data_dir=data_dir)
    seconds, runs = time_call(
        lambda: compare(
            _learner(method, buffer),
            lambda seed: online_stream(tasks, seed=seed),
            scenarios="class",
            seeds=seeds,
            evaluate="final",
        )
    )
    return {"seconds": seconds, "accuracies": [run.final_accuracy for run in runs]}


def _peer_work(name: str, buffer: int, seeds: Sequence[int], data_dir: str | None) -> Row:
    method, lean = ROWS[name]
    stream, arrays = split_mnist(data_dir=data_dir), dict[str, Any]()
    for index, task in enumerate(stream):
        for prefix, (x, y) in zip(("", "test_"), task, strict=True):
            arrays |= {f"{prefix}x{index}": x.reshape(len(x), -1), f"{prefix}y{index}": y}
    sizes = {"tasks": len(stream), "classes": len(stream.spec.labels), "seeds": list(seeds)}
    settings = dataclasses.asdict(_learner(method, buffer).config) | sizes
    settings |= {"method": method, "lean": lean}
    return arrays | {"settings": json.dumps(settings)}
