"""Small models of the default method that share their programs, and their class scores."""

import numpy as np

from nesyjax import Model
from nesyjax.statistics import ridge
from tests.toys import shared_learner

FEW, MANY = 90, 900  # rows, whose sums have low rank and are dense


def empty(tell=lambda line: None, **settings):
    return Model(shared_learner("analytic", **settings), tell=tell)


def overlapping(count, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    return rng.normal(size=(count, 8)) + 2.2 * np.eye(8)[y], y


def scores(model, data):
    """Returns them before any temperature, with a column for each label in sorted order."""
    learner, state = model.learnt.learner, model.learnt.state
    posterior, x = state.memory.solution, next(model._answers(data)).chunk.x
    regressions = ridge.predict(posterior, learner.embed(state, x)).regressions
    return np.asarray((regressions - posterior.offsets) * posterior.gains)[
        :, np.argsort(model.labels)
    ]
