import numpy as np
import pytest

import nesyjax
from nesyjax import InputError, Run, compare
from nesyjax.evaluation.scoring import choose_by_pool
from tests.toys import KEY, blobs, learn_all, shared_learner, toy_stream

ALL = ["task", "domain", "batch", "class"]


def run_of(accuracy):
    return Run(method="m", scenario="task", seed=0, accuracy=accuracy)


def test_metrics_of_a_known_matrix():
    run = run_of([[0.8], [0.9, 0.7], [0.4, 0.6, 1.0]])
    assert run.a_all == pytest.approx(2 / 3)
    assert run.a_last == pytest.approx(2.5 / 3)
    assert run.forgetting == pytest.approx((0.5 + 0.1) / 2)


def test_forgetting_leaves_out_the_last_task():
    assert run_of([[0.9], [0.4, 1.0]]).forgetting == pytest.approx(0.5)
    assert run_of([[0.4], [0.9, 1.0]]).forgetting == pytest.approx(-0.5)
    assert run_of([[0.9]]).forgetting is None


def spy(calls):
    """A learner that is surest of task 0, and records what it is told."""

    def learn(key, state, examples):
        calls.append(("learn", len(examples.y)))
        return (), {}

    def predict(key, state, x, task):
        calls.append(("predict", task))
        own = np.tile([0.6, 0.4], (len(x.features), 1))
        return state.syllabus.spread(own, state.syllabus.tasks[task])

    def task_scores(key, state, x):
        return -np.arange(len(state.syllabus.tasks))[:, None] * np.ones(len(x.features))

    functions = {"learn": learn, "predict": predict, "task_scores": task_scores}
    return nesyjax.make_learner(name="spy", init=lambda key, spec: (), **functions)


def test_only_the_task_scenario_reveals_the_task_and_one_training_serves_three():
    calls = []
    batch, alone = compare(spy(calls), toy_stream(), scenarios=["batch", "class"])
    assert {task for call, task in calls if call == "predict"} == {0}
    assert batch.accuracy[-1] == alone.accuracy[-1] == [0.5, 0, 0]
    assert batch.task_selection == alone.task_selection == pytest.approx(1 / 3)
    calls.clear()
    told = compare(spy(calls), toy_stream(), scenarios=["task", "batch", "class"])[0]
    assert [size for call, size in calls if call == "learn"] == [64] * 3
    assert (told.a_all, told.task_selection) == (0.5, None)


def test_with_no_task_the_best_scoring_task_answers():
    x = toy_stream()[0].test.x
    stream = nesyjax.stream_from_tasks([[(x, labels * 8)] * 2 for labels in ([0, 1], [1, 2])])
    learner = spy([])
    # A sum over tasks would give class 1, with 0.4 + 0.6 / e against 0.6.
    assert set(nesyjax.classify(learner, KEY, learn_all(learner, stream), x)) == {0}


def test_every_pool_is_full_and_every_example_is_answered_once():
    scores = np.zeros((2, 23))
    scores[0] = 1  # one example outvotes three others, but not four
    scores[1, 7] = 4
    pool_of, choices = choose_by_pool(KEY, scores, 5)
    assert np.bincount(pool_of).tolist() == [5, 5, 5, 5, 3]
    assert not choices.any()
    pool_of, choices = choose_by_pool(KEY, scores, 1)
    np.testing.assert_array_equal(choices[pool_of], scores.argmax(axis=0))
    assert len(choose_by_pool(KEY, scores, 200)[1]) == 1


def noisy_stream(tasks):
    x, y = blobs(range(6))
    x += np.random.default_rng(1).normal(0, 2, x.shape)
    return nesyjax.stream_from_arrays(
        x, y, tasks=[[0, 1], [2, 3], [4, 5]][:tasks], test_fraction=0.5
    )


@pytest.mark.slow
def test_a_run_depends_on_nothing_else_that_is_asked():
    learners = {
        "cbln": dict.fromkeys(ALL, shared_learner("cbln")),
        "finetune": {"class": shared_learner("finetune")},
    }
    full = {
        (run.method, run.scenario, run.seed): run
        for run in compare(learners, noisy_stream(3), scenarios=ALL, seeds=2)
    }
    assert len(full) == 10
    assert full["cbln", "class", 0].accuracy != full["cbln", "class", 1].accuracy
    for name, own in learners.items():
        for scenario, learner in own.items():
            expected, alone = (
                full[name, scenario, 1].accuracy,
                {"scenarios": scenario, "seeds": [1]},
            )
            (final,) = compare(learner, noisy_stream(3), evaluate="final", **alone)
            assert final.accuracy == [expected[0], [None, expected[1][1]], expected[2]]
            assert final.forgetting is None
            if scenario == "class":
                assert compare(learner, noisy_stream(2), **alone)[0].accuracy == expected[:2]


def test_fine_tuning_forgets_without_the_task():
    learner = shared_learner("finetune")
    stream = toy_stream()
    (run,) = compare(learner, stream, scenarios="class")
    assert run.a_last == 1
    assert run.a_all < 0.7
    with pytest.raises(InputError, match="trained for the task scenario"):
        nesyjax.classify(learner, KEY, learn_all(learner, stream), stream[0].test.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenarios": ["tasks"]}, "scenario must be one of"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [2**32]}, "at most"),
        ({"head": "many"}, "head must be one of"),
        ({"pool": 0}, "pool must be"),
        ({"evaluate": "some"}, "evaluate must be one of"),
        ({"learners": [nesyjax.cbln]}, "expected a Learner"),
        ({"learners": [nesyjax.symbolic()] * 2}, "two learners are called symbolic"),
    ],
)
def test_mistakes_are_refused_before_any_training(options, message):
    calls = []
    with pytest.raises(InputError, match=message):
        compare(**{"learners": spy(calls), "stream": toy_stream()} | options)
    assert calls == []
