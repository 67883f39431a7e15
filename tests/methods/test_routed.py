"""`density`, and the two methods that join a generative model with CBLN's networks."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nesyjax
from nesyjax import Mixture, compare
from nesyjax.core.evidence import fit_inverse_temperatures
from nesyjax.data.streams.splits import hold_out
from nesyjax.methods.routed.experts import cap_components
from tests.toys import KEY, as_percepts, blobs, learn_all, shared_learner, toy_stream

NEW = ["density", "cbln_routed", "symbolic_soft", "nesy_cbln"]


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("table", ["wine", "digits"])
@pytest.mark.slow
def test_density_is_near_an_mlp_on_unscaled_tables(table):
    data = nesyjax.Examples(*getattr(datasets, f"load_{table}")(return_X_y=True))
    train, test = hold_out(data, 0.3, seed=0)
    mlp = make_pipeline(StandardScaler(), MLPClassifier(random_state=0, max_iter=100))
    labels = np.unique(data.y).tolist()
    stream = nesyjax.stream_from_arrays(
        *train, *test, tasks=[labels[i : i + 2] for i in labels[::2]]
    )
    learner = nesyjax.density()
    found = nesyjax.classify(learner, KEY, learn_all(learner, stream), test.x)
    assert np.mean(found == test.y) > mlp.fit(*train).score(*test) - 0.05


@pytest.mark.parametrize("name", NEW)
@pytest.mark.slow
def test_answers_need_no_task_and_flag_what_was_never_learnt(name):
    learner, stream = shared_learner(name), toy_stream()
    state, (x, y) = learn_all(learner, stream, tasks=2), blobs(range(6), seed=5)
    answers = nesyjax.answer(learner, KEY, state, as_percepts(x))
    known = y < 4
    np.testing.assert_array_equal(answers.labels[known], y[known])
    np.testing.assert_array_equal(answers.tasks[known], y[known] // 2)
    assert answers.confidence[known].min() > 0.8
    assert answers.novel[~known].all()
    assert answers.novel[known].mean() < 0.05
    assert learner.footprint(state).stored_examples == 0


@pytest.mark.slow
def test_a_small_class_is_learnt_and_leaves_novelty_alone():
    (x, y), _ = nesyjax.load_mnist()
    learner, (later, truth) = nesyjax.density(), (x[-1000:], y[-1000:])
    state = learner.init(KEY, nesyjax.Spec(shape=x.shape[1:], kind="image", scenario="class"))
    for rows in (np.flatnonzero(y < 4)[:800], np.flatnonzero(y == 5)[:15]):
        state, _ = learner.learn(KEY, state, (x[rows], y[rows]))
    answers = nesyjax.answer(learner, KEY, state, later)
    assert np.mean(answers.labels[truth == 5] == 5) > 0.35
    assert answers.novel[truth > 5].mean() > 0.3


@pytest.mark.slow
def test_later_tasks_do_not_make_an_old_class_novel():
    rng, learner = np.random.default_rng(0), nesyjax.density(rank=20)
    state = learner.init(KEY, nesyjax.Spec(shape=(100,), scenario="class"))
    for label, spread in enumerate([1, 0.3, 0.3, 0.3]):
        task = rng.normal(5 * label, spread, (400, 100)), np.full(400, label)
        state, _ = learner.learn(KEY, state, task)
    assert np.mean(learner.novelty(KEY, state, rng.normal(size=(500, 100))) > 0) < 0.03


def test_answers_of_a_method_without_novelty():
    learner, stream = nesyjax.slda(), toy_stream()
    state, (x, y) = learn_all(learner, stream), stream[1].test
    for told in ({"task": 1}, {"pooled": True}, {}):
        answers = nesyjax.answer(learner, KEY, state, x, **told)
        assert (answers.labels.tolist(), set(answers.tasks)) == (y.tolist(), {1})
        assert answers.novel is None


@pytest.mark.parametrize("name", ["density", "cbln_routed"])
@pytest.mark.slow
def test_tasks_of_one_class_each(name):
    x, y = blobs(range(6))
    mixed = nesyjax.stream_from_arrays(as_percepts(x), y, tasks=[[0], [1, 2], [3], [4, 5]])
    assert compare(shared_learner(name), mixed, scenarios="class")[0].a_all == 1


@pytest.mark.slow
def test_the_network_decides_what_the_graph_cannot_see():
    x, y = blobs(range(6))
    scenes = as_percepts(np.eye(8)[y // 2])._replace(features=x)
    stream = nesyjax.stream_from_arrays(scenes, y)
    learners = [shared_learner("symbolic_soft"), shared_learner("nesy_cbln")]
    graph, both = compare(learners, stream, scenarios="class")
    assert (graph.a_all, both.a_all) == (0.5, 1)


@pytest.mark.slow
def test_a_task_too_small_to_hold_out_examples_takes_the_prior():
    x, y = blobs(range(2), per_class=3)
    learner = shared_learner("nesy_cbln")
    state, _ = learner.learn(KEY, learner.init(KEY, toy_stream().spec), (as_percepts(x), y))
    assert state.memory.inverse_temperatures.tolist() == [[1, 0.5]]


def test_inverse_temperatures_trust_each_expert_as_far_as_it_earns():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 2, (2, 4000, 3))
    targets = (0.5 * first + 1.25 * second + rng.gumbel(size=first.shape)).argmax(axis=1)
    assert fit_inverse_temperatures(first, second, targets).tolist() == [0.5, 1.25]
    assert fit_inverse_temperatures(first, second, first.argmax(axis=1))[1] == 0


def test_a_full_weight_joins_the_pair_that_moves_its_tasks_least():
    mean = np.array([[0.0, 0, 0], [0, 0, 5], [1, 0, 9], [2.1, 3, 5]])
    owner = np.array([[0, 0, 0], [0, 0, 1], [2, 0, 2], [3, 3, 1]])
    found = cap_components(Mixture(mean, np.ones((4, 3)), owner), 2)
    # In the first weight, 0 and 1 are nearer than 1 and 2.1, but two tasks share 0.
    np.testing.assert_allclose(found.mean.T, [[0, 0, 1.55, 1.55], [0, 0, 0, 3], [0, *[19 / 3] * 3]])
    np.testing.assert_array_equal(found.owner.T, [[0, 0, 2, 2], [0, 0, 0, 3], [0, 1, 1, 1]])
    np.testing.assert_allclose(found.deviation[2:, 0], np.hypot(1, 0.55))
