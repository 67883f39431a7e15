"""The mistakes of a method's author, and of a caller of `step`, are named."""

import dataclasses

import jax
import numpy as np
import pytest

import nesyjax
from nesyjax import InputError
from tests.toys import GUIDE, KEY, assert_same, blobs, shared_learner

X, Y = blobs([0, 1], per_class=8)
SPEC = nesyjax.Spec(shape=(8,), scenario="class", labels=(0, 1, 2))


def begun(learner):
    return learner.begin_task(KEY, learner.init(KEY, SPEC), [0, 1])


def changed(**functions):
    return nesyjax.Learner(dataclasses.replace(shared_learner(GUIDE).method, **functions))


@pytest.mark.parametrize("result", [lambda memory: memory, lambda memory: None])
def test_a_step_or_a_fit_must_give_its_info(result):
    def forgetful(key, state, batch):
        return result(state.memory)  # this memory is a pair too

    learner = changed(step=forgetful)
    for call in (learner.step, jax.jit(learner.step), learner.learn):
        with pytest.raises(InputError, match=r"step of class_means must return \(memory, info"):
            call(KEY, begun(learner), (X, Y))
    with pytest.raises(InputError, match=r"fit of class_means must return \(memory, info"):
        changed(fit=forgetful).learn(KEY, begun(learner), (X, Y))


def test_an_apply_must_give_outputs():
    learner = changed(apply=lambda key, state, x, task: x[:, :3])
    for call in (learner.apply, learner.outputs):
        with pytest.raises(InputError, match="apply of class_means must return Outputs"):
            call(KEY, begun(learner), X)


@pytest.mark.parametrize("name", [GUIDE, "ncm", "slda"])
def test_a_method_with_no_loss_refuses_an_index_that_no_task_has_had(name):
    learner = shared_learner(name)
    state = begun(learner)
    for index in (2, 3, -3):
        with pytest.raises(InputError, match=f"has the index {index}"):
            learner.step(KEY, state, (X, np.where(Y, index, 0)))
    padded, unlabelled = (learner.step(KEY, state, (X, -index * Y))[0] for index in (1, 2))
    assert_same(padded, unlabelled)


def test_the_guides_method_bears_an_offset():
    x, y = blobs(range(6))
    stream = nesyjax.stream_from_arrays(x + 30_000, y)
    assert nesyjax.compare(shared_learner(GUIDE), stream, scenarios="class")[0].a_all == 1
