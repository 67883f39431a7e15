"""What a `Model` learns depends on neither units, outliers nor the way that rows are batched.

Nearly all tables here make the same number of inputs, so that the tests share what they compile.
"""

import numpy as np
import pytest

import nesyjax
from nesyjax.core import answers
from tests.toys import shared_learner

every_method = pytest.mark.parametrize("method", ["analytic", "density", "cbln_routed"])

WIDTH = 19
CUE = np.arange(WIDTH) == 3  # the only column that tells class 0 from class 1


def table(classes=(0, 1), rows=100, seed=0):
    y = np.resize(classes, rows)
    return 8 * np.outer(y, CUE) + np.random.default_rng(seed).normal(size=(rows, WIDTH)), y


def batches(x, y, count):
    return zip(np.array_split(x, count), np.array_split(y, count), strict=True)


def learnt(method, *tasks, tell=lambda line: None):
    # With fewer features, `analytic` would have only one or two for each column alone.
    settings = {"width": 1024} if method == "analytic" else {}
    model = nesyjax.Model(shared_learner(method, **settings), tell=tell)
    for x, y in tasks:
        model = model.learn(x, y)
    return model


def accuracy(model, x, y):
    return model.evaluate(x, y)["accuracy"]


def assert_flags_only_the_unfamiliar(model, least_accuracy=0.97):
    x, y = table(rows=400, seed=9)
    assert accuracy(model, x, y) >= least_accuracy
    assert model.predict(x).novel.mean() <= 0.07
    assert model.predict(x + 6).novel.mean() >= 0.95


@every_method
@pytest.mark.parametrize(("unit", "zero"), [(np.logspace(-9, 9, WIDTH), 0), (1, 1.7e9 * CUE)])
@pytest.mark.slow
def test_a_unit_changes_no_prediction(method, unit, zero):
    (x, y), (asked, truth) = table(), table(seed=1)
    expected = learnt(method, (x, y)).predict(asked)
    found = learnt(method, (x * unit + zero, y)).predict(asked * unit + zero)
    assert np.mean(found.labels == truth) >= 0.97
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=0.01)


@every_method
@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "columns", "value"),
    [(0, slice(None), -999), (30, slice(None), -999), (30, 3, 1e20)],
    ids=["in a small first task", "in a later task", "one cell"],
)
def test_an_outlier_is_named_and_does_no_harm(method, row, columns, value):
    (x, y), told = table(), []
    x[row, columns] = value
    assert_flags_only_the_unfamiliar(
        learnt(method, (x[:8], y[:8]), (x[8:], y[8:]), tell=told.append)
    )
    assert sum("far from" in line for line in told) == 1
    assert f"row {row if row < 8 else row - 8} has values far from" in told[0]


@every_method
@pytest.mark.slow
@pytest.mark.parametrize(("at_first", "unit"), [(np.nan, 1e4), (0, 1e-3), (5, 1e4)])
def test_a_column_that_is_empty_or_constant_at_first_counts_later(method, at_first, unit):
    def later(seed):
        x, y = table(seed=seed)
        return ((x + 20) * unit**CUE)[:, :width], y + 2

    width = 4 if np.isnan(at_first) else WIDTH
    x, y = table()
    first = np.where(CUE, at_first, np.roll(x, -1, axis=1))[:, :width], y
    model = learnt(method, first, later(1))
    assert accuracy(model, *later(2)) >= 0.95
    assert accuracy(model, *first) >= 0.97


@every_method
@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_tasks_of_one_class_in_either_order(method, order):
    def fares(classes, rows, seed):
        """Class 0 never tips, and class 1 always does, if mostly little."""
        x, y = table(classes, rows, seed)
        x[:, 3] = y * np.exp(x[:, 3] - 8)
        return x, y

    model = learnt(method, *(fares([each], 100 + 200 * each, each) for each in order))
    assert accuracy(model, *fares([0, 1], 200, 2)) >= 0.97


@every_method
@pytest.mark.slow
def test_one_row_at_a_time(method):
    once, often = (learnt(method, *batches(*table(rows=40), count)) for count in (1, 40))
    assert_flags_only_the_unfamiliar(often, accuracy(once, *table(rows=400, seed=9)) - 0.03)


@every_method
@pytest.mark.slow
def test_classes_that_return_take_no_more_room(method):
    x, y = table(rows=320)
    once, often = (learnt(method, *batches(x, y, count)) for count in (1, 8))
    assert_flags_only_the_unfamiliar(often)
    sizes = [each.learnt.learner.footprint(each.learnt.state).parameters for each in (once, often)]
    assert sizes[1] <= 1.1 * sizes[0]


@every_method
@pytest.mark.slow
def test_a_class_that_returns_changed_is_known_in_both_forms(method):
    (x, y), (asked, truth) = table(), table(seed=1)
    model = learnt(method, (x, y), (x[:40], y[:40]), (20 - x, y))
    assert accuracy(model, asked, truth) >= 0.97
    assert accuracy(model, 20 - asked, truth) >= 0.97


def test_many_scores_are_taken_in_parts_with_the_same_answers(monkeypatch):
    model, (x, _) = learnt("density", table()), table(rows=600, seed=1)
    expected = model.predict(x)
    monkeypatch.setattr(answers, "_SCORES_AT_ONCE", 60)
    np.testing.assert_equal(tuple(model.predict(x)), tuple(expected))
