"""Models of the default method: probabilities, long tasks, and changes of mind."""

import numpy as np
import pytest

import nesyjax
from nesyjax import InputError, Model
from nesyjax.data.readers import arrays
from nesyjax.model import pipeline
from tests.toys import blobs, shared_learner

X, Y = blobs(["ash", "elm", "oak", "yew"])


@pytest.fixture(scope="module")
def model():
    empty = Model(shared_learner("analytic"))
    return empty.learn(X[:40], Y[:40], task="first").learn(X[40:], Y[40:], task="rest")


@pytest.mark.slow
def test_the_default_is_analytic_and_a_stored_model_keeps_its_own(tmp_path):
    x = X[:, :4]
    assert Model().learn(x, Y).learnt.learner.name == "analytic"
    nesyjax.save(Model("slda").learn(x, Y), tmp_path / "m")
    assert nesyjax.load(tmp_path / "m").learn(x, Y).learnt.learner.name == "slda"


@pytest.mark.parametrize("told", [{}, {"task": "rest"}, {"pooled": True}])
def test_probabilities_follow_the_labels_and_agree_with_predict(model, told):
    probabilities, answers = model.predict_proba(X, **told), model.predict(X, **told)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(np.array(model.labels)[probabilities.argmax(1)], answers.labels)
    np.testing.assert_array_equal(probabilities.max(axis=1), answers.confidence)


@pytest.mark.parametrize("remove", [lambda m: m.forget("ash"), lambda m: m.unlearn(X[:40], Y[:40])])
def test_a_removed_class_takes_its_task_along_and_may_return(tmp_path, model, remove):
    nesyjax.save(remove(model), tmp_path / "m")
    smaller = nesyjax.load(tmp_path / "m")
    assert (smaller.labels, smaller.tasks) == (("elm", "oak", "yew"), ("rest",))
    scores = smaller.evaluate(X, Y)
    assert [scores[name] for name in ("accuracy", "examples", "unknown_labels")] == [0.75, 160, 40]
    assert smaller.learn(X[:40], Y[:40]).evaluate(X, Y)["accuracy"] == 1
    assert model.labels[0] == "ash"


def test_removing_says_why_it_cannot(model):
    with pytest.raises(InputError, match="'fir', which the model has not learnt"):
        model.forget("fir")
    with pytest.raises(InputError, match="'fir', which the model has not learnt"):
        model.unlearn(X[:2], ["ash", "fir"])
    with pytest.raises(InputError, match="slda cannot forget a class; analytic can"):
        Model("slda").learn(X, Y).forget("ash")


def test_a_long_task_is_learnt_in_blocks_and_stays_one_task(model, monkeypatch):
    whole = model.learn(X, Y, task="again")
    monkeypatch.setattr(pipeline, "_BLOCK_ROWS", 50)
    monkeypatch.setattr(arrays, "_ROWS_AT_ONCE", 25)
    assert len(list(model._answers(X))) > 3
    in_blocks = model.learn(X, Y, task="again")
    assert in_blocks.tasks == whole.tasks
    assert in_blocks.learnt.state.syllabus == whole.learnt.state.syllabus
    found, expected = (each.learnt.state.memory.solution.weights for each in (in_blocks, whole))
    np.testing.assert_allclose(found, expected, atol=1e-3)
