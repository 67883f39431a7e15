"""The mathematics of each baseline against a plain reference, and faults met in other libraries."""

import dataclasses
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import nesyjax
from nesyjax.methods.regularisation.imm import drop_transfer
from nesyjax.methods.regularisation.lwf import distillation
from nesyjax.methods.replay.gem import project
from nesyjax.nets.network import Network
from nesyjax.training.buffer import class_balanced
from nesyjax.training.contexts import Batch
from nesyjax.training.fisher import make_fisher
from tests.toys import KEY, assert_same, blobs, learn_all, shared_learner, small, toy_stream

RATE, STEPS = 0.2, 12


class Linear:
    """Softmax regression on three tasks, by full-batch descent in NumPy, one formula at a time."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.x = np.float32(rng.normal(size=(3, 12, 4)))
        self.y = np.array([rng.permutation(np.arange(12) % 3) for _ in range(3)])
        tasks = [[(x, y)] * 2 for x, y in zip(self.x, self.y, strict=True)]
        self.stream = nesyjax.stream_from_tasks(tasks).for_scenario("domain")
        self.inputs = np.concatenate([self.x, np.ones((3, 12, 1))], axis=2)
        self.first = self.weights("finetune", tasks=1)

    def state(self, name, tasks=3, **settings):
        plain = {"hidden": (), "optimiser": "sgd", "learning_rate": RATE, "steps": STEPS}
        return learn_all(small(name, **plain, batch_size=12, **settings), self.stream, tasks)

    def weights(self, name, tasks=3, **settings):
        return np.float64(self.state(name, tasks, **settings).memory.params["head"])

    def gradient(self, w, task, targets=None, temperature=1):
        a = self.inputs[task]
        targets = np.eye(3)[self.y[task]] if targets is None else targets
        return temperature * (softmax(a @ w.T / temperature, axis=1) - targets).T @ a / 12

    def fisher(self, w, task, true_labels=False):
        p = softmax(self.inputs[task] @ w.T, axis=1)
        if true_labels:
            own = np.eye(3)[self.y[task]]
            return (p[own > 0, None] * (own - p) ** 2).T @ self.inputs[task] ** 2 / 12
        return (p * (1 - p)).T @ self.inputs[task] ** 2 / 12

    def descend(self, w, gradient):
        for _ in range(STEPS):
            w = w - RATE * gradient(w)
        return w


@pytest.fixture(scope="module")
def linear():
    with jax.default_matmul_precision("highest"):
        yield Linear()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_ewc_equals_one_penalty_for_each_old_task(linear):
    solutions = [linear.first]
    for task in (1, 2):
        old = [(linear.fisher(w, t), w) for t, w in enumerate(solutions)]

        def gradient(w, task=task, old=old):
            return linear.gradient(w, task) + sum(3 * f * (w - anchor) for f, anchor in old)

        solutions.append(linear.descend(solutions[-1], gradient))
    assert_close(linear.weights("ewc", strength=3), solutions[-1])


@pytest.mark.parametrize("true_labels", [False, True])
def test_online_ewc_has_one_anchor_and_a_fisher_information_that_decays(linear, true_labels):
    w, total = linear.first, 0
    for task in (1, 2):
        total = 0.6 * total + linear.fisher(w, task - 1, true_labels)
        w = linear.descend(
            w, lambda v, a=w, f=total, t=task: linear.gradient(v, t) + 3 * f * (v - a)
        )
    assert_close(linear.weights("online_ewc", strength=3, decay=0.6, true_labels=true_labels), w)


def test_si_integrates_the_gradient_of_the_task_loss_alone(linear):
    w, omega = linear.first, np.float64(linear.state("si", 1).memory.kept["head"])
    assert omega.max() > 0.05
    for task in (1, 2):
        anchor, path = w, 0
        for _ in range(STEPS):
            step = -RATE * (linear.gradient(w, task) + 2 * 2 * omega * (w - anchor))
            path, w = path - linear.gradient(w, task) * step, w + step
        omega = np.maximum(omega + path / ((w - anchor) ** 2 + 0.1), 0)
    memory = linear.state("si", strength=2).memory
    assert_close(memory.params["head"], w)
    assert_close(memory.kept["head"], omega)


def test_lwf_weighs_the_task_and_the_teacher(linear):
    w = linear.first
    for task in (1, 2):
        soft = softmax(linear.inputs[task] @ w.T / 2, axis=1)

        def gradient(w, task=task, soft=soft):
            return (linear.gradient(w, task) + task * linear.gradient(w, task, soft, 2)) / (
                task + 1
            )

        w = linear.descend(w, gradient)
    assert_close(linear.weights("lwf"), w)


def test_er_weighs_the_task_and_the_buffer(linear):
    both = linear.descend(
        linear.first, lambda w: (linear.gradient(w, 1) + linear.gradient(w, 0)) / 2
    )
    assert_close(linear.weights("er", tasks=2), both)


def nearest_allowed(gradient, old):
    """The primal problem, by a general solver."""
    constraint = {"type": "ineq", "fun": lambda g: old @ g}
    options = {"constraints": constraint, "tol": 1e-14, "method": "SLSQP"}
    return minimize(lambda g: ((g - gradient) ** 2).sum(), gradient, **options).x


def test_gem_takes_the_nearest_step_that_raises_no_old_loss(linear):
    w = linear.first
    for task in (1, 2):

        def gradient(w, task=task):
            old = np.array([linear.gradient(w, t).ravel() for t in range(task)])
            return nearest_allowed(linear.gradient(w, task).ravel(), old).reshape(w.shape)

        w = linear.descend(w, gradient)
    assert_close(linear.weights("gem", margin=0), w)
    assert np.abs(w - linear.weights("finetune")).max() > 0.01


@pytest.mark.parametrize("merge", ["mean", "mode"])
def test_imm_merges_the_networks_of_all_tasks(linear, merge):
    solutions = [linear.first]
    for task in (1, 2):

        def gradient(w, task=task, previous=solutions[-1]):
            return linear.gradient(w, task) + 2 * 0.1 * (w - previous)

        solutions.append(linear.descend(solutions[-1], gradient))
    fishers = [linear.fisher(w, task) for task, w in enumerate(solutions)]
    merged = np.average(solutions, axis=0, weights=fishers if merge == "mode" else None)
    settings = {"merge": merge, "l2_transfer": 0.1}
    found = small("imm", hidden=()).predict(KEY, linear.state("imm", **settings), linear.x[0], 0)
    assert_close(found, softmax(linear.inputs[0] @ merged.T, axis=1))


def test_joint_reaches_the_optimum_of_all_data_together(linear):
    learner = nesyjax.joint(hidden=(), batch_size=36, epochs=150, learning_rate=0.02)
    state = learn_all(learner, linear.stream)
    w = np.float64(state.memory.params["head"])
    assert np.abs(sum(linear.gradient(w, task) for task in range(3))).max() < 1e-3
    assert learner.footprint(state).stored_examples == 36


@pytest.mark.parametrize("name", ["ewc", "si"])
@pytest.mark.slow
def test_no_strength_is_fine_tuning_and_some_strength_is_not(name):
    stream = toy_stream().for_scenario("class")
    plain = learn_all(shared_learner("finetune"), stream).memory.params["head"]
    without, strong = (learn_all(small(name, strength=s), stream) for s in (0, 1e3))
    np.testing.assert_allclose(without.memory.params["head"], plain, atol=1e-4)
    assert np.abs(strong.memory.params["head"] - plain).max() > 0.05


CNN = nn.Sequential([nn.Conv(3, (2, 2)), nn.relu])


@pytest.mark.parametrize("body", [nesyjax.MLP((5, 4)), CNN], ids=["mlp", "cnn"])
@pytest.mark.slow
def test_fisher_is_the_mean_of_squared_gradients_at_any_batch_size(body, linear):
    x = np.float32(np.random.default_rng(0).normal(size=(7, 3, 2, 1)))
    network = Network(body)
    variables, outputs = network.init(KEY, (3, 2, 1), 4), np.array([0, 2, 3])

    @jax.jit
    @jax.value_and_grad
    def log_p(params, example, label):
        return jax.nn.log_softmax(
            network.logits(variables._replace(params=params), example[None])[0, outputs]
        )[label]

    terms = [
        log_p(variables.params, example, label) for example, label in itertools.product(x, range(3))
    ]
    squares = [jax.tree.map(lambda g, v=v: np.exp(v) * np.square(g) / 7, g) for v, g in terms]
    expected = jax.tree.map(lambda *parts: sum(parts), *squares)
    for chunk in (1, 3, None):
        found = make_fisher(network, chunk)(variables, x, np.isin(range(4), outputs))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-7), found, expected)


@pytest.mark.parametrize("heads", [[[0, 1], [2, 3]], [[0, 1, 2, 3]] * 2], ids=["many", "one"])
def test_lwf_distils_old_outputs_only(heads):
    student, teacher = np.float32(np.random.default_rng(0).normal(size=(2, 5, 6)))
    marks = np.array([np.isin(range(6), own) for own in [*heads, []]])
    expected = [
        -4 * (softmax(teacher[:, own] / 2, 1) * log_softmax(student[:, own] / 2, 1)).sum(1).mean()
        for own in heads
    ]
    loss, gradient = jax.value_and_grad(lambda s: distillation(s, teacher, marks, 2.0).mean())(
        student
    )
    assert loss == pytest.approx(np.mean(expected), rel=1e-5)
    assert np.abs(gradient[:, :4]).min() > 0
    assert not gradient[:, 4:].any()


@pytest.mark.parametrize("margin", [0, 0.5])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
@pytest.mark.parametrize(
    "old",
    [
        [[0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [-1, 0, 0]],
        [[-1, 1, 0], [-1, 1, 0]],
        [[-1, 1, 0], [1, -1, 0]],
        [[-1, 2, -0.5], [-2, 4, -1]],
    ],
    ids=["zeros", "zero", "duplicate", "opposed", "against the step"],
)
def test_gem_meets_degenerate_constraints(old, scale, margin):
    old, gradient = np.float32(old) * np.float32(scale), np.float32([1, -2, 0.5])
    step = np.float64(jax.jit(project, static_argnums=2)(gradient, old, margin))
    assert np.isfinite(step).all()
    assert (old @ step / scale > -1e-3 * max(1, margin * scale)).all()
    if not margin:
        np.testing.assert_allclose(
            step, nearest_allowed(np.float64(gradient), old / scale), atol=1e-3
        )


@pytest.mark.slow
def test_drop_transfer_drops_whole_units_to_the_previous_network_and_keeps_the_mean():
    new, previous = (
        Network(nesyjax.MLP((4,))).init(jax.random.key(s), (3,), 2).params for s in (0, 1)
    )
    old = jax.tree.map(jnp.ones_like, new)
    keys = jax.random.split(KEY, 4000)
    draws = jax.vmap(lambda key: drop_transfer(key, new, previous, old, 0.25))(keys)
    jax.tree.map(lambda d, n: np.testing.assert_allclose(d.mean(0), n, atol=0.08), draws, new)
    dropped = draws["body"]["Dense_0"]["kernel"] == previous["body"]["Dense_0"]["kernel"]
    np.testing.assert_array_equal(dropped.all(axis=2), dropped.any(axis=2))
    assert dropped.mean() == pytest.approx(0.25, abs=0.02)


def test_imm_without_weight_transfer_starts_each_task_afresh():
    def moved(transfer):
        learner = small("imm", weight_transfer=transfer, steps=1, merge="mean")
        states = [learn_all(learner, toy_stream(), tasks) for tasks in (1, 2)]
        first, second = (state.memory.params["body"]["Dense_0"]["kernel"] for state in states)
        return np.abs(first - second).max()

    assert moved(True) < 0.02 < 0.2 < moved(False)


def head_posterior(learner, state):
    params = learner.params(state)
    return np.stack([params["head"], params["deviation"]["head"]])


def test_vcl_returns_to_the_last_posterior_where_a_task_says_nothing():
    x, y = blobs(range(2))
    silent = x * (np.arange(8) < 1)
    stream = nesyjax.stream_from_tasks([[(x, y)] * 2, [(silent, y)] * 2]).for_scenario("domain")
    learner = small("vcl", hidden=(), steps=1500, prior_deviation=0.5)
    first, second = (head_posterior(learner, learn_all(learner, stream, n)) for n in (1, 2))
    assert np.abs(first[0, :, 1]).min() > 0.3  # the prior of the first task had its mean at 0
    np.testing.assert_allclose(second[..., 1:8], first[..., 1:8], atol=0.02)


def test_bnn_is_at_its_prior_where_no_task_says_anything():
    x, y = blobs(range(4))
    stream = nesyjax.stream_from_arrays(x * (np.arange(8) < 4), y).for_scenario("class")
    learner = small("bnn", hidden=(), steps=1500, prior_deviation=0.5)
    state = learn_all(learner, stream)
    mean, deviation = head_posterior(learner, state)
    np.testing.assert_allclose(mean[:, 4:8], 0, atol=0.02)
    np.testing.assert_allclose(deviation[:, 4:8], 0.5, atol=0.02)
    assert (nesyjax.classify(learner, KEY, state, stream[0].test.x) == stream[0].test.y).all()


def test_slda_equals_scikit_learns_lda_on_all_data_at_once():
    x, y = blobs(range(4), per_class=60)
    x = x @ np.random.default_rng(0).normal(size=(8, 8)) / 3 + np.sin(7 * x[:, ::-1]) * 3
    stream = nesyjax.stream_from_arrays(x, y, x, y, tasks=[[2, 3], [0, 2], [1, 0]])
    learner = nesyjax.slda(shrinkage=1e-9)
    found = learner.predict(KEY, learn_all(learner, stream), x, None)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)
    assert 0.3 < expected.max(axis=1).mean() < 0.95
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_separate_networks_never_change():
    learner, stream = shared_learner("separate"), toy_stream()
    first, last = (learn_all(learner, stream, tasks) for tasks in (1, 3))
    assert_same(*(learner.predict(KEY, state, stream[1].test.x, 0) for state in (first, last)))
    assert learner.footprint(last).parameters == 3 * (9 * 16 + 17 * 2)


def examples_with(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    return Batch(np.arange(len(y)), y, y // 2)


@pytest.mark.parametrize(
    ("per_class", "total", "expected"),
    [(10, None, [10, 2, 10, 10]), (None, 20, [6, 2, 6, 6]), (None, 999, [500, 2, 40, 30])],
)
def test_the_buffer_is_balanced_and_a_rare_class_keeps_its_share(per_class, total, expected):
    examples = examples_with([500, 2, 40, 30])
    rows = class_balanced(np.random.default_rng(0), examples, per_class, total)
    assert np.bincount(examples.y[rows]).tolist() == expected
    assert len(set(rows)) == len(rows)


@pytest.mark.slow
def test_a_fixed_buffer_never_exceeds_its_size_and_a_growing_one_grows():
    stream = toy_stream().for_scenario("class")
    for settings, sizes in [
        ({"buffer_total": 7}, [7] * 3),
        ({"buffer_per_class": 7}, [14, 28, 42]),
    ]:
        learner = small("er", **settings)
        states = [learn_all(learner, stream, tasks) for tasks in (1, 2, 3)]
        assert [learner.footprint(state).stored_examples for state in states] == sizes
        # The first task's classes would be lost if they were not drawn any more.
        x, y = stream[0].test
        assert (nesyjax.classify(learner, KEY, states[-1], x) == y).all()


@pytest.mark.parametrize("size", [1, 1000])
def test_the_buffers_size_does_not_change_the_length_of_an_epoch(size):
    state = learn_all(small("er", buffer_total=size, epochs=5), toy_stream())
    assert state.memory.optimiser[0].count == 3 * 5 * 2  # 64 examples in batches of 32


@pytest.mark.parametrize("name", ["separate", "ewc", "gem", "imm", "vcl"])
@pytest.mark.slow
def test_any_flax_network_works(name):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dropout(0.1, deterministic=not train)(nn.relu(nn.Conv(4, (2, 2))(x)))

    x, y = blobs(range(4))
    stream = nesyjax.stream_from_arrays(x.reshape(-1, 4, 2, 1), y)
    gentle = {"ewc": {"strength": 10}, "imm": {"drop_transfer": 0.2}}.get(name, {})
    (run,) = nesyjax.compare(small(name, network=Network(), **gentle), stream)
    assert run.a_last > 0.9


@pytest.mark.parametrize("name", ["separate", "bnn", "lwf", "er", "imm", "slda"])
@pytest.mark.slow
def test_every_scenario_and_head_runs_or_is_refused(name):
    learner, stream = shared_learner(name), toy_stream()
    if name == "separate":
        with pytest.raises(nesyjax.InputError, match="it must be told the task"):
            nesyjax.compare(learner, stream, scenarios="domain")
        return
    scenarios = ["task", "domain", "batch", "class"]
    runs = nesyjax.compare(learner, stream, scenarios=scenarios, head="shared")
    assert [run.accuracy[0][0] for run in runs] == [1] * 4
    if name in ("bnn", "er", "slda"):
        assert min(run.a_all for run in runs) > 0.95


def test_one_head_has_the_outputs_of_one_task_and_joint_ignores_it():
    stream = toy_stream()
    stream = dataclasses.replace(stream, spec=dataclasses.replace(stream.spec, head="shared"))
    runs = nesyjax.compare([shared_learner("finetune"), shared_learner("joint")], stream)
    assert [run.parameters for run in runs] == [9 * 16 + 17 * 2, 9 * 16 + 17 * 6]
