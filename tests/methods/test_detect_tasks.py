import dataclasses
import itertools

import jax
import numpy as np
import pytest

import nesyjax
from nesyjax import Examples, InputError, detect_tasks
from nesyjax.core.inputs import features_of, take
from nesyjax.evaluation.scoring import score_task
from nesyjax.statistics.two_sample import Sample, p_value
from tests.toys import KEY, as_percepts, assert_same, shared_learner, toy_stream


def draw(rng, count, classes=(0, 1), shares=None, shift=0.0, scale=1.0, names=None, width=8):
    y = rng.choice(len(classes), count, p=shares)
    x = 3 * np.eye(width)[np.array(classes)[y]] + scale * rng.normal(size=(count, width)) + shift
    return Examples(np.float32(x), np.array(names or classes)[y])


def joined(*parts):
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def watched(examples, learner=None, cuts=(), state=None):
    learner = learner or detect_tasks(shared_learner("ncm"))
    width = features_of(examples.x).shape[1]
    state = state or learner.init(KEY, nesyjax.Spec(shape=(width,), scenario="class"))
    for start, end in itertools.pairwise([0, *cuts, None]):
        state, _ = learner.learn(KEY, state, take(examples, slice(start, end)))
    return learner, state


def test_p_values_are_uniform_when_nothing_differs():
    rng = np.random.default_rng(0)
    p = [p_value(rng, Sample(*draw(rng, 30)), Sample(*draw(rng, 10)), 99) for _ in range(600)]
    for level in (0.01, 0.05, 0.25):
        assert np.mean(np.less_equal(p, level)) == pytest.approx(
            level, abs=3 * (level / 600) ** 0.5
        )
    constant = Sample(np.full((20, 3), 0.1, np.float32), np.zeros(20, int))
    assert p_value(rng, constant, constant, 99) == 1


def test_false_alarms_keep_to_their_stated_rate():
    learner = detect_tasks(shared_learner("ncm"), false_alarms=2e-3)
    _, state = watched(draw(np.random.default_rng(1), 20_000), learner)
    assert 0 < len(learner.boundaries(state)["found"]) <= 40


@pytest.mark.parametrize(
    ("change", "within"),
    [
        ({"classes": (2, 3)}, 0),
        ({"names": (1, 0)}, 3),
        ({"shift": 1.0}, 10),
        ({"scale": 2.0}, 20),
        ({"classes": (0,)}, 20),
        ({"classes": (0, 1, 2), "shares": (0.4, 0.4, 0.2)}, 30),
    ],
    ids=["new classes", "swapped labels", "shift", "spread", "a class leaves", "a class joins"],
)
def test_each_kind_of_change_is_found_soon_and_placed_well(change, within):
    rng = np.random.default_rng(2)
    learner, state = watched(joined(draw(rng, 1013), draw(rng, 800, **change)))
    found = learner.boundaries(state)
    assert found["tasks"] == [0, 1]
    assert 1013 < found["found"][0] <= 1513
    assert abs(found["placed"][0] - 1013) <= within


@pytest.mark.parametrize("width", [8, 100])
def test_the_size_of_the_calls_and_a_pause_in_a_file_change_nothing(width):
    rng = np.random.default_rng(3)
    stream = joined(*(draw(rng, 333, each, width=width) for each in [(4, 5), (0, 1), (4, 5)]))
    learner, whole = watched(stream)
    assert learner.boundaries(whole)["tasks"] == [0, 1, 0]
    assert_same(learner.pack(watched(stream, learner, range(7, 999, 7))[1]), learner.pack(whole))
    for pause in (20, 420, 500):
        arrays = learner.pack(watched(take(stream, slice(pause)), learner)[1])
        _, resumed = watched(take(stream, slice(pause, None)), learner, (), learner.unpack(arrays))
        assert_same(learner.pack(resumed), learner.pack(whole))


@pytest.mark.parametrize("change", [{"classes": (2, 3)}, {"shift": 2.0}], ids=["classes", "shift"])
@pytest.mark.parametrize("pauses", [(520,), (300, 520, 830), (500,), (30, 520, 521)])
def test_a_stream_goes_on_after_end_task(change, pauses):
    rng = np.random.default_rng(6)
    stream = joined(draw(rng, 520), draw(rng, 500, **change))
    learner, state = detect_tasks(shared_learner("ncm")), None
    for start, end in itertools.pairwise([0, *pauses, 1020]):
        _, state = watched(take(stream, slice(start, end)), learner, (), state)
        state = learner.unpack(learner.pack(state))
        state = learner.unpack(learner.pack(learner.end_task(KEY, state)))
    found = learner.boundaries(state)
    assert found["tasks"] == [0, 1]
    assert abs(found["placed"][0] - 520) <= 2


