"""Data that would be learnt wrongly without a word is refused, by every way in."""

import jax
import numpy as np
import pandas as pd
import pytest

import nesyjax
from nesyjax import InputError

ROWS = 60
Y = np.arange(ROWS) % 3
NOISE = np.random.default_rng(0).uniform(size=ROWS)
X = NOISE[:, None]
MILLISECONDS = 1_790_000_000_000 + 20_000 * Y + (10_000 * NOISE).astype(int)
SECONDS = MILLISECONDS // 1000
# It keeps nothing, so it compiles nothing, and only the checks of `learn` run.
IDLE = nesyjax.Learner(
    nesyjax.Method(name="idle", init=lambda *_: (), fit=lambda *_: ((), {}), apply=lambda *_: None)
)


def from_arrays(x, y):
    return nesyjax.stream_from_arrays(x, y, x, y, tasks=1).classes[0]


def from_tasks(x, y):
    return nesyjax.stream_from_tasks([((x, y), (x, y))]).classes[0]


def from_learn(x, y):
    key = jax.random.key(0)
    state = IDLE.init(key, nesyjax.Spec(shape=np.shape(x)[1:]))
    return IDLE.learn(key, state, (x, y))[0].syllabus.labels


@pytest.fixture(params=[from_arrays, from_tasks, from_learn])
def classes_of(request):
    return request.param


MEASUREMENTS = {
    "float64": NOISE,
    "float32": np.float32(NOISE),
    "a list": NOISE.tolist(),
    "a series": pd.Series(NOISE),
    "a column": NOISE[:, None],
    "five": NOISE[:5],
    "repeated weights": np.tile(np.arange(30) / 10 + 60, 2),
    "halves of a wide range": np.arange(ROWS) / 2,
}
CLASSES = {
    "two with a fraction": [1.0, 2.5],
    "half-stars": np.tile(np.arange(1, 11) / 2, 6),
    "half-stars, once each": np.arange(1, 11) / 2,
    "doses": [0.1, 0.25, 0.7] * 20,
    "whole floats, once each": np.arange(30.0),
    "fractions as text": [f"{value:.6f}" for value in NOISE],
}


@pytest.mark.parametrize("y", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_measurements_are_no_classes(classes_of, y):
    with pytest.raises(InputError, match="look like measurements"):
        classes_of(X[: len(y)], y)


def test_measurements_in_the_test_data_alone_are_refused():
    with pytest.raises(InputError, match="look like measurements"):
        nesyjax.stream_from_arrays(X, Y, X, NOISE, tasks=1)
    with pytest.raises(InputError, match="look like measurements"):
        nesyjax.stream_from_tasks([((X, Y), (X, NOISE))])


@pytest.mark.parametrize("y", CLASSES.values(), ids=CLASSES)
def test_classes_may_have_fractions(classes_of, y):
    assert list(classes_of(X[: len(y)], y)) == sorted(set(y))


def second_column(values):
    return np.stack([Y.astype(values.dtype), values], axis=1)


LOST = {
    "milliseconds in int64": second_column(MILLISECONDS),
    "milliseconds in float64": second_column(MILLISECONDS.astype(float)),
    "seconds in int32": second_column(SECONDS.astype(np.int32)),
    "seconds in float64": second_column(MILLISECONDS / 1000),
    "nanoseconds": second_column(1_790_000_000 * 10**9 + Y),
    "0 for a missing time": second_column(np.where(NOISE < 0.1, 0, MILLISECONDS)),
    "seconds of two days": second_column(SECONDS + 86_400.0 * (np.arange(ROWS) % 2)),
    "seconds of three years": second_column(SECONDS + 31_536_000 * (np.arange(ROWS) // 20)),
    "mostly 0 for a missing time": second_column(np.where(NOISE < 0.7, 0, MILLISECONDS)),
    "negative": second_column(-MILLISECONDS),
    "lists": second_column(MILLISECONDS).tolist(),
    "a frame": pd.DataFrame({"noise": NOISE, "time": SECONDS}),
    "a frame of mixed types": pd.DataFrame({"flag": Y > 0, "time": SECONDS}),
    "northings": second_column(5_400_000 + 10 * NOISE),
    "latitudes": second_column(51.5 + 1e-5 * NOISE),
}
KEPT = {
    "standard": second_column(NOISE),
    "pixels": second_column(255 - Y),
    "years": second_column(2020 + Y),
    "a constant time": second_column(np.full(ROWS, 1_790_000_000_123)),
    "constant but for rounding": second_column(1234.1 * (1 + NOISE) / (1 + NOISE)),
    "times over a year": second_column(1.79e9 + 3e7 * NOISE),
    "times an hour apart": second_column(1_790_000_000 + 3600 * Y),
    "amounts of every size": second_column(10 ** (12 * NOISE)),
    "a city's latitudes": second_column(51.5 + 0.1 * NOISE),
    "durations between times": second_column((1e9 * NOISE + 60.1 + 7 * Y) - 1e9 * NOISE),
    "prices": second_column((1000 * NOISE).round(2)),
    "saturated": second_column(1 - 1e-9 * NOISE),
    "numbers as text": second_column(NOISE).astype(str),
}


@pytest.mark.parametrize("x", LOST.values(), ids=LOST)
def test_a_column_that_float32_would_flatten_is_named(classes_of, x):
    with pytest.raises(InputError, match=r"column 1 of .* float32 would lose its differences"):
        classes_of(x, Y)


@pytest.mark.parametrize("x", KEPT.values(), ids=KEPT)
def test_other_columns_are_accepted(classes_of, x):
    assert classes_of(x, Y) == (0, 1, 2)


def test_a_dense_column_is_accepted_while_it_keeps_many_levels(classes_of):
    times = 1_790_000_000 + 10 * np.arange(9000)  # float32 merges them by the dozen
    assert classes_of(times[:, None], times % 3) == (0, 1, 2)


def test_begin_task_refuses_measurements_but_takes_a_list_of_doses():
    learner, key = nesyjax.ncm(), jax.random.key(0)
    state = learner.init(key, nesyjax.Spec(shape=(1,)))
    with pytest.raises(InputError, match="look like measurements"):
        learner.begin_task(key, state, NOISE)
    assert learner.begin_task(key, state, [0.1, 0.25, 0.7]).syllabus.labels == (0.1, 0.25, 0.7)


def test_no_inputs_beside_labels_are_refused_by_their_count(classes_of):
    with pytest.raises(InputError, match="0 inputs but 60 labels"):
        classes_of(np.zeros((0, 2)), Y)


@pytest.mark.slow
def test_a_model_learns_timestamps():
    x = MILLISECONDS[:, None]
    model = nesyjax.Model("slda", tell=lambda _: None).learn(x, Y)
    assert model.evaluate(x, Y)["accuracy"] > 0.9
