import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_moons
from sklearn.neighbors import NearestCentroid

import nesyjax
from nesyjax import InputError
from nesyjax.statistics import ridge
from tests.toys import KEY, blobs, shared_learner

LEARNER = shared_learner("analytic")
SEEDED = settings(max_examples=4, deadline=None, derandomize=True, database=None)


def learnt(*tasks, learner=LEARNER, state=None):
    spec = nesyjax.Spec(shape=tasks[0][0].shape[1:], scenario="class", tasks=1, task_classes=16)
    state = state or learner.init(KEY, spec)
    for task in tasks:
        state, _ = learner.learn(KEY, state, task)
    return state


def class_scores(state, x):
    """Before the temperature, with a column for each label in rising order."""
    posterior = state.memory.solution
    scores = ridge.predict(posterior, LEARNER.embed(state, x)).regressions * posterior.gains
    return np.asarray(scores)[:, np.argsort(state.syllabus.labels)]


def accuracy(state, x, y, learner=LEARNER):
    return (nesyjax.classify(learner, KEY, state, x) == y).mean()


@functools.cache
def overlapping():
    """A state whose feature map is fixed, and more examples than one batch holds."""
    x, y = blobs(range(5), 300)
    x += np.random.default_rng(1).normal(0, 1.5, x.shape).astype(np.float32)
    return learnt((x[:50], y[:50])), x[50:], y[50:]


@functools.cache
def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order].astype(np.float32), y[order]
    return x[:1200], y[:1200], x[1200:], y[1200:]


@SEEDED
@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.booleans())
def test_order_and_batching_change_no_score(seed, calls, by_class):
    first, x, y = overlapping()
    rng = np.random.default_rng(seed)
    order = np.argsort(rng.permutation(5)[y]) if by_class else rng.permutation(len(y))
    parts = np.split(order, np.sort(rng.choice(np.arange(1, len(y)), calls - 1, replace=False)))
    stepwise = learnt(*((x[rows], y[rows]) for rows in parts), state=first)
    at_once = learnt((x, y), state=first)
    np.testing.assert_allclose(class_scores(stepwise, x), class_scores(at_once, x), atol=2e-3)


@pytest.mark.slow
@SEEDED
@given(st.integers(0, 2**32 - 1), st.booleans())
def test_unlearn_undoes_learn(seed, new_class):
    first, x, y = overlapping()
    rng = np.random.default_rng(seed)
    extra = rng.random(len(y)) < rng.uniform(0.1, 0.9)
    extra = y == 4 if new_class else extra
    before = learnt((x[~extra], y[~extra]), state=first)
    after = LEARNER.unlearn(learnt((x[extra], y[extra]), state=before), (x[extra], y[extra]))
    assert after.syllabus.labels == before.syllabus.labels
    np.testing.assert_allclose(class_scores(after, x), class_scores(before, x), atol=2e-3)


def test_what_was_never_learnt_cannot_be_taken_out():
    x, y = blobs(range(3))
    state = learnt((x, y))
    for examples, cause in [
        ((x[:1], [7]), "has not been learnt"),
        ((x[[0, 0]], [0, 0]), "1 were not learnt with this label, or not as often"),
        ((x[:1], [1]), "not all among those learnt"),
        ((x[:1] + 1e-3, [0]), "not all among those learnt"),
        ((x[40:80], [0] * 40), "not all among those learnt"),
        ((x, y), "no class would be left"),
    ]:
        with pytest.raises(InputError, match=cause):
            LEARNER.unlearn(state, examples)


def test_a_forgotten_class_is_never_the_answer_and_can_be_learnt_again():
    x, y = blobs(["a", "b", "c"])
    state = LEARNER.forget(learnt((x[:40], y[:40]), (x[40:], y[40:])), "a")
    assert (state.syllabus.labels, state.syllabus.tasks) == (("b", "c"), ((0, 1),))
    assert accuracy(state, x[40:], y[40:]) == 1
    assert accuracy(learnt((x[:40], y[:40]), state=state), x, y) == 1


@pytest.mark.slow
def test_with_a_half_life_swapped_labels_are_learnt_anew():
    x, y = blobs(range(3), 100)
    swapped = np.array([1, 0, 2])[y]
    shuffled = np.random.default_rng(0).permutation(len(y))
    tasks = [(x[shuffled], y[shuffled])] * 3 + [(x[shuffled], swapped[shuffled])]
    fading = shared_learner("analytic", half_life=100)
    assert accuracy(learnt(*tasks, learner=fading), x, swapped, fading) == 1
    assert accuracy(learnt(*tasks), x, swapped) < 0.4


