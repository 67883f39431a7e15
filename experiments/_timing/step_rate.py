"""How much of the machine's matrix-multiply rate the training step reaches."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from experiments._timing.measure import Row, time_call
from experiments._timing.training import Training
from nesyjax.core.inputs import take
from nesyjax.evaluation.trial import Trial, init_trial, learn_key


def step_operations(widths: Sequence[int], batch: int) -> int:
    """Counts the multiplications and additions in the matrix products of one step.

    Each layer has a forward product and one for its weights' gradient. All but the first have one
    more, for the gradient of their inputs.
    """
    sizes = [inputs * outputs for inputs, outputs in itertools.pairwise(widths)]
    return 2 * batch * (3 * sum(sizes) - sizes[0])


def step_share(run: Training, matrix: int) -> Row:
    """Times the second task's steps after compilation. Gathering batches and Adam count too."""
    learner, stream = run.learner(), run.stream()
    state, key = (
        init_trial(Trial(learner, stream.spec, "given", (), run.seed)).state,
        learn_key(run.seed, 0),
    )
    state, _ = learner.learn(key, state, stream[0].train)  # so that there is something to keep
    train, size = stream[1].train, learner.config.batch_size
    state = learner.begin_task(key, state, train.y)  # type: ignore[misc]
    rows = np.resize(np.arange(len(train.y)), run.steps * size)
    data = take(train, rows)
    seconds = time_call(lambda: learner.one_pass(key, state, data, size), repeats=3)[0] / run.steps
    widths = [train.x[0].size, *learner.config.hidden, len(stream.classes[0])]
    operations = step_operations(widths, 2 * size if run.method == "er" else size)

    a, b = np.random.default_rng(run.seed).standard_normal((2, matrix, matrix), np.float32)
    product, on_device = jax.jit(jnp.matmul), jax.device_put((a, b))
    products = {"jax": lambda: product(*on_device), "numpy": lambda: a @ b}
    rates = {name: 2 * matrix**3 / time_call(work, repeats=8)[0] for name, work in products.items()}
    return {
        "method": run.method,
        "widths": widths,
        "batch_size": learner.config.batch_size,
        "steps": run.steps,
        "seconds": seconds,
        "operations": operations,
        "gflops": operations / seconds / 1e9,
        "matrix": matrix,
        "matmul_gflops": {name: rate / 1e9 for name, rate in rates.items()},
        "share": operations / seconds / max(rates.values()),
    }
