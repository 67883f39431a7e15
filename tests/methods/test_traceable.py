"""What every method with a traceable layer must do, and how the others refuse."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nesyjax
from nesyjax import Examples, InputError
from nesyjax.core.inputs import take
from tests.toys import (
    GUIDE,
    KEY,
    assert_same,
    blobs,
    learn_all,
    shared_learner,
    small,
    stream_for,
    toy_stream,
    trained,
)

ON_THE_HOST = [
    "symbolic",
    "symbolic_soft",
    "cbln_routed",
    "nesy_cbln",
    "symbolic_rules",
    "nesy_rules",
]
SEES_ALL_DATA_FIRST = ["joint", "bnn"]
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def traceable(test):
    """Runs a test on each method with the traceable layer, and checks that the rest have none."""

    @functools.wraps(test)
    def run(method):
        learner = shared_learner(method)
        assert (learner.step is None) == (learner.apply is None) == (method in ON_THE_HOST)
        if learner.step:
            test(method)

    return run


def task_of_steps(learner, key, state, task, steps=120):
    """A researcher's own loop: it begins the task, and scans over batches that the key draws."""
    state = learner.begin_task(key, state, task.train.y, size=len(task.train.y))
    data = jax.tree.map(jnp.asarray, Examples(task.train.x, state.syllabus.indices(task.train.y)))

    def step(state, key):
        return learner.step(key, state, take(data, jax.random.choice(key, len(data.y), (32,))))

    return jax.lax.scan(step, state, jax.random.split(key, steps))[0]


@functools.cache
def in_second_task(name):
    learner, stream, _ = trained(name)
    state = learner.begin_task(KEY, learn_all(learner, stream, tasks=1), stream[1].train.y, 64)
    x, y = take(stream[1].train, np.arange(0, 64, 2))
    batch = Examples(x, state.syllabus.indices(y))
    return learner, learner.step(KEY, state, batch)[0], batch


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(GUIDE, "er", "derpp", "gem", "joint", "vcl", "cbln", "separate", "nesybicl"),
        *("slda", "fecam", "ranpac", "analytic", "density"),
    ],
)
def test_whole_tasks_run_under_jit_and_vmap_over_seeds(name):
    learner, stream = shared_learner(name), stream_for(name, toy_stream())
    keys = jax.random.split(KEY, 2)

    def run(key, state, index):
        state = learner.init(key, stream.spec) if state is None else state
        state = task_of_steps(learner, key, state, stream[index])
        return state, learner.apply(key, state, stream[index].test.x, task=index).log_probs

    states = None
    for index in (0, 1):
        states, log_probs = jax.jit(jax.vmap(functools.partial(run, index=index)))(keys, states)
        assert log_probs.shape == (2, 16, 6)
        np.testing.assert_array_equal(log_probs.argmax(axis=2), [stream[index].test.y] * 2)
        assert not np.array_equal(*log_probs)
        ended = [learner.end_task(KEY, take(states, seed), stream[index].train) for seed in (0, 1)]
        states = jax.tree.map(lambda *each: np.stack(each), *ended)
    x, y = stream[1].test
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, ended[0], x, task=1), y)


@traceable
def test_a_step_keeps_the_structure_and_the_shapes(method):
    learner, state, batch = in_second_task(method)
    after = jax.eval_shape(learner.step, KEY, state, batch)[0]
    assert_same(*(jax.tree.map(np.shape, each) for each in (state, after)))


@traceable
def test_the_gradient_in_the_inputs_is_that_of_finite_differences(method):
    learner, stream, state = trained(method)
    x = stream[2].test.x.features[[0, -1]].mean(axis=0, keepdims=True)  # between two classes
    direction = np.float32(np.random.default_rng(0).normal(size=x.shape))

    def log_odds(x):
        log_probs = learner.apply(KEY, state, x, task=2).log_probs
        return log_probs[0, 4] - log_probs[0, 5]

    with jax.default_matmul_precision("highest"):
        slope = np.vdot(jax.jit(jax.grad(log_odds))(x), direction)
        difference = (log_odds(x + 1e-3 * direction) - log_odds(x - 1e-3 * direction)) / 2e-3
    assert slope != 0
    assert slope == pytest.approx(float(difference), rel=0.05, abs=0.02)


@traceable
def test_step_and_apply_lower_for_cuda_and_tpu(method):
    learner, state, batch = in_second_task(method)
    leaves, structure = jax.tree.flatten((state, batch))

    def step_and_apply(key, leaves):
        state, batch = jax.tree.unflatten(structure, leaves)
        state, _ = learner.step(key, state, batch)
        return jax.tree.leaves((state, learner.apply(key, state, batch.x)))

    exported = jax.export.export(jax.jit(step_and_apply), platforms=["cuda", "tpu"])(KEY, leaves)
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()


