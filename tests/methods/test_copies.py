"""Neither repeated examples nor easier tasks make familiar ones novel."""

import numpy as np
import pytest

import nesyjax
from nesyjax.core.copies import find_originals
from nesyjax.core.evidence import held_out
from nesyjax.storage.arrays import decode_json, encode_json
from tests.toys import KEY

MOST_FLAGGED = 0.07
MOST_OF_A_SMALL_CLASS = 0.1  # under 60 examples, its limit is narrowed
WIDTH = 60  # more than a class has rows, so that a fit knows its own far better than new ones
DENSITY = nesyjax.density()
ROUTED = nesyjax.cbln_routed(hidden=(4,), steps=10)
on_rows = pytest.mark.parametrize(
    "learner", [DENSITY, pytest.param(ROUTED, marks=pytest.mark.slow)], ids=lambda each: each.name
)


def rows(count, seed, spread=1.0, labels=(0, 1)):
    y = np.resize(labels, count)
    return 3 * np.eye(WIDTH)[y] + np.random.default_rng(seed).normal(0, spread, (count, WIDTH)), y


def pick(task, indices):
    return task[0][indices], task[1][indices]


def learnt(learner, *tasks):
    state = learner.init(KEY, nesyjax.Spec(shape=(WIDTH,), scenario="class"))
    for task in tasks:
        state, _ = learner.learn(KEY, state, task)
    return state


def flagged(learner, state, spread=1.0, labels=(0, 1)):
    return np.mean(learner.novelty(KEY, state, rows(400, 99, spread, labels)[0]) > 0)


def test_a_copy_has_the_values_and_the_label_of_its_original():
    x, y = pick(rows(4, 0), [0, 1, 2, 3, 2, 0, 0])
    y[-1] = 1
    assert find_originals(x, y).tolist() == [0, 1, 2, 3, 2, 0, 6]


def test_rows_that_repeat_by_chance_are_no_copies():
    x = np.random.default_rng(0).integers(3, size=(300, 4))
    np.testing.assert_array_equal(find_originals(x, np.zeros(300, int)), np.arange(300))


def test_copies_are_held_out_together_and_tested_once():
    task = rows(40, 0)
    once, twice = held_out(KEY, *task), held_out(KEY, *pick(task, np.arange(80) % 40))
    np.testing.assert_array_equal(twice.hidden, np.tile(once.hidden, 2))
    np.testing.assert_array_equal(np.flatnonzero(twice.tested), np.flatnonzero(once.tested))


@on_rows
@pytest.mark.parametrize(
    "files",
    [[np.arange(240) % 60], [np.arange(60)] * 3, [np.arange(60), np.arange(2, 62)]],
    ids=["copied", "again", "overlapping"],
)
def test_repeated_rows_make_no_familiar_ones_novel(learner, files):
    state = learnt(learner, *(pick(rows(62, 0), each) for each in files))
    assert flagged(learner, state) <= MOST_FLAGGED
    assert flagged(learner, state, spread=2) > 0.9


def test_a_repeated_row_counts_in_the_fit_and_takes_no_room():
    task = rows(60, 0)
    x, y = pick(task, np.append(np.arange(60), [0] * 10))
    memory = learnt(DENSITY, (x, y), task).memory
    assert memory.subspaces.counts.tolist() == [70, 60]
    mean = np.vstack([x[y == 0], task[0][task[1] == 0]]).mean(axis=0)
    np.testing.assert_allclose(memory.subspaces.means[0], memory.scaling(mean[None])[0], atol=1e-5)


def test_copies_do_not_make_the_guessed_limit_of_a_small_class_trusted():
    small = pick(rows(30, 1, labels=(2, 3)), np.arange(150) % 30)
    assert flagged(DENSITY, learnt(DENSITY, rows(400, 0), small), spread=1.7) > 0.8


@on_rows
@pytest.mark.parametrize("labels", [(0, 1), (2, 3)], ids=["same classes", "other classes"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("count", "most"), [(120, MOST_FLAGGED), (80, MOST_OF_A_SMALL_CLASS)])
def test_easy_tasks_leave_a_hard_one_familiar(learner, labels, order, count, most):
    tasks = [rows(count, 0), rows(400, 1, 0.6, labels), rows(400, 2, 0.6, labels)]
    state = learnt(learner, *tasks[::order])
    assert flagged(learner, state) <= most
    assert flagged(learner, state, 0.6, labels) <= MOST_FLAGGED
    assert flagged(learner, state, spread=2) > 0.9


def test_a_state_that_was_stored_without_mean_shares_keeps_its_narrow_limits():
    state = learnt(DENSITY, rows(400, 0, 0.6), rows(80, 1, labels=(2, 3)))
    arrays = DENSITY.pack(state)
    assert flagged(DENSITY, DENSITY.unpack(arrays), labels=(2, 3)) <= MOST_FLAGGED
    del arrays["memory/mean_shares"]
    arrays["syllabus"] = encode_json(decode_json(arrays["syllabus"]) | {"format": 2})
    narrowest = np.minimum(state.memory.limits, state.memory.limits[:2].min())
    limits = np.append(state.memory.limits[:2], narrowest[2:])
    capped = state._replace(memory=state.memory._replace(limits=limits))
    x, _ = rows(50, 2, labels=(2, 3))
    found, expected = (DENSITY.novelty(KEY, each, x) for each in (DENSITY.unpack(arrays), capped))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def scenes(count, seed):
    layouts = np.random.default_rng(0).uniform(0, 100, (2, 4, 2))
    y = np.arange(count) % 2
    places = layouts[y] + np.random.default_rng(seed).normal(0, 4, (count, 4, 2))
    return [
        {"objects": [{"x": a, "y": b} for a, b in each]} for each in places.tolist()
    ], y.tolist()


@pytest.mark.parametrize(
    "learner",
    [nesyjax.symbolic_soft(), pytest.param(nesyjax.nesy_cbln(steps=10), marks=pytest.mark.slow)],
    ids=lambda each: each.name,
)
def test_copied_scenes_make_no_familiar_ones_novel(learner):
    (x, y), (asked, _) = scenes(10, 1), scenes(200, 2)
    once, often = (nesyjax.Model(learner).learn(x * k, y * k).predict(asked).novel for k in (1, 4))
    np.testing.assert_array_equal(often, once)
    assert often.mean() <= MOST_FLAGGED


def test_a_repeated_scene_draws_its_prototype_nearer():
    x, y = scenes(20, 1)
    models = (nesyjax.Model("symbolic_soft").learn(x + x[:1] * k, y + y[:1] * k) for k in (0, 30))
    once, often = (each.learnt.state.memory for each in models)
    assert often.counts.tolist() == [40, 10]
    own = np.array([[each["x"], each["y"]] for each in x[0]["objects"]])

    def error(memory):
        mean = memory.prototypes.mean[0].reshape(-1, 2) * memory.unit
        return np.abs(np.sort(mean - mean.mean(0), 0) - np.sort(own - own.mean(0), 0)).mean()

    assert error(often) < error(once) / 2
