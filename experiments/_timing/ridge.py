"""`analytic` against the same ridge regression in scikit-learn, with one digit arriving a task."""

import importlib.util

import numpy as np

from experiments._timing.measure import Row, comparison_row, skipped_row, time_call
from nesyjax.core.batching import map_chunks
from nesyjax.core.inputs import take
from nesyjax.core.records import Examples
from nesyjax.data.datasets.mnist import load_mnist
from nesyjax.data.streams.splits import stream_from_arrays
from nesyjax.evaluation.compare import learn_stream
from nesyjax.features.kinds import feature_map_for
from nesyjax.methods.analytic import kernels
from nesyjax.methods.analytic.learner import analytic
from nesyjax.statistics.ridge import predict

_AGREEMENT = 0.995  # of the labels; float32 rounds the two solves differently
_NOTE = (
    "Both use the kernel for embeddings, whose prior needs no search. scikit-learn's Ridge cannot "
    "add examples, so it is fitted to all so far after each task. It is handed our prior, and "
    "computes each task's features once. Our time includes compiling and calibrating."
)


def compare_ridge(examples: int, width: int, seed: int, data_dir: str | None) -> Row:
    train, test = (Examples(x.reshape(len(x), -1), y) for x, y in load_mnist(data_dir))
    classes = len(np.unique(train.y))
    x, y = take(train, slice(examples))
    stream = stream_from_arrays(x, y, test.x, test.y, tasks=classes)
    tasks = [task.train for task in stream]
    work = {"work": f"{sum(len(y) for _, y in tasks):,} digits in {classes} tasks, width {width:,}"}
    learner = analytic(width=width, embedding=True)
    seconds, state = time_call(lambda: learn_stream(learner, stream, seed))
    if not importlib.util.find_spec("sklearn"):
        return skipped_row("analytic", "scikit-learn", seconds, "it is not installed") | work
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import normalize

    memory, feature_map = state.memory, feature_map_for(stream.spec.shape, "vector", width, True)
    scales = np.asarray(kernels.solve_posterior(feature_map, memory.statistics)[1].scales)
    directions = np.asarray(memory.feature_params, np.float32) * scales

    def features(x: np.ndarray) -> np.ndarray:
        return np.maximum(normalize(x) @ directions, 0)

    def refit() -> Ridge:
        x, y = np.zeros((0, width), np.float32), np.zeros(0, int)
        for task in tasks:
            x, y = np.vstack([x, features(task.x)]), np.append(y, state.syllabus.indices(task.y))
            ridge = Ridge(alpha=1, solver="cholesky").fit(x, np.eye(classes, dtype=np.float32)[y])
        return ridge

    def regressions(x: np.ndarray) -> np.ndarray:
        found = predict(memory.solution, learner.embed(state, x))
        return np.asarray(found.regressions)

    peer_seconds, ridge = time_call(refit)
    ours, theirs = map_chunks(regressions, test.x), ridge.predict(features(test.x))
    same = float(np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1)))
    row = comparison_row("analytic", "scikit-learn", seconds, peer_seconds, same >= _AGREEMENT)
    return row | work | {"check": f"{same:.2%} of the labels are equal", "note": _NOTE}
