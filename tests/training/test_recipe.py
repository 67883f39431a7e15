"""Optimisers, model state, initial and frozen weights, augmentation and extra fields."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import nesyjax
from nesyjax import InputError
from nesyjax.training import loop
from tests.toys import KEY, SMALL, assert_same, blobs, compilations, learn_all, small, toy_stream

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def with_strategy(strategy, **settings):
    return nesyjax.gradient_learner("mine", nesyjax.GradientConfig(**SMALL | settings), strategy)


def shapes_stream():
    """Bars and squares at random places, bright or dark: four classes that a flip keeps."""
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(4), 60)
    x = rng.normal(0, 0.1, (len(y), 8, 8, 1))
    for image, label, (row, column) in zip(x, y, rng.integers(2, 5, (len(y), 2)), strict=True):
        area = np.s_[row, :] if label % 2 else np.s_[:, column]
        image[area] += 1 if label < 2 else -1
    return nesyjax.stream_from_arrays(x, y, tasks=2)


@pytest.mark.slow
def test_a_resnet_learns_with_the_standard_recipe():
    schedule = optax.cosine_decay_schedule(0.1, decay_steps=120)
    learner = small(
        "er",
        network=nesyjax.ResNet(widths=(8, 16), blocks=1),
        optimiser=optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(schedule, momentum=0.9)),
        augment=functools.partial(nesyjax.crop_and_flip, padding=1),
    )
    (run,) = nesyjax.compare(learner, shapes_stream(), scenarios="class")
    assert run.a_all > 0.95


OPTIMISERS = {
    "adagrad": lambda: optax.adagrad(0.3),
    "adafactor": lambda: optax.adafactor(0.1, min_dim_size_to_factor=2),
    "accumulated": lambda: optax.MultiSteps(optax.adam(0.02), 2),
    "injected": lambda: optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.02, 0, 120)),
    "polyak": lambda: optax.polyak_sgd(0.5),
    "lbfgs": optax.lbfgs,
    "schedule-free": lambda: optax.contrib.schedule_free_adamw(0.02),
}


@pytest.mark.parametrize("name", [n if n == "adagrad" else slow(n) for n in OPTIMISERS])
def test_any_optimiser_learns_and_resumes_as_the_output_layer_grows(name):
    learner, stream = small("finetune", optimiser=OPTIMISERS[name]()), toy_stream()
    stream = dataclasses.replace(stream, spec=dataclasses.replace(stream.spec, tasks=1))
    state = learn_all(learner, stream, tasks=2)
    ends = [
        learner.learn(KEY, s, stream[2].train)[0]
        for s in (state, learner.unpack(learner.pack(state)))
    ]
    assert_same(*map(learner.pack, ends))
    x, y = stream[2].test
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, ends[0], x, task=2), y)


def test_an_optimiser_by_name_is_that_optax_optimiser():
    named, given = (small("finetune", optimiser=each) for each in ("adam", optax.adam(0.01)))
    assert_same(learn_all(named, toy_stream()), learn_all(given, toy_stream()))


@pytest.mark.parametrize(
    ("restart", "counts"), [("schedule", [15, 5]), ("optimiser", [5, 5]), ("nothing", [15, 15])]
)
@pytest.mark.slow
def test_what_restarts_with_each_task(restart, counts):
    schedule = optax.cosine_decay_schedule(0.01, 5)
    learner = small("finetune", learning_rate=schedule, restart=restart, steps=5)
    assert [each.count for each in learn_all(learner, toy_stream()).memory.optimiser] == counts


def test_resuming_notices_another_optimiser(tmp_path):
    def run(optimiser):
        learner = small("finetune", optimiser=optimiser, steps=2)
        return nesyjax.compare(learner, toy_stream(), checkpoints=tmp_path)

    assert run(optax.adam(0.1)) == run(optax.adam(0.1))
    with pytest.raises(InputError, match=r"other settings: its learner\.optimiser"):
        run(optax.sgd(0.1))


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        return nn.relu(nn.Dense(16)(x))


class NnxNormalised(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.norm = nnx.BatchNorm(8, momentum=0.9, rngs=rngs)
        self.layers = nnx.Sequential(
            nnx.Linear(8, 16, rngs=rngs), nnx.relu, nnx.Dropout(0.2, rngs=rngs)
        )

    def __call__(self, x):
        return self.layers(self.norm(x))


def far_from_the_origin():
    """Only a network that tests with its running statistics gets these right."""
    x, y = blobs(range(4))
    return nesyjax.stream_from_arrays(x + 50, y, tasks=2)


# One of each way to use the model state.
WITH_A_NETWORK = ["separate", "ewc", "lwf", "gem", "vcl", "cbln", "cbln_routed"]


@pytest.mark.parametrize("name", ["finetune", *map(slow, WITH_A_NETWORK)])
def test_batch_norm_works_and_is_packed(name):
    settings = {"ewc": {"strength": 1}, "cbln_routed": {"network_alone": True}}.get(name, {})
    learner, stream = small(name, network=Normalised(), **settings), far_from_the_origin()
    state = learner.unpack(learner.pack(learn_all(learner, stream, tasks=1)))
    x, y = stream[0].test
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, task=0), y)
    assert any(key.endswith("BatchNorm_0/var") for key in learner.pack(state))
    state, _ = learner.learn(KEY, state, stream[1].train)
    assert np.isfinite(learner.predict(KEY, state, x, 1)).all()


def test_running_statistics_follow_each_training_pass_of_the_loss_and_no_other():
    def loss(params, step):
        step.logits(params, step.batch.x + 100, train=False)
        jax.vmap(lambda x: step.logits(params, x))(step.batch.x[None] + 100)
        return step.cross_entropy(params, step.batch) + step.logits(params, 2 * step.batch.x).mean()

    def penalty(params, step):
        return step.logits(params, step.batch.x + 100).mean()

    strategy, (x, y) = nesyjax.Strategy(loss=loss, penalty=penalty), blobs([0, 1], per_class=16)
    learner = with_strategy(strategy, network=Normalised(), steps=1)
    state, _ = learner.learn(KEY, learner.init(KEY, nesyjax.Spec(shape=(8,))), (x, y))
    found = state.memory.model_state["batch_stats"]["body"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(found, (0.9 * 0.1 + 0.1 * 2) * x.mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("name", ["finetune", slow("cbln")])
def test_an_nnx_module_learns_and_is_left_unchanged(name):
    module, stream = NnxNormalised(), far_from_the_origin()
    before = jax.tree.map(np.array, nnx.state(module, nnx.Not(nnx.RngState)))
    learner = small(name, network=module)
    state = learner.unpack(learner.pack(learn_all(learner, stream, tasks=1)))
    x, y = stream[0].test
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, task=0), y)
    assert_same(before, nnx.state(module, nnx.Not(nnx.RngState)))


def test_an_nnx_module_brings_its_weights_and_drops_other_units_in_each_step():
    module, x = NnxNormalised(seed=3), blobs([0])[0]
    network = small("finetune", network=module).config.classifier
    variables = network.init(KEY, (8,), 2)
    first, second = (network.apply(variables, x, jax.random.key(s)).embedding for s in (0, 1))
    assert not np.array_equal(first == 0, second == 0)
    module.eval()
    np.testing.assert_allclose(network.apply(variables, x).embedding, module(x), atol=1e-6)


@pytest.mark.parametrize("name", ["finetune", *map(slow, ["separate", "gem", "bnn"])])
def test_frozen_weights_keep_their_initial_values_under_weight_decay(name):
    initial = nesyjax.MLP((16, 16)).init(jax.random.key(5), np.zeros((1, 8)))
    some = np.arange(16) < 4
    learner = small(
        name,
        hidden=(16, 16),
        initial_weights=initial,
        frozen={"Dense_0": True, "Dense_1": {"bias": some}},
        optimiser=optax.adamw(0.01, weight_decay=0.1),
    )
    state, x = learn_all(learner, toy_stream(), tasks=2), blobs([0, 1])[0]
    (layer,) = learner.params(state)["body"].values()
    np.testing.assert_array_equal(layer["bias"][some], 0)
    assert np.abs(layer["bias"][~some]).max() > 0.01
    whole = {"params": initial["params"] | {"Dense_1": layer}}
    expected = nesyjax.MLP((16, 16)).apply(whole, x)
    np.testing.assert_allclose(learner.embed(state, x), expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["si", *map(slow, ["cbln", "ewc", "imm", "lwf", "vcl", "separate", "cbln_routed"])]
)
def test_frozen_weights_are_held_once_within_and_between_tasks(name):
    learner, stream = small(name, hidden=(300, 4), frozen={"Dense_0": True}), toy_stream()
    states = [learn_all(learner, stream, tasks=2)]
    if learner.step:
        states.append(learner.begin_task(KEY, states[0], [4, 5]))
    for state in states:
        assert [np.shape(leaf) for leaf in jax.tree.leaves(state)].count((8, 300)) == 1
    if name == "cbln":
        assert states[0].memory.merged.mean.shape == (2, 301 * 4 + 5 * 6)
    x = stream[1].test.x
    again = learner.unpack(learner.pack(states[0]))
    assert_same(*(learner.predict(KEY, each, x, 1) for each in (states[0], again)))


@pytest.mark.slow
def test_a_frozen_body_leaves_cbln_the_head_alone_and_keeps_its_statistics():
    initial, stream = Normalised().init(KEY, np.zeros((1, 8)), False), toy_stream()
    learner = small("cbln", network=Normalised(), initial_weights=initial, frozen=True)
    state, (x, y) = learn_all(learner, stream), stream[0].test
    assert state.memory.merged.mean.shape == (3, 17 * 6)
    expected = Normalised().apply(initial, x.features, False)
    np.testing.assert_allclose(learner.embed(state, x), expected, atol=1e-5)
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, task=0), y)


def test_a_hook_rewrites_the_parameters_and_the_optimisers_state_after_each_step():
    def clip_and_restart(trained, step):
        params = jax.tree.map(lambda weights: weights.clip(-0.1, 0.1), trained.params)
        return nesyjax.TrainState(params, jax.tree.map(jnp.zeros_like, trained.optimiser))

    learner = with_strategy(nesyjax.Strategy(after_update=clip_and_restart))
    state = learn_all(learner, toy_stream(), tasks=1)
    assert np.abs(learner.params(state)["head"]).max() == pytest.approx(0.1)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(state.memory.optimiser))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimiser": optax.adam}, "or an Optax optimiser such as"),
        ({"restart": "all"}, "restart must be one of"),
        ({"augment": "flip"}, "augment must be a function"),
        ({"augment": lambda key, x: x[:1]}, "augment must keep the batch's shape"),
        ({"augment": nesyjax.random_flip}, "take a batch of images"),
        ({"frozen": {"Dense_7": True}}, "frozen names Dense_7; the network has Dense_0"),
        ({"frozen": {"Dense_0": "yes"}}, "frozen must hold True, False or masks"),
        ({"initial_weights": {"Dense_0": {"bias": np.zeros(3)}}}, r"has shape \(16,\) there"),
        ({"initial_weights": {"Conv_0": {"bias": np.zeros(3)}}}, "the network has none"),
        ({"network": nn.BatchNorm(use_running_average=False)}, "give its __call__ a train"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        learn_all(small("finetune", **settings), toy_stream(), tasks=1)


def test_augmentation_reaches_the_batch_and_the_replay_but_not_the_buffer_or_the_test():
    stream = toy_stream().for_scenario("class")
    learner = small("er", augment=lambda key, x: -x)
    state, (x, y) = learn_all(learner, stream), stream[0].test
    assert state.memory.kept.examples().x.max(axis=1).min() > 1
    mirrored = x._replace(features=-x.features)
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, mirrored), y)


class Weighted(NamedTuple):
    x: Any
    y: Any
    weight: Any


def test_extra_fields_reach_the_loss_and_its_extra_outputs_reach_the_info():
    def loss(params, step):
        logits = step.logits(params, step.batch.x)[:, :2]
        each = optax.softmax_cross_entropy_with_integer_labels(logits, step.batch.y)
        aux = {"weight": step.extras["weight"].mean(), "logits": logits}
        return (step.extras["weight"] * each).mean(), aux

    learner, (x, y) = with_strategy(nesyjax.Strategy(loss=loss)), blobs([0, 1])
    # Most labels are wrong, and have no weight.
    examples = Weighted(np.tile(x, (4, 1)), np.r_[y, 1 - y, 1 - y, 1 - y], [1.0] * 80 + [0.0] * 240)
    start = learner.init(KEY, nesyjax.Spec(shape=(8,)))
    state, info = learner.learn(KEY, start, examples)
    np.testing.assert_array_equal(nesyjax.classify(learner, KEY, state, x, task=0), y)
    assert set(info) == {"loss", "weight"}
    assert info["weight"] == pytest.approx(0.25, abs=0.02)
    _, info = learner.step(KEY, learner.begin_task(KEY, start, y), Weighted(x, y, np.full(80, 3.0)))
    assert info["weight"] == pytest.approx(3)
    with pytest.raises(InputError, match="weight of the task must have a row for each of its 80"):
        learner.learn(KEY, start, Weighted(x, y, np.ones(3)))
    with pytest.raises(InputError, match="no use is made of weight"):
        small("cbln").learn(KEY, start, examples)


def test_a_hook_that_reads_the_data_first_runs_in_learn_and_says_why_not_in_steps():
    seen = []

    def before_task(lesson, params, kept):
        seen.append((lesson.task, len(lesson.data.y), lesson.steps, lesson.rng.random() < 1))
        return nesyjax.Plan(running=np.float32(0))

    def after_task(lesson, trained, plan, kept):
        seen.append((isinstance(trained, nesyjax.TrainState), plan.running, float(trained.extra)))
        return kept

    counting = {"after_step": lambda count, *_: count + 1, "after_task": after_task}
    learner = with_strategy(nesyjax.Strategy(before_task=before_task, **counting))
    state = learn_all(learner, toy_stream(), tasks=1)
    assert seen == [(0, 64, 120, True), (True, 0, 120)]
    with pytest.raises(InputError, match="before its first step, use learn"):
        learner.begin_task(KEY, state, [2, 3])


@pytest.mark.parametrize(("on_cpu", "program"), [(True, "one_step"), (False, "many_steps")])
@pytest.mark.slow
def test_a_convolutional_network_loops_on_the_host_only_on_a_cpu(monkeypatch, on_cpu, program):
    monkeypatch.setattr(loop, "on_cpu", lambda: on_cpu)
    with compilations() as compiled:
        learn_all(small("finetune", network=nn.Conv(2, (2, 2)), steps=2), shapes_stream(), tasks=1)
    assert [name for name in compiled if "step" in name] == [f"jit({program})"]


class NnxWithMode(NnxNormalised):
    def __call__(self, x, train=False):
        self.sow(nnx.Intermediate, "inputs", x)
        return self.norm(x, use_running_average=not train)


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        self.sow("diagnostics", "inputs", x)
        return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)


@pytest.mark.parametrize("module", [NnxWithMode, Sowing])
def test_a_module_is_told_that_it_trains_and_what_it_sows_is_no_state(module):
    network, x = small("finetune", network=module()).config.classifier, np.ones((4, 8))
    updated = network.apply(network.init(KEY, (8,), 2), x, KEY).model_state
    np.testing.assert_allclose(jax.tree.leaves(updated), [[0.1] * 8, [0.9] * 8], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("ewc", "strength"),
        slow("cbln", "kl_weight"),
    ],
)
def test_vmap_runs_over_the_weight_of_a_penalty(name, setting):
    stream = toy_stream()
    start = learn_all(small(name, optimiser="sgd", steps=5), stream, tasks=1)
    x, y = stream[1].train

    def trained(weight):
        learner = small(name, optimiser="sgd", **{setting: weight})
        state = learner.begin_task(KEY, start, y)
        batch = nesyjax.Examples(x, state.syllabus.indices(y))
        state, _ = jax.lax.scan(lambda state, _: learner.step(KEY, state, batch), state, length=5)
        return jax.flatten_util.ravel_pytree(learner.params(state))[0]

    found = jax.jit(jax.vmap(trained))(np.float32([0, 100]))
    np.testing.assert_allclose(found[1], trained(100.0), atol=1e-5)
    assert np.abs(found[0] - found[1]).max() > 1e-4


def test_a_static_setting_says_that_it_cannot_be_traced():
    with pytest.raises(InputError, match="dropout must be a plain number"):
        jax.vmap(lambda share: small("finetune", dropout=share))(np.zeros(2))
