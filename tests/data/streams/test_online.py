import pickle

import numpy as np
import pytest

import nesyjax
from nesyjax import InputError, online_stream


def numbered(count=6000, classes=10):
    """Each example's input is its own number."""
    rows = np.arange(count)
    return nesyjax.stream_from_arrays(rows[:, None], rows % classes)


def numbers(stream, part):
    return [task[part].x[:, 0].astype(int) for task in stream]


ARRANGEMENTS = [
    {},
    {"order": [1, 0, 1, 2, 4, 3, 1]},
    {"transitions": "gradual"},
    {"transitions": "gradual", "overlap": 1.0, "order": [0, 1, 2, 3, 4, 0]},
    {"transitions": "si_blurry"},
]


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(ARRANGEMENTS)))
def test_every_example_arrives_once_with_its_label(settings, seed):
    for source in (numbered(), numbered().validation()):
        stream = online_stream(source, seed=seed, **settings)
        for part in (0, 1):
            found, given = (np.concatenate(numbers(each, part)) for each in (stream, source))
            assert sorted(found) == sorted(given)
        for classes, task in zip(stream.classes, stream, strict=True):
            assert (task.train.x[:, 0] % 10 == task.train.y).all()
            assert set(task.train.y) | set(task.test.y) <= set(classes)
    checked = online_stream(numbered(), seed=seed, **settings).validation()
    np.testing.assert_array_equal(*(np.concatenate(numbers(s, 0)) for s in (checked, stream)))


@pytest.mark.parametrize("settings", ARRANGEMENTS)
def test_a_scenario_labels_an_example_by_the_task_that_it_came_from(settings):
    stream = online_stream(numbered(), **settings)
    for index, task in enumerate(stream.for_scenario("domain")):
        relabelled = stream.relabel_task(stream[index], index, stream.labelling("domain"))
        for part in (*task, *relabelled):
            assert (part.x[:, 0] % 2 == part.y).all()


def test_a_pickled_stream_has_the_same_order():
    stream = online_stream(numbered(600), transitions="gradual", seed=1)
    expected = np.concatenate(numbers(stream, 0))
    copy = pickle.loads(pickle.dumps(stream))
    np.testing.assert_array_equal(np.concatenate(numbers(copy, 0)), expected)


def test_a_gradual_task_fades_into_the_next_linearly():
    stream = online_stream(numbered(40_000, 4), transitions="gradual", overlap=0.5)
    second = np.concatenate([task.train.y for task in stream]) >= 2
    middles = (np.arange(16) + 0.5) / 8
    expected = np.clip(0.5 + (middles - 1) / 0.5, 0, 1)
    np.testing.assert_allclose(second.reshape(16, -1).mean(axis=1), expected, atol=0.04)


def test_si_blurry_keeps_half_the_classes_to_one_task_and_scatters_a_tenth_of_the_rest():
    sizes = set()
    for seed in range(3):
        stream = online_stream(numbered(50_000), transitions="si_blurry", seed=seed)
        counts = np.array([np.bincount(task.train.y, minlength=10) for task in stream])
        away = np.sort(1 - counts.max(axis=0) / counts.sum(axis=0))
        np.testing.assert_allclose(away, [0] * 5 + [0.1 * 4 / 5] * 5, atol=0.015)
        sizes |= {len(set(task.test.y)) for task in stream}
    assert len(sizes) > 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transitions": "soft"}, "transitions must be one of"),
        ({"order": [0, 5]}, "names task 5"),
        ({"order": []}, "number of tasks in order"),
        ({"order": [0.5]}, "each task in order"),
        ({"overlap": 0.2}, "sharp tasks have none"),
        ({"transitions": "si_blurry", "order": [0]}, "takes no order"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_mistakes_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        online_stream(numbered(), **settings)
