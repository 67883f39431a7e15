import json

import jax
import numpy as np
import optax
from flax import nnx

import nesyjax
from nesyjax.storage.settings import describe, first_difference

RATE = 0.1


def from_table(rates):
    return lambda step: rates[step]


def wrapped(inner):
    return optax.GradientTransformation(inner.init, lambda *given: inner.update(*given))


def optimisers():
    cosine = optax.cosine_decay_schedule
    return [
        optax.adam(0.1),
        optax.adam(0.2),
        optax.adam(0.1, b2=0.9),
        optax.adamw(0.1),
        optax.adamw(0.1, weight_decay=0.5),
        optax.sgd(0.1),
        optax.sgd(0.1, momentum=0.9),
        optax.sgd(0.1, momentum=0.9, nesterov=True),
        optax.sgd(cosine(0.1, 100)),
        optax.sgd(cosine(0.1, 200)),
        optax.sgd(optax.piecewise_constant_schedule(0.1, {9000: 0.1})),
        optax.sgd(optax.piecewise_constant_schedule(0.1, {9001: 0.1})),
        optax.sgd(optax.warmup_cosine_decay_schedule(0, 0.1, 10, 100)),
        optax.sgd(optax.warmup_cosine_decay_schedule(0, 0.1, 20, 100)),
        optax.sgd(lambda step: 0.1 / (1 + step)),
        optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1)),
        optax.chain(optax.clip_by_global_norm(2.0), optax.sgd(0.1)),
        optax.inject_hyperparams(optax.sgd)(0.1),
        optax.inject_hyperparams(optax.sgd)(0.2),
        optax.inject_hyperparams(optax.adam)(0.1),
        optax.MultiSteps(optax.sgd(0.1), 2).gradient_transformation(),
        optax.MultiSteps(optax.sgd(0.1), 3).gradient_transformation(),
        optax.MultiSteps(optax.sgd(0.2), 3).gradient_transformation(),
        optax.sgd(jax.jit(cosine(0.1, 300))),
        optax.sgd(jax.jit(cosine(0.1, 400))),
        optax.sgd(from_table(np.ones(3))),
        optax.sgd(from_table(np.zeros(3))),
        wrapped(optax.adam(0.1)),
        wrapped(optax.adam(0.2)),
        optax.partition({"a": optax.sgd(0.1)}, lambda params: "a"),
        optax.partition({"a": optax.sgd(0.2)}, lambda params: "a"),
    ]


def described(**settings):
    return json.loads(json.dumps(describe(nesyjax.finetune(**settings).config)))


def test_optimisers_are_told_apart_and_known_again():
    first, again = ([described(optimiser=each) for each in optimisers()] for _ in "12")
    same = [[first_difference(a, b) is None for b in again] for a in first]
    np.testing.assert_array_equal(same, np.eye(len(first)))
    assert "0x" not in str(first)


def test_weights_are_told_apart_in_a_few_bytes():
    weights = [{"Dense_0": {"kernel": np.full((300, 300), value)}} for value in (0.0, 1.0, 1.0)]
    modules = [nnx.Linear(300, 300, rngs=nnx.Rngs(seed)) for seed in (0, 1, 1)]
    for name, values in {"initial_weights": weights, "network": modules}.items():
        a, b, c = (described(**{name: value}) for value in values)
        assert name in first_difference(a, b)
        assert b == c
        assert len(str(a)) < 1000


def test_a_global_that_a_schedule_reads_is_a_setting(monkeypatch):
    def schedule(step):
        return RATE / (1 + step)

    before = described(learning_rate=schedule)
    assert first_difference(before, described(learning_rate=schedule)) is None
    monkeypatch.setitem(globals(), "RATE", 0.2)
    assert "learning_rate" in first_difference(before, described(learning_rate=schedule))


def test_nnx_modules_are_told_apart_by_their_activations():
    a, b, c = (described(network=nnx.Sequential(f)) for f in (nnx.relu, nnx.tanh, nnx.tanh))
    assert "network" in first_difference(a, b)
    assert b == c


def test_an_augmentation_may_hold_a_key():
    def noisy(fixed):
        return lambda key, x: x + jax.random.normal(fixed, x.shape)

    a, b = (described(augment=noisy(jax.random.key(seed))) for seed in (0, 1))
    assert "augment" in first_difference(a, b)
