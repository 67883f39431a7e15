import dataclasses

import jax
import numpy as np
import pytest

import nesyjax
from nesyjax import InputError, compare, online_stream
from tests.evaluation.test_resume import Stopped, stopping_at, untimed
from tests.toys import as_percepts, blobs, shared_learner, toy_stream


def noisy(per_class=40):
    x, y = blobs(range(6), per_class)
    x = x + np.random.default_rng(1).normal(0, 1.5, x.shape)
    return nesyjax.stream_from_arrays(as_percepts(x), y)


def test_a_learner_gets_each_example_once_in_order_and_in_batches():
    batches, ncm = [], shared_learner("ncm").method

    def step(key, state, batch):
        batches.append(batch)
        return ncm.step(key, state, batch)

    learner = nesyjax.Learner(dataclasses.replace(ncm, step=step, run_steps=None))
    stream = online_stream(noisy(), batch_size=10, every=25)
    compare(learner, stream)
    assert [len(batch.y) for batch in batches] == [10, 10, 10, 10, 10, 10, 4] * 3
    arrived = np.concatenate([task.train.x.features for task in stream])
    np.testing.assert_array_equal(np.concatenate([each.x for each in batches]), arrived)


def test_anytime_accuracy_is_that_of_class_means_of_the_examples_so_far():
    stream = online_stream(noisy(), batch_size=8, every=16)
    (run,) = compare(nesyjax.ncm(metric="euclidean"), stream, scenarios="class")
    x = np.concatenate([task.train.x.features for task in stream])
    y = np.concatenate([task.train.y for task in stream])
    expected = []
    for count in range(16, 193, 16):
        means = np.array([x[:count][y[:count] == c].mean(axis=0) for c in np.unique(y[:count])])
        tests = [stream[task].test for task in range(-(-count // 64))]
        near = [np.linalg.norm(t.x.features[:, None] - means, axis=2).argmin(1) for t in tests]
        expected.append([count, np.mean(np.equal(near, [test.y for test in tests]))])
    np.testing.assert_allclose(run.curve, expected)
    assert run.as_dict()["anytime_accuracy"] == pytest.approx(np.mean(expected, axis=0)[1])


@pytest.mark.slow
def test_the_compiled_pass_equals_a_loop_of_steps():
    learner, stream = shared_learner("derpp"), online_stream(noisy(), batch_size=10, every=30)
    assert learner.method.run_steps
    looping = nesyjax.Learner(dataclasses.replace(learner.method, run_steps=None))
    fast, slow = compare({"fast": learner, "slow": looping}, stream, scenarios="domain")
    assert (fast.curve, fast.accuracy) == (slow.curve, slow.accuracy)


@pytest.mark.slow
def test_an_online_run_resumes_and_notices_another_pace(tmp_path):
    learner, stream = shared_learner("derpp"), online_stream(noisy(), every=30)
    with pytest.raises(Stopped):
        compare(learner, stopping_at(stream, 2), scenarios="domain", checkpoints=tmp_path)
    resumed = compare(learner, stream, scenarios="domain", checkpoints=tmp_path)
    assert untimed(resumed) == untimed(compare(learner, stream, scenarios="domain"))
    assert resumed[0].forward_transfer is not None
    with pytest.raises(InputError, match="its pace is"):
        compare(learner, online_stream(noisy()), scenarios="domain", checkpoints=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cbln", "er", "ewc", "slda"])
def test_each_family_learns_online(name):
    learner = shared_learner(name)
    stream = online_stream(toy_stream(per_class=1000), batch_size=32, every=800)
    (run,) = compare(learner, stream)
    assert len(run.curve) == 6
    assert run.a_last > 0.9


def test_a_method_with_no_step_says_why_it_cannot_learn_online():
    with pytest.raises(InputError, match="has no step"):
        compare(shared_learner("symbolic"), online_stream(toy_stream()))


def test_transfer_is_as_lopez_paz_and_ranzato_define_it():
    x, y = blobs([0, 1])
    same = nesyjax.stream_from_tasks([((x, y), (x, y))] * 2 + [((x, 1 - y), (x, 1 - y))])
    flipped = dataclasses.replace(same, classes=same.classes[:2])
    learner = shared_learner("ncm")  # untrained, it answers with the first label
    (run,) = compare(learner, same, scenarios="domain")
    assert run.forward_transfer == pytest.approx(((1 - 0.5) + (0 - 0.5)) / 2)
    assert compare(learner, flipped, scenarios="domain")[0].forward_transfer == pytest.approx(0.5)
    assert [each.forward_transfer for each in compare(learner, noisy(), scenarios="class")] == [
        None
    ]
    matrix = [[0.9], [0.6, 0.8], [0.5, 0.9, 1.0]]
    assert dataclasses.replace(run, accuracy=matrix).backward_transfer == pytest.approx(-0.15)
    assert dataclasses.replace(run, accuracy=[[0.9]]).backward_transfer is None


@pytest.mark.parametrize(
    "arrival", [{"transitions": "gradual"}, {"transitions": "si_blurry"}, {"order": [0, 1, 0]}]
)
def test_no_transfer_is_claimed_to_a_task_that_was_learnt_in_part(arrival):
    (run,) = compare(shared_learner("ncm"), online_stream(noisy(), **arrival), scenarios="domain")
    assert run.forward_transfer is None


@pytest.mark.slow
def test_the_callback_gets_plain_numbers_as_they_come():
    calls, stream = [], online_stream(noisy(), every=50)
    learner = shared_learner("derpp")
    (run,) = compare(learner, stream, scenarios="domain", callback=lambda *a: calls.append(a))
    assert [count for _, count in calls] == [50, 64, 100, 128, 150, 192]
    assert calls[2][0]["derpp/domain/seed_0/accuracy"] == run.curve[1][1]
    assert calls[-1][0]["derpp/domain/seed_0/accuracy"] == run.final_accuracy
    assert calls[0][0]["derpp/domain/seed_0/loss"] > 0
    assert {type(leaf) for leaf in jax.tree.leaves(calls)} == {float, int}


@pytest.mark.slow
@pytest.mark.parametrize("transitions", ["sharp", "si_blurry"])
def test_analytic_ends_one_pass_where_it_ends_offline(transitions):
    source = noisy(300)
    streams = source, online_stream(source, transitions=transitions, batch_size=32)
    learner = shared_learner("analytic")
    runs = [compare(learner, s, scenarios="class", evaluate="final")[0] for s in streams]
    assert runs[1].final_accuracy == pytest.approx(runs[0].final_accuracy, abs=0.02)


@pytest.mark.parametrize(
    "arrival", [{"order": [0, 1, 0]}, {"transitions": "gradual"}, {"transitions": "si_blurry"}, {}]
)
def test_task_selection_is_reported_only_where_an_example_has_one_right_task(arrival):
    stream = online_stream(nesyjax.stream_from_arrays(*blobs(range(6), 40)), **arrival)
    runs = compare(shared_learner("ncm"), stream, scenarios=["batch", "class"], evaluate="final")
    assert [run.task_selection for run in runs] == [None if arrival else 1] * 2