@traceable
def test_apply_exports_for_any_batch_size(method):
    learner, stream, state = trained(method)
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), 8), np.float32)
    exported = jax.export.export(jax.jit(lambda x: learner.apply(KEY, state, x).log_probs))(shape)
    assert [str(size) for size in exported.out_avals[0].shape] == ["n", "6"]
    if method in ("cbln", "analytic", "density", GUIDE):
        x = take(stream[1].test.x, slice(3))
        expected = learner.predict(KEY, state, x, None)
        np.testing.assert_allclose(np.exp(exported.call(x.features)), expected, atol=1e-4)


@traceable
def test_learn_equals_its_own_steps(method):
    learner, stream, _ = trained(method)
    before, train = learn_all(learner, stream, tasks=1), stream[1].train
    state = learner.begin_task(KEY, before, train.y, size=len(train.y))
    for key, batch in learner.batches(KEY, state, train):
        state, _ = learner.step(key, state, batch)
    stepped, learnt = learner.end_task(KEY, state, train), learner.learn(KEY, before, train)[0]
    assert stepped.syllabus == learnt.syllabus
    if method in SEES_ALL_DATA_FIRST:  # their steps still keep the first task
        x, y = stream[0].test
        np.testing.assert_array_equal(nesyjax.classify(learner, KEY, stepped, x), y)
        assert learner.footprint(stepped) == learner.footprint(learnt)
        return
    if method == "analytic":  # under `learn`, few rows keep a factor in place of the dense sums
        found, expected = (learner.predict(KEY, s, train.x, None) for s in (stepped, learnt))
        np.testing.assert_allclose(found, expected, atol=0.02)
        weights = (each.memory.solution.weights for each in (stepped, learnt))
        np.testing.assert_allclose(*weights, atol=1e-3)
        return
    # Rounding can stop a weight's EM an iteration sooner.
    atol = 1e-3 if method == "cbln" else 1e-4
    close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=atol)
    jax.tree.map(close, learner.pack(stepped), learner.pack(learnt))


@traceable
def test_apply_says_what_the_host_layer_says(method):
    learner, stream, state = trained(method)
    x = stream[1].test.x
    outputs = jax.jit(learner.apply)(KEY, state, x)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    assert (outputs.task_scores is None) == (learner.task_scores is None)
    assert (outputs.novelty is None) == (learner.novelty is None)
    if learner.task_scores is None:
        close(np.exp(outputs.log_probs), learner.predict(KEY, state, x, 2))
        return
    close(outputs.task_scores, learner.task_scores(KEY, state, x))
    close(np.exp(outputs.log_probs).max(axis=1), nesyjax.answer(learner, KEY, state, x).confidence)
    close(np.exp(learner.apply(KEY, state, x, 1).log_probs), learner.predict(KEY, state, x, 1))
    if learner.novelty is not None:
        close(outputs.novelty, learner.novelty(KEY, state, x))


