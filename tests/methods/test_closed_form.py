"""Closed-form methods, step by step and under JAX's transformations."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import nesyjax
from nesyjax import Examples, Spec
from nesyjax.methods.closed_form import class_densities
from nesyjax.methods.routed import symbolic_soft
from tests.toys import KEY, blobs, learn_all, shared_learner, toy_stream

both = pytest.mark.parametrize("name", ["slda", "density"])


def scanned(learner, state, x, y, size=10):
    def step(state, batch):
        return learner.step(KEY, state, batch)

    batches = Examples(x.reshape(-1, size, *x.shape[1:]), y.reshape(-1, size))
    return jax.lax.scan(step, state, batches)[0]


def begun(learner, labels, shape=(8,), kind="vector"):
    spec = Spec(shape=shape, kind=kind, scenario="class")
    return learner.begin_task(KEY, learner.init(KEY, spec), labels)


@pytest.mark.slow
def test_two_tasks_of_density_run_under_jit_and_vmap():
    learner = shared_learner("density")
    x, y = blobs(range(5))

    def run(key):
        noisy = x + 0.1 * jax.random.normal(key, x.shape)
        state = scanned(learner, begun(learner, [0, 1]), noisy[:80], y[:80])
        first = learner.apply(key, state, x[:80])
        state = scanned(learner, learner.begin_task(key, state, [2, 3, 4]), noisy[80:], y[80:])
        return first, learner.apply(key, state, x)

    first, second = jax.jit(jax.vmap(run))(jax.random.split(KEY, 2))
    assert (first.log_probs.argmax(axis=2) == y[:80]).all()
    assert (second.log_probs.argmax(axis=2) == y).all()
    assert (second.task_scores.argmax(axis=1) == (y > 1)).all()


@pytest.mark.parametrize(("kind", "shape"), [("image", (6, 6)), ("series", (12,))])
@pytest.mark.slow
def test_density_has_finite_gradients_on_flat_input_and_exports_for_any_batch_size(kind, shape):
    learner = shared_learner("density", rank=4)
    x = np.random.default_rng(0).random((20, *shape), np.float32)
    x[0] = 0
    batch = Examples(x, np.arange(20) % 2)
    state, _ = learner.step(KEY, begun(learner, [0, 1, 2], shape, kind), batch)
    ended = learner.end_task(KEY, state)

    def log_probs(x):
        return learner.apply(KEY, ended, x).log_probs

    gradient = jax.jit(jax.grad(lambda x: log_probs(x)[:, 0].sum()))(x)
    assert np.isfinite(gradient).all()
    assert gradient.any()
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *shape), np.float32)
    export = functools.partial(jax.export.export, platforms=["cuda", "tpu"])
    assert export(jax.jit(log_probs))(rows).out_avals[0].shape == (rows.shape[0], 3)
    export(jax.jit(learner.step))(KEY, state, batch)


@both
@pytest.mark.slow
def test_a_class_has_no_probability_before_its_first_example(name):
    learner = shared_learner(name)
    x, y = blobs(range(2))
    state = begun(learner, [0, 1, 2])
    np.testing.assert_allclose(np.exp(learner.apply(KEY, state, x).log_probs), 1 / 3, rtol=1e-5)
    state, _ = learner.step(KEY, state, (x, y))
    for each in (state, learner.end_task(KEY, state), learner.end_task(KEY, state, (x, y))):
        probabilities = learner.predict(KEY, each, x, 0)
        np.testing.assert_allclose(probabilities, np.eye(3)[y], atol=0.05)
        assert not probabilities[:, 2].any()


@pytest.mark.slow
def test_slda_is_lda_in_the_middle_of_a_task():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 20  # more classes than get a second, exact score
    x = (rng.normal(size=(20, 8))[y] + rng.normal(size=(600, 8))).astype(np.float32)
    learner = nesyjax.slda(shrinkage=1e-9)
    state = scanned(learner, begun(learner, range(20)), x, y)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)
    np.testing.assert_allclose(np.exp(learner.apply(KEY, state, x).log_probs), expected, atol=1e-4)


@pytest.mark.slow
def test_slda_in_float32_bears_offsets_far_classes_and_copied_columns():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 4
    cue = 100 * (rng.normal(size=400) + y % 2)
    x = np.stack([cue, cue, 1e5 + rng.normal(size=400), 100 * (y // 2)], axis=1).astype(np.float32)
    learner = nesyjax.slda()
    state, _ = learner.learn(KEY, learner.init(KEY, Spec(shape=(4,), scenario="class")), (x, y))
    means = np.stack([x[y == each].mean(axis=0, dtype=float) for each in range(4)])
    covariance = (1 - 1e-4) * np.cov((x - means[y]).T, bias=True) + 1e-4 * np.eye(4)
    offsets = x[:, None] - means.astype(np.float32)  # as they are stored
    expected = softmax(-(offsets @ np.linalg.inv(covariance) * offsets).sum(axis=2) / 2, axis=1)
    for each in (state, learner.unpack(learner.pack(state))):
        np.testing.assert_allclose(learner.predict(KEY, each, x, None), expected, atol=2e-3)


def test_the_running_density_of_an_unscaled_table_is_the_exact_fit():
    learner = shared_learner("density")
    x, y = blobs(range(2), per_class=200)
    x = (1000 + x * 3.0 ** np.arange(8)).astype(np.float32)
    state = scanned(learner, begun(learner, [0, 1]), x, y, size=1)
    running = learner.end_task(KEY, state)
    exact = learner.end_task(KEY, state, (x, y))
    np.testing.assert_allclose(running.memory.scaling, exact.memory.scaling, rtol=1e-5)
    for field in ("counts", "means", "variances", "traces"):
        found, expected = (getattr(each.memory.subspaces, field) for each in (running, exact))
        np.testing.assert_allclose(found, expected, rtol=2e-3)
    assert np.mean(learner.novelty(KEY, running, x) > 0) < 0.02
    assert (learner.novelty(KEY, running, x[:, ::-1]) > 0).mean() > 0.95


@pytest.mark.parametrize("task", [None, 1])
@pytest.mark.parametrize("name", ["density", "cbln_routed", "symbolic_soft", "nesy_cbln"])
def test_answer_is_one_pass_that_agrees_with_the_separate_calls(name, task, monkeypatch):
    learner, stream = shared_learner(name), toy_stream().for_scenario("class")
    state = learn_all(learner, stream, tasks=2)
    x = jax.tree.map(lambda *parts: np.concatenate(parts), *(each.test.x for each in stream))
    calls = []
    for module, costly in [
        (class_densities, "density_features"),
        (symbolic_soft, "log_likelihoods"),
    ]:
        real = getattr(module, costly)
        monkeypatch.setattr(module, costly, lambda *a, real=real: calls.append(1) or real(*a))
    answers = nesyjax.answer(learner, KEY, state, x, task=task)
    assert len(calls) == (1 if task is None else 2)  # novelty needs all tasks
    separate = learner.predict(KEY, state, x, task)
    np.testing.assert_allclose(answers.confidence, separate.max(axis=1), atol=1e-3)
    np.testing.assert_array_equal(answers.novel, learner.novelty(KEY, state, x) > 0)
