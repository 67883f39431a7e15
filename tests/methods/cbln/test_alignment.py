import itertools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import integrate, stats

import nesyjax
from nesyjax import Gaussians, InputError
from nesyjax.methods.cbln.alignment import hellinger, nearest_order, reorder_units
from nesyjax.methods.cbln.mixture import add_task, empty_mixture
from nesyjax.nets.network import Network
from tests.toys import KEY, learn_all, small, toy_stream


def random_network(rng, hidden, outputs=3):
    network = Network(nesyjax.MLP(hidden))
    shapes = network.shapes((4,), outputs)
    flat, unflatten = ravel_pytree(
        jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes.params)
    )
    weights = Gaussians(*np.float32([rng.normal(size=len(flat)), rng.uniform(0.2, 1, len(flat))]))
    return (
        shapes,
        weights,
        lambda flat, x: network.apply(shapes._replace(params=unflatten(flat)), x).logits,
    )


@pytest.mark.parametrize("hidden", [(), (5,), (5, 3), (3,) * 11])
def test_any_order_predicts_the_same_and_alignment_undoes_it(hidden):
    rng = np.random.default_rng(0)
    shapes, weights, logits = random_network(rng, hidden)
    shuffled = reorder_units(weights, shapes, lambda sources, slots: rng.permutation(len(slots)))
    assert np.array_equal(shuffled.mean, weights.mean) == (not hidden)
    x, noise = rng.normal(size=(6, 4)), rng.normal(size=len(weights.mean))
    for scale in (0, 1):  # deviations move with their means, so each draw has its twin
        moved = dict(zip(weights.mean, noise, strict=True))
        twin = np.array([moved[mean] for mean in shuffled.mean])
        before = logits(np.float32(weights.mean + scale * weights.deviation * noise), x)
        after = logits(np.float32(shuffled.mean + scale * shuffled.deviation * twin), x)
        np.testing.assert_allclose(after, before, rtol=1e-2, atol=1e-3)
    mixture = add_task(add_task(empty_mixture(), random_network(rng, hidden)[1]), weights)
    np.testing.assert_array_equal(
        reorder_units(shuffled, shapes, nearest_order(shuffled, mixture)), weights
    )


def test_the_assignment_is_the_best_of_all_orders_also_with_new_outputs():
    rng = np.random.default_rng(1)
    old, (shapes, new, _) = random_network(rng, (4,), 2)[1], random_network(rng, (4,))

    def cost(weights):
        return hellinger(Gaussians(*(each[: len(old.mean)] for each in weights)), old).sum()

    every = (
        reorder_units(new, shapes, lambda *_, o=o: o) for o in itertools.permutations(range(4))
    )
    found = reorder_units(new, shapes, nearest_order(new, add_task(empty_mixture(), old)))
    assert cost(found) == pytest.approx(min(map(cost, every)))


def test_the_distance_is_hellingers():
    a, b = stats.norm(0.3, 0.5), stats.norm(-0.4, 1.2)
    overlap = integrate.quad(lambda x: np.sqrt(a.pdf(x) * b.pdf(x)), -20, 20)[0]
    assert hellinger(Gaussians(0.3, 0.5), Gaussians(-0.4, 1.2)) == pytest.approx(1 - overlap)


@pytest.mark.slow
def test_cbln_aligns_only_the_order_and_may_start_every_task_alike():
    stream = toy_stream()
    plain, aligned = (
        learn_all(small("cbln", merge="none", align=a), stream) for a in (False, True)
    )
    before, after = plain.memory.merged.mean, aligned.memory.merged.mean
    assert not np.array_equal(before, after)
    np.testing.assert_array_equal(np.sort(before), np.sort(after))
    learner = small("cbln", same_start=True)
    state = learner.unpack(learner.pack(learn_all(learner, stream, 1)))
    starts = [learner.begin_task(key, state, [2, 3]) for key in jax.random.split(KEY)]
    np.testing.assert_array_equal(*(learner.params(s)["head"] for s in starts))
    with pytest.raises(InputError, match="default MLP alone"):
        nesyjax.cbln(align=True, network=nesyjax.MLP((3,)))