def test_named_scenes_are_held_and_unpacked_whole():
    x, y = draw(np.random.default_rng(0), 70)
    features, objects = as_percepts(x)
    names = {"vocabulary": {"kind": "ab"}, "relations": {"on": np.ones((70, 2, 2))}}
    sizes = np.arange(140).reshape(70, 2)
    scenes = nesyjax.Percepts(features, nesyjax.NamedObjects(*objects, **names, image_sizes=sizes))
    learner, state = watched(Examples(scenes, y))
    assert_same(learner.unpack(learner.pack(state)).memory.unlearnt, state.memory.unlearnt)


@pytest.mark.slow
def test_a_task_that_returns_adds_no_network_but_teaches_a_learner_that_does_not_grow():
    rng = np.random.default_rng(4)
    names = [("ash", "oak"), ("elm", "yew"), ("ash", "oak")]
    stream = joined(*(draw(rng, 400, (c, c + 1), names=names[i]) for i, c in enumerate((0, 2, 0))))
    for name, learnt in (("cbln", 2), ("ncm", 3)):
        learner, state = watched(stream, detect_tasks(shared_learner(name)))
        ended = learner.end_task(KEY, state)
        assert len(ended.memory.learnt.syllabus.tasks) == learnt
        assert len(ended.syllabus.tasks) == len(state.syllabus.tasks) == 2
        answers = nesyjax.answer(learner, KEY, state, stream.x[400:800], task=1)
        assert np.mean(answers.labels == stream.y[400:800]) > 0.95
        assert_same(answers, nesyjax.answer(learner, KEY, ended, stream.x[400:800], task=1))


def test_what_is_held_back_is_counted_bounded_and_not_lost():
    stream = draw(np.random.default_rng(5), 5025)
    learner, state = watched(stream, detect_tasks(shared_learner("ncm"), hold=2000))
    held = learner.footprint(state).stored_examples
    assert 1000 <= held <= 2000
    assert learner.boundaries(state)["found"] == []
    ended = learner.end_task(KEY, state)
    sizes = [sum(array.nbytes for array in learner.pack(each).values()) for each in (state, ended)]
    assert sizes[0] - sizes[1] >= stream.x[:held].nbytes
    whole = watched(stream, shared_learner("ncm"))[1]
    x = stream.x[:50]
    columns = whole.syllabus.indices(np.array(ended.syllabus.labels))  # in the order of arrival
    expected = shared_learner("ncm").predict(KEY, whole, x, 0)[:, columns]
    np.testing.assert_allclose(learner.predict(KEY, ended, x, 0), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["symbolic", "separate", "density"])
def test_it_goes_around_any_kind_of_learner(name):
    stream = nesyjax.online_stream(toy_stream(per_class=400), order=[0, 1, 0, 2], batch_size=None)
    (run,) = nesyjax.compare(detect_tasks(shared_learner(name)), stream, evaluate="final")
    assert run.final_accuracy > 0.97
    assert run.boundaries["placed"] == run.boundaries["true"] == [320, 960, 1280]
    assert run.boundaries["tasks"] == [0, 1, 0, 2]


def test_provisional_training_is_not_done_while_scoring(monkeypatch):
    events, inner = [], shared_learner("ncm")

    def task_info(state):
        events.append("learn")
        return {}

    def scoring(*arguments):
        events.clear()
        score = score_task(*arguments)
        assert events == []
        return score

    monkeypatch.setattr("nesyjax.evaluation.trial.score_task", scoring)
    stream = nesyjax.online_stream(toy_stream(per_class=400), every=500)
    counted = nesyjax.Learner(dataclasses.replace(inner.method, task_info=task_info))
    (run,) = nesyjax.compare(detect_tasks(counted), stream)
    assert run.curve[-1][1] > 0.97


def test_mistakes_name_their_cause():
    learner = detect_tasks(shared_learner("ncm"))
    state = learner.init(KEY, nesyjax.Spec(shape=(8,)))
    mistakes = {
        "needs a Learner": lambda: detect_tasks(nesyjax.ncm),
        "false_alarms must lie": lambda: detect_tasks(learner, false_alarms=0.05),
        "finds its tasks already": lambda: detect_tasks(learner),
        "hold must be": lambda: detect_tasks(learner, hold=10),
        "no task has been learnt": lambda: learner.predict(KEY, state, np.zeros((1, 8)), 0),
        r"expected \(8,\)": lambda: learner.learn(KEY, state, (np.zeros((1, 3)), [0])),
        "runs on the host": lambda: jax.jit(learner.learn)(KEY, state, (np.zeros((1, 8)), [0])),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()
