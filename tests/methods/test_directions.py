"""`ncm` and `fecam` refuse classes that only lengths can part, and no others."""

import numpy as np
import pytest

import nesyjax
from nesyjax import InputError
from tests.toys import learn_all, shared_learner

pytestmark = pytest.mark.parametrize("name", ["ncm", "fecam"])
Y = np.arange(300) % 3
NOISE = np.random.default_rng(0).normal(size=(300, 2))


def learn(name, x, tasks):
    stream = nesyjax.stream_from_arrays(x, Y, tasks=tasks).for_scenario("class")
    return learn_all(shared_learner(name), stream)


def test_classes_whose_means_are_all_zero_are_learnt(name):
    model, blank = nesyjax.Model(shared_learner(name)), np.zeros((4, 2))
    assert model.learn(blank, ["off"] * 4).predict(blank).labels.tolist() == ["off"] * 4
    cross = [[1, 0], [-1, 0], [0, 1], [0, -1]]
    probabilities = model.learn(cross, list("aabb")).predict_proba(cross)
    np.testing.assert_allclose(np.sum(probabilities, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("tasks", [1, 3])
def test_classes_along_one_direction_are_refused_in_any_tasks(name, tasks):
    with pytest.raises(InputError, match="differ in length"):
        learn(name, 1 + Y[:, None] + 0.1 * NOISE, tasks)


@pytest.mark.parametrize("step", [(1, 0), (0, 0)], ids=["other directions", "nothing to go by"])
def test_other_tasks_of_one_class_are_learnt(name, step):
    assert learn(name, 1 + Y[:, None] * step + 0.1 * NOISE, 3).syllabus.seen == (0, 1, 2)
