import dataclasses
import functools

import pytest

import nesyjax
from tests.toys import small, toy_stream

FINETUNE = functools.partial(small, "finetune", optimiser="sgd")


@pytest.mark.slow
def test_the_best_setting_is_found_without_the_test_examples():
    def forbidden(index):
        raise AssertionError("the search loaded test examples")

    stream = dataclasses.replace(toy_stream(), load=forbidden)
    found = nesyjax.search(FINETUNE, {"learning_rate": [1e-9, 1e30, 0.1]}, stream)
    assert found.settings == {"learning_rate": 0.1}
    assert found.learner.config.learning_rate == 0.1
    still, diverged, best = (candidate.a_all for candidate in found.candidates)
    assert diverged is None
    assert still < best == nesyjax.compare(found.learner, stream.validation())[0].a_all


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"steps": 5}, "a list of values for steps"),
        ({"steps": []}, "a list of values for steps"),
        ({"steps": [5, 0]}, "steps must be"),
        ({"learning_rate": [1e30]}, "diverged with every setting"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(nesyjax.InputError, match=message):
        nesyjax.search(FINETUNE, grid, toy_stream())
