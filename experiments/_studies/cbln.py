"""What the two studies of CBLN share: its three benchmarks, and a look inside a trained state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from experiments import two_patterns
from experiments._launch.launcher import Flags
from experiments._launch.learners import MethodRecipe, parse_assignments, recipes_for
from experiments._launch.protocols import protocol_settings
from nesyjax.core.batching import map_chunks
from nesyjax.core.labels import label_indices
from nesyjax.core.records import Examples, Key, State
from nesyjax.data.datasets.mnist import permuted_mnist, split_mnist
from nesyjax.data.datasets.two_patterns import two_patterns as two_patterns_stream
from nesyjax.data.streams.stream import Stream
from nesyjax.evaluation.scoring import choose_by_pool
from nesyjax.methods.cbln.learner import CblnConfig, CblnTrainer
from nesyjax.methods.cbln.predictive import MEASURES, posterior_predictive

_BENCHMARKS: dict[str, tuple[Callable[..., Stream], Any]] = {
    "split_mnist": (split_mnist, protocol_settings("split", "paper", "batch")),
    "permuted_mnist": (permuted_mnist, protocol_settings("permuted", "paper", "batch")),
    "two_patterns": (two_patterns_stream, two_patterns.SETTINGS),
}
BENCHMARKS = tuple(_BENCHMARKS)


class TaskPredictions(NamedTuple):
    """The class probabilities and uncertainties of every task's network on one set of examples."""

    probabilities: Float[np.ndarray, "solutions examples labels"]
    uncertainty: dict[str, Float[np.ndarray, "solutions examples"]]


def stream_for(options: Flags, benchmark: str, tasks: int, seed: int) -> Stream:
    stream = _BENCHMARKS[benchmark][0](tasks, data_dir=options.data_dir, seed=seed)
    return stream.validation() if options.validation else stream


def recipe_for(options: Flags, benchmark: str) -> MethodRecipe:
    """Returns the benchmark's recipe for CBLN, with the changes of `--set` and `--epochs`."""
    chosen = parse_assignments(options.set, ["cbln"])["cbln"]
    return recipes_for("cbln", {"batch": _BENCHMARKS[benchmark][1]}, options.epochs, chosen)[0]


def make_predictor(config: CblnConfig) -> Callable[[Key, State, Examples], TaskPredictions]:
    """Compiles a function that takes all three measures from the same draws."""
    trainer = CblnTrainer(config)
    predictive = posterior_predictive(
        config, lambda draws: jnp.stack([of(draws) for of in MEASURES.values()], axis=1)
    )

    def predictor(key: Key, state: State, examples: Examples) -> TaskPredictions:
        each = [
            map_chunks(trainer.task_predictive(predictive, key, state, task), examples.x)
            for task in range(len(state.syllabus.tasks))
        ]
        log_probs, uncertainty = map(np.stack, zip(*each, strict=True))
        return TaskPredictions(
            np.exp(log_probs), dict(zip(MEASURES, np.moveaxis(uncertainty, 2, 0), strict=True))
        )

    return predictor


def accuracy_under(
    state: State, predictions: TaskPredictions, examples: Examples, chosen: Any
) -> float:
    """Returns the accuracy when each example is answered by the network chosen for it."""
    labels, tasks = state.syllabus.labels, state.syllabus.tasks
    own = np.array(
        [np.isin(range(predictions.probabilities.shape[2]), classes) for classes in tasks]
    )
    answers = np.where(own[:, None], predictions.probabilities, -1).argmax(axis=2)
    rows = np.arange(len(examples.y))
    return float(np.mean(answers[chosen, rows] == label_indices(examples.y, labels)))


def pooled_outcome(
    key: Key,
    state: State,
    predictions: TaskPredictions,
    test: Examples,
    task: int,
    measure: str,
    pool: int,
) -> tuple[float, float]:
    """Returns the accuracy in `batch`, and the share of pools whose task was found."""
    pool_of, choices = choose_by_pool(key, -predictions.uncertainty[measure], pool)
    return accuracy_under(state, predictions, test, choices[pool_of]), float(
        np.mean(choices == task)
    )
