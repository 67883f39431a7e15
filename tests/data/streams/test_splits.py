import numpy as np
import pytest

from nesyjax import InputError, stream_from_arrays, stream_from_tasks

X = np.arange(120.0)[:, None]
Y = np.arange(120) % 6


def rows(examples):
    return set(examples.x[:, 0].astype(int).tolist())


def test_every_example_lands_in_exactly_one_place_with_its_label():
    stream = stream_from_arrays(X, Y, tasks=[[0, 1], [1, 2, 3], [4, 5]])
    parts = [part for task in stream for part in task]
    assert sorted(row for part in parts for row in rows(part)) == list(range(120))
    assert all((part.x[:, 0] % 6 == part.y).all() for part in parts)
    assert [len(task.test.y) for task in stream] == [6, 10, 8]


def test_validation_examples_come_from_training_examples_alone():
    stream = stream_from_arrays(X, Y)
    for task, held in zip(stream, stream.validation(), strict=True):
        assert rows(held.train) | rows(held.test) == rows(task.train)
        assert not rows(held.train) & rows(held.test)


def test_domain_shares_labels_by_position_unless_tasks_already_share_them():
    stream = stream_from_arrays(X, list("abcdef") * 20).for_scenario("domain")
    assert stream.spec.labels == (0, 1)
    assert all((part.x[:, 0] % 2 == part.y).all() for task in stream.validation() for part in task)
    shared = stream_from_tasks([((X, Y + 5), (X, Y + 5))] * 2).for_scenario("domain")
    np.testing.assert_array_equal(shared[1].test.y, Y + 5)


def test_labels_equal_as_numbers_are_one_class():
    assert stream_from_arrays(X[:8], [1, 1.0, 2, 2.0] * 2).classes == ((1, 2),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": 0}, "tasks must be a whole number"),
        ({"tasks": 7}, "6 classes cannot be split into 7 tasks"),
        ({"tasks": [[0], [9]]}, "label 9, which no example has"),
        ({"tasks": [0, 1]}, "a list of labels for each task"),
        ({"y": np.eye(6)[Y]}, "one label for each example"),
        ({"y": np.where(Y == 3, np.nan, Y)}, r"\[3\] is nan"),
        ({"y": np.ma.masked_equal(Y, 3)}, "masked entries"),
        ({"x": np.ma.masked_equal(X, 3)}, r"missing or infinite value at \[3, 0\]"),
        ({"y": Y.astype("datetime64[ns]")}, "text or a finite number"),
        ({"y": [None] * 120}, "is None"),
        ({"x": [[1, 2], [3]] * 60}, "not a rectangular array"),
        ({"x": [["a"]] * 120}, "not a rectangular array of numbers"),
        ({"x": X[:, 0]}, "a row of values for each example"),
        ({"x": X * 1e300}, "missing or infinite"),
        ({"x_test": X}, "both x_test and y_test"),
        ({"x_test": X[:2], "y_test": Y[:2]}, "task 1 .* has no test examples"),
        ({"x_test": np.ones((2, 3)), "y_test": Y[:2]}, r"shape \(3,\); expected \(1,\)"),
        ({"test_fraction": 1}, "between 0 and 1"),
    ],
)
def test_bad_data_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        stream_from_arrays(**{"x": X, "y": Y} | changes)


def test_labels_survive_their_types():
    hashes = (-1, 5, 2**63, 2**63 + 1)
    assert sum(stream_from_arrays(X, list(hashes) * 30).classes, ()) == hashes
    tenths = stream_from_arrays(X, np.float32(Y / 10), tasks=[[0.1, 0.2]])
    assert len(tenths[0].train.y) == 32


def test_domain_is_refused_where_every_label_would_be_the_same():
    with pytest.raises(InputError, match="two classes or more"):
        stream_from_arrays(X, Y, tasks=6).for_scenario("domain")
