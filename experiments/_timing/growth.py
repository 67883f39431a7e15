"""The jobs whose time and memory `experiments.scaling` measures at several sizes."""

import dataclasses

import jax
import numpy as np

from experiments._timing.measure import Row, peak_bytes, time_call
from nesyjax.core.inputs import take
from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, Task
from nesyjax.data.datasets.mnist import permuted_mnist
from nesyjax.data.datasets.scenes.pretrained import feature_count
from nesyjax.data.datasets.scenes.sketch import SKETCH
from nesyjax.data.datasets.scenes.streams import sketch_stream
from nesyjax.data.streams.stream import Stream
from nesyjax.evaluation.compare import compare
from nesyjax.methods.catalog import METHODS
from nesyjax.methods.cbln.learner import cbln
from nesyjax.methods.cbln.mixture import Mixture, merge_mixture

MERGED_TASKS = 5
CBLN_EXAMPLES = 2000  # of each task, to train on and to test on


@dataclasses.dataclass(frozen=True)
class Effort:
    """The settings that are the same at every point of a curve."""

    epochs: int
    steps: int
    seed: int
    data_dir: str | None


def measure_point(curve: str, size: int, effort: Effort) -> Row:
    """Measures one whole run, since a longer run's first tasks already have its capacity."""
    if curve == "merge":
        row = _merge(size, effort.seed)
    elif curve == "cbln":
        row = _episode(cbln(steps=effort.steps), _permuted_stream(size, effort), effort.seed)
    else:
        learner = METHODS[curve](**({"epochs": effort.epochs} if curve == "nesybicl" else {}))
        row = _episode(learner, _sketch_stream(size, effort.seed, curve == "nesybicl"), effort.seed)
    return {"size": size, "peak_bytes": peak_bytes(), **row}


def _episode(learner: Learner, stream: Stream, seed: int) -> Row:
    stream = dataclasses.replace(stream, bayes_limit=lambda scenario: None)
    (run,) = compare(learner, stream, seeds=[seed], evaluate="final")
    return {"seconds": sum(run.seconds.values()), "state_bytes": run.bytes, "a_all": run.a_all}


def _sketch_stream(tasks: int, seed: int, features: bool) -> Stream:
    stream = sketch_stream(tasks, seed=seed, perception="oracle", features=False)
    if not features:
        return stream

    def with_features(examples: Examples) -> Examples:
        # The learner's cost does not depend on their values, and the backbone's would swamp it.
        row = np.random.default_rng(seed).random((1, feature_count(SKETCH))).astype(np.float16)
        return Examples(examples.x._replace(features=row.repeat(len(examples.y), 0)), examples.y)

    return dataclasses.replace(
        stream,
        spec=dataclasses.replace(stream.spec, shape=(feature_count(SKETCH),)),
        load=lambda index: Task(*map(with_features, stream[index])),
    )


def _permuted_stream(tasks: int, effort: Effort) -> Stream:
    stream = permuted_mnist(
        tasks, data_dir=effort.data_dir, seed=effort.seed, train_examples=CBLN_EXAMPLES
    )

    def load(index: int) -> Task:
        train, test = stream[index]
        return Task(train, take(test, np.arange(len(test.y))[:CBLN_EXAMPLES]))

    return dataclasses.replace(stream, load=load)


def _merge(weights: int, seed: int) -> Row:
    rng, shape = np.random.default_rng(seed), (MERGED_TASKS, weights)
    # Means about as far apart as the deviations are wide, so that some merge and some do not.
    mixture = Mixture(
        mean=0.1 * rng.standard_normal(shape, np.float32),
        deviation=0.02 + 0.18 * rng.random(shape, np.float32),
        owner=np.indices(shape, np.int32)[0],
    )
    seconds, merged = time_call(lambda: merge_mixture(jax.random.key(seed), mixture))
    return {"seconds": seconds, "parameters": merged.parameters}
