"""The steps of the methods with a reservoir, against softmax regression worked out in NumPy."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

import nesyjax
from nesyjax import Examples, InputError
from nesyjax.methods.replay.icarl import herd
from tests.toys import KEY, learn_all, small, toy_stream

RATE = 0.3
RNG = np.random.default_rng(0)
OLD = Examples(np.float32(RNG.normal(size=(1, 3))), np.array([0]))
NEW = Examples(np.float32(RNG.normal(size=(4, 3)) + OLD.x), np.array([1, 2, 1, 1]))


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


def gradient(w, examples, among=(0, 1, 2)):
    a = with_ones(examples.x)
    p = softmax(np.where(np.isin(range(3), among), a @ w.T, -np.inf), axis=1)
    return (p - np.eye(3)[examples.y]).T @ a / len(a)


def head(state):
    return np.float64(state.memory.training.progress.state.params["head"])


def one_replaying_step(name, **settings):
    """The first weights; and those before and after a step on NEW, when the buffer holds OLD."""
    learner = small(
        name, hidden=(), optimiser="sgd", learning_rate=RATE, unseen_labels=True, **settings
    )
    state = learner.init(KEY, nesyjax.Spec(shape=(3,), scenario="class", labels=(0, 1, 2)))
    state = learner.begin_task(KEY, state, [0])
    first = head(state)
    state = learner.end_task(KEY, learner.step(KEY, state, OLD)[0], OLD)
    state = learner.begin_task(KEY, state, [1, 2], size=9)
    return first, head(state), head(learner.step(KEY, state, NEW)[0])


def assert_step(before, after, expected):
    np.testing.assert_allclose((before - after) / RATE, expected, atol=1e-5)


def test_er_takes_one_mean_over_new_and_replayed_examples():
    first, w, after = one_replaying_step("er", reservoir=True, buffer_total=5)
    assert_step(first, w, gradient(first, OLD))  # an empty buffer adds nothing
    assert_step(w, after, gradient(w, Examples(*map(np.concatenate, zip(NEW, OLD, strict=True)))))


def test_derpp_replays_the_logits_from_before_their_step_and_the_labels():
    first, w, after = one_replaying_step("derpp", alpha=0.7, beta=0.4, replay_batch=3)
    a = with_ones(OLD.x)
    dark = 2 / 3 * (a @ (w - first).T).T @ a
    assert_step(first, w, gradient(first, OLD))
    assert_step(w, after, gradient(w, NEW) + 0.7 * dark + 0.4 * gradient(w, OLD))


def test_er_ace_leaves_old_classes_out_of_the_incoming_softmax_alone():
    _, w, after = one_replaying_step("er_ace")
    assert_step(w, after, gradient(w, NEW, among=(1, 2)) + gradient(w, OLD))


def test_er_ace_keeps_classes_that_have_not_come_in_the_incoming_softmax():
    first, w, _ = one_replaying_step("er_ace")
    assert_step(first, w, gradient(first, OLD))


def test_padding_is_never_stored():
    learner = small("er", hidden=(), reservoir=True, buffer_total=5)
    state = learner.begin_task(KEY, learner.init(KEY, nesyjax.Spec(shape=(3,))), [1, 2])
    state, _ = learner.step(KEY, state, (NEW.x, np.array([-1, 1, -1, 0])))
    np.testing.assert_array_equal(
        learner.end_task(KEY, state).memory.kept.examples().x, NEW.x[1::2]
    )


def test_agem_takes_out_the_part_that_opposes_the_replayed_gradient():
    first, w, after = one_replaying_step("agem")
    g, r = gradient(w, NEW), gradient(w, OLD)
    assert np.vdot(g, r) < 0
    assert_step(first, w, gradient(first, OLD))
    assert_step(w, after, g - np.vdot(g, r) / np.vdot(r, r) * r)


def test_icarl_distils_old_outputs_and_weighs_exemplars_as_one_set_with_the_task():
    _, w, after = one_replaying_step("icarl")

    def binary(examples):
        a = with_ones(examples.x)
        errors = (expit(a @ w.T) - np.eye(3)[examples.y]) * [0, 1, 1]  # the teacher is still w
        return errors.T @ a / errors.size

    assert_step(w, after, 0.9 * binary(NEW) + 0.1 * binary(OLD))


def test_herding_is_the_greedy_choice_of_its_paper():
    features, chosen = np.random.default_rng(1).normal(size=(30, 4)), []
    for _ in range(12):
        gaps = [features[[*chosen, row]].mean(axis=0) - features.mean(axis=0) for row in range(30)]
        chosen.append(next(r for r in np.argsort(np.linalg.norm(gaps, axis=1)) if r not in chosen))
    assert herd(features, 12) == chosen
    assert sorted(herd(features[:3], 12)) == [0, 1, 2]


def test_icarl_keeps_the_first_exemplars_and_answers_with_their_nearest_mean():
    learner, stream = small("icarl", hidden=(), steps=1, buffer_total=13), toy_stream()
    stream = stream.for_scenario("class")
    early, late = (learn_all(learner, stream, tasks) for tasks in (1, 3))
    first, last = (state.memory.kept["exemplars"].items for state in (early, late))
    assert learner.footprint(late).stored_examples == 12
    np.testing.assert_array_equal(last["x"][:4], first["x"][[0, 1, 6, 7]])

    def unit(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    x = np.random.default_rng(0).normal(size=(50, 8))
    means = unit(unit(last["x"][:12]).reshape(6, 2, 8).mean(axis=1))
    nearest = np.linalg.norm(unit(x)[:, None] - means, axis=2).argmin(axis=1)
    np.testing.assert_array_equal(learner.apply(KEY, late, x).log_probs.argmax(axis=1), nearest)
    with pytest.raises(InputError, match=r"buffer_total of \d, for one of each class"):
        learn_all(small("icarl", hidden=(), steps=1, buffer_total=1), stream)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"reservoir": True}, "buffer_total"), ({"replay_batch": 4}, "reservoir=True")],
)
def test_settings_of_er_that_go_together_say_so(settings, message):
    with pytest.raises(InputError, match=message):
        nesyjax.er(**settings)


@pytest.mark.parametrize(
    ("scheme", "variance"),
    [("lecun", lambda i, o: 1 / i), ("xavier", lambda i, o: 2 / (i + o))],
)
def test_first_weights_have_their_schemes_variance(scheme, variance):
    learner = nesyjax.finetune(hidden=(200,), init_scheme=scheme)
    state = learner.init(KEY, nesyjax.Spec(shape=(50,), scenario="class", labels=range(64)))
    params = learner.begin_task(KEY, state, range(64)).memory.training.progress.state.params
    layers = params["body"]["Dense_0"]["kernel"], params["head"][:, :-1]
    for weights, fans in zip(layers, itertools.pairwise((50, 200, 64)), strict=True):
        assert np.var(weights) == pytest.approx(variance(*fans), rel=0.05)