def test_weights_halve_with_every_half_life_however_the_calls_are_cut():
    x, y = blobs(range(3))
    fading = shared_learner("analytic", half_life=100)
    weights = 0.5 ** (np.arange(len(y))[::-1] / 100)
    for cuts in ([], [7, 90]):
        state = learnt(*zip(np.split(x, cuts), np.split(y, cuts), strict=True), learner=fading)
        np.testing.assert_allclose(
            state.memory.statistics.counts[:3], np.bincount(y, weights), rtol=1e-4
        )


def test_it_learns_a_curved_boundary_from_one_class_at_a_time():
    x, y = make_moons(800, noise=0.1, random_state=0)
    x = np.pad(x, [(0, 0), (0, 6)]).astype(np.float32)
    state = learnt(
        *((x[:400][y[:400] == each], [each] * (y[:400] == each).sum()) for each in (0, 1))
    )
    assert accuracy(state, x[400:], y[400:]) > 0.98


def test_small_classes_are_found_as_often_as_by_class_means():
    x, y, x_test, y_test = digits()
    kept = (y < 8) | np.isin(np.arange(len(y)), [np.flatnonzero(y == c)[:5] for c in (8, 9)])
    state = learnt((x[kept], y[kept]))
    few = y_test >= 8
    control = NearestCentroid().fit(x[kept] + np.eye(kept.sum(), 64) * 1e-3, y[kept])
    assert (
        accuracy(state, x_test[few], y_test[few]) >= control.score(x_test[few], y_test[few]) - 0.1
    )
    assert accuracy(state, x_test[~few], y_test[~few]) > 0.95


@pytest.mark.parametrize("calls", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_confidence_novelty_and_size_do_not_depend_on_the_calls(calls):
    x, y, x_test, y_test = digits()
    parts = np.array_split(np.flatnonzero(y < 8), calls)
    state = learnt(*((x[rows], y[rows]) for rows in parts))
    known = nesyjax.answer(LEARNER, KEY, state, x_test[y_test < 8])
    right = known.labels == y_test[y_test < 8]
    assert known.confidence.mean() == pytest.approx(right.mean(), abs=0.02)
    assert known.novel.mean() < 0.06
    noise = np.random.default_rng(0).uniform(0, 16, (100, 64))
    assert nesyjax.answer(LEARNER, KEY, state, noise).novel.mean() > 0.9
    sizes = [
        sum(a.nbytes for a in LEARNER.pack(s).values())
        for s in (state, learnt((x[y < 8], y[y < 8])))
    ]
    assert sizes[0] < 1.01 * sizes[1]


@pytest.mark.parametrize("bad", [{"width": 100}, {"width": 2**20}, {"half_life": 0}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        nesyjax.analytic(**bad)


def test_confidence_and_novelty_recover_when_a_bad_batch_or_a_class_is_taken_out():
    x, y = blobs(range(4), 250)
    x += np.random.default_rng(1).normal(0, 0.9, x.shape).astype(np.float32)
    good, fresh, bad = (x[::2], y[::2]), x[1::2], (x, np.random.default_rng(2).permutation(y))
    answers = nesyjax.answer(LEARNER, KEY, LEARNER.unlearn(learnt(good, bad), bad), fresh)
    assert answers.confidence.mean() == pytest.approx(np.mean(answers.labels == y[1::2]), abs=0.05)
    assert answers.novel.mean() < 0.05
    fewer = LEARNER.forget(LEARNER.forget(learnt(good), 2), 3)
    assert nesyjax.answer(LEARNER, KEY, fewer, fresh[y[1::2] < 2]).novel.mean() < 0.05


@pytest.mark.slow
def test_an_embedding_gets_ridge_regression_on_its_direction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6))
    y = (x[:, 0] * x[:, 1] > 0).astype(int)  # which no linear model can learn
    learner, key = nesyjax.analytic(embedding=True, width=256), KEY
    state, _ = learner.learn(key, learner.init(key, nesyjax.Spec(shape=(6,))), (x[:150], y[:150]))
    found = learner.predict(key, state, x[150:], 0)
    assert np.mean(found.argmax(axis=1) == y[150:]) > 0.75
    np.testing.assert_allclose(learner.predict(key, state, 7 * x[150:], 0), found, atol=1e-3)