@pytest.mark.parametrize("name", ["er", "slda"])
def test_mistakes_name_their_cause(name):
    learner, state, batch = in_second_task(name)
    between, narrow = trained(name)[2], batch.x._replace(features=batch.x.features[:, :4])
    mistakes = {
        "call begin_task first": lambda: learner.step(KEY, between, batch),
        "call end_task first": lambda: learner.pack(state),
        r"shape \(4,\); expected \(8,\)": lambda: learner.apply(KEY, state, narrow),
        "an index into state.syllabus.labels": lambda: learner.step(
            KEY, state, (batch.x, batch.y / 1)
        ),
        "32 inputs but 31 labels": lambda: learner.step(KEY, state, (batch.x, batch.y[1:])),
        "label 5, which begin_task": lambda: learner.end_task(
            KEY, state, (batch.x, 0 * batch.y + 5)
        ),
        "which are static": lambda: jax.jit(learner.begin_task)(KEY, between, batch.y),
        "use its step and apply": lambda: jax.jit(learner.learn)(KEY, between, batch),
        "predicting runs on the host": lambda: jax.jit(learner.predict)(KEY, between, batch.x, 0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_a_learner_on_the_host_says_so():
    learner, stream = shared_learner("symbolic"), toy_stream()
    with pytest.raises(InputError, match="it has no traceable layer"):
        jax.jit(learner.learn)(KEY, learner.init(KEY, stream.spec), stream[0].train)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cbln", "ewc", "er", "imm", "nesybicl"])
def test_an_end_task_that_cannot_be_traced_says_so(name):
    learner, state, batch = in_second_task(name)
    with pytest.raises(InputError, match=r"end_task (of \w+ runs on the host|needs)|examples"):
        jax.jit(lambda state: learner.end_task(KEY, state))(state)
    if name == "nesybicl":
        with pytest.raises(InputError, match="older tasks by scene graphs on the host"):
            learner.apply(KEY, state, batch.x, task=0)


@pytest.mark.parametrize(
    "name",
    [GUIDE, *map(slow, ["si", "lwf", "vcl", "separate", "slda"])],
)
def test_a_whole_stream_is_one_program_where_end_task_needs_no_examples(name):
    learner, stream = shared_learner(name), toy_stream(range(4), tasks=2)

    def run(key):
        state = learner.init(key, stream.spec)
        for task in stream:
            state = learner.end_task(key, task_of_steps(learner, key, state, task))
        return learner.apply(key, state, stream[1].test.x, task=1).log_probs.argmax(axis=1)

    np.testing.assert_array_equal(jax.jit(run)(KEY), stream[1].test.y)


def test_end_task_takes_labels_even_where_they_could_be_indices():
    learner, (x, y) = shared_learner("er"), blobs([0, 1])
    spec = nesyjax.Spec(shape=(8,), labels=(1, 0, 2), scenario="class")
    state = learner.begin_task(KEY, learner.init(KEY, spec), [0, 1])
    stored = learner.end_task(KEY, state, (x, y)).memory.kept.examples()
    np.testing.assert_array_equal(stored.y, 1 - stored.x.argmax(axis=1))
    state = learner.begin_task(KEY, learner.init(KEY, spec), [0])
    with pytest.raises(InputError, match="only step takes indices"):
        learner.end_task(KEY, state, (x[:40], state.syllabus.indices(y[:40])))


@pytest.mark.parametrize(
    "name", ["er", *map(slow, ["lwf", "derpp", "icarl", "joint", "cbln", "separate", "nesybicl"])]
)
def test_padding_is_left_out_of_the_loss_and_an_unknown_index_makes_it_nan(name):
    learner, state, (x, y) = in_second_task(name)

    def loss(x, y):
        return float(learner.step(KEY, state, (x, y))[1]["loss"])

    padding = np.arange(len(y)) >= 16
    other = take(x, np.where(padding, 0, np.arange(len(y))))
    padded = loss(x, np.where(padding, -1, y))
    assert padded == pytest.approx(loss(other, np.where(padding, -1, y)), rel=1e-5)
    if name in ("lwf", "cbln", "separate", "nesybicl"):  # the rest replay as many as the rows
        twice = take((x, y), np.arange(len(y)) % 16)
        assert padded == pytest.approx(loss(*twice), rel=1e-5)
    for index in (6, -2):
        assert np.isnan(loss(x, np.where(padding, index, y)))


def test_a_replaced_apply_decides_every_answer():
    learner, stream, state = trained("cbln")

    def always_third(key, state, x, task):
        return learner.method.apply(key, state, x, 2)

    third, x = (
        nesyjax.Learner(dataclasses.replace(learner.method, apply=always_third)),
        stream[0][1].x,
    )
    assert set(nesyjax.answer(third, KEY, state, x).labels) <= {4, 5}
    assert set(third.apply(KEY, state, x).log_probs.argmax(axis=1).tolist()) <= {4, 5}


@pytest.mark.parametrize("name", ["er", *map(slow, ["vcl", "cbln", "separate", "nesybicl"])])
def test_params_and_embed_are_those_of_the_network_that_answers(name):
    learner, stream, between = trained(name)
    for state in (between, in_second_task(name)[1]):
        x, params = stream[2].test.x, jax.jit(learner.params)(state)
        layer = params["body"]["Dense_0"]
        features = np.maximum(x.features @ layer["kernel"] + layer["bias"], 0)
        np.testing.assert_allclose(learner.embed(state, x), features, atol=1e-5)
        assert ("deviation" in params) == (name in ("vcl", "cbln"))
    head = learner.params(between)["head"][-2:]
    best = (learner.embed(between, x) @ head[:, :-1].T + head[:, -1]).argmax(axis=1)
    np.testing.assert_array_equal(4 + best, stream[2].test.y)


def learn_step_and_apply(name, place=lambda batch: batch):
    """Two tasks by `learn`, and a step of a third."""
    learner, stream = small(name), stream_for(name, toy_stream())
    state, (x, y) = learn_all(learner, stream, tasks=2), stream[1].test
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, task=1), y)
    batch = place(stream[2].train)
    state, _ = learner.step(KEY, learner.begin_task(KEY, state, [4, 5]), batch)
    assert np.isfinite(learner.apply(KEY, state, batch.x).log_probs).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["agem", "cbln", "analytic"])
def test_it_runs_with_64_bit_numbers(name):
    with jax.enable_x64(True):
        learn_step_and_apply(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cbln", "slda"])
def test_it_runs_under_an_explicit_mesh_on_a_sharded_batch(name):
    with jax.set_mesh(jax.make_mesh((1,), ("data",))):
        learn_step_and_apply(name, lambda batch: jax.device_put(batch, jax.P("data")))


@pytest.mark.parametrize(
    ("name", "function"),
    [("er", "step"), ("er", "batches"), ("density", "step"), ("density", "end_task")],
)
def test_learn_runs_a_replaced_function(name, function):
    learner, stream, _ = trained(name)
    calls = []

    def counted(*arguments):
        calls.append(function)
        found = getattr(learner.method, function)(*arguments)
        return list(found) if function == "batches" else found

    changed = nesyjax.Learner(dataclasses.replace(learner.method, **{function: counted}))
    x, y = stream[0].test
    state = learn_all(changed, stream, tasks=1)
    np.testing.assert_array_equal(nesyjax.classify(changed, KEY, state, x, task=0), y)
    assert calls
