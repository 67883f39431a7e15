import itertools

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import nesyjax
from nesyjax import InputError, Objects, Percepts
from nesyjax.core.inputs import take
from nesyjax.scenes.graphs.soft_matching import Detections, Prototype, log_likelihood, match
from nesyjax.scenes.graphs.soft_prototypes import log_likelihoods, stack_prototypes
from tests.toys import KEY


def random_prototype(rng, roles):
    root = rng.normal(0, 0.3, (2 * roles, 2 * roles))
    attributes = np.hstack([rng.dirichlet(np.ones(size), roles) for size in (2, 3)])
    covariance = root @ root.T + 0.1 * np.eye(2 * roles)
    mean = rng.normal(size=2 * roles)
    return Prototype(rng.uniform(0.3, 0.95, roles), attributes, mean, covariance, np.array(0.2))


def random_detections(rng, scenes=6, slots=4):
    presence = rng.uniform(0.1, 1, (scenes, slots)) * (rng.random((scenes, slots)) < 0.8)
    presence[0] = 0
    attributes = tuple(rng.dirichlet(np.ones(size), (scenes, slots)) for size in (2, 3))
    return Detections(presence, rng.normal(size=(scenes, slots, 2)), attributes)


def every_matching(prototype, seen):
    roles, slots, total = len(prototype.presence), len(seen.presence), 0
    for choice in itertools.product([None, *range(slots)], repeat=roles):
        pairs = [(role, slot) for role, slot in enumerate(choice) if slot is not None]
        if len({slot for _, slot in pairs}) < len(pairs):
            continue
        weight = np.exp(-prototype.clutter)
        weight *= np.prod(
            [1 - p for p, s in zip(prototype.presence, choice, strict=True) if s is None]
        )
        for slot in set(range(slots)) - set(choice):
            weight *= 1 - seen.presence[slot] + seen.presence[slot] * prototype.clutter
        for role, slot in pairs:
            shape, colour = np.split(prototype.attributes[role], [2])
            kind = 6 * (seen.attributes[0][slot] @ shape) * (seen.attributes[1][slot] @ colour)
            weight *= prototype.presence[role] * seen.presence[slot] * kind * 12
        if at := [2 * role + axis for role, _ in pairs for axis in (0, 1)]:
            gaussian = multivariate_normal(prototype.mean[at], prototype.covariance[np.ix_(at, at)])
            weight *= gaussian.pdf(seen.positions[[slot for _, slot in pairs]].ravel())
        total += weight
    return np.log(total)


@pytest.mark.parametrize("roles", [0, 1, 2, 3])
def test_the_likelihood_is_the_sum_over_every_matching(roles):
    rng = np.random.default_rng(roles)
    prototype, seen = random_prototype(rng, roles), random_detections(rng)
    expected = [every_matching(prototype, take(seen, scene)) for scene in range(6)]
    np.testing.assert_allclose(match(prototype, seen).log_likelihoods(), expected, atol=2e-3)
    np.testing.assert_allclose(log_likelihood(prototype, seen), expected, atol=2e-3)


def test_padding_and_skipping_implausible_classes_change_no_posterior():
    rng = np.random.default_rng(0)
    each, seen = [random_prototype(rng, n) for n in (1, 4, 2, 3, 3)], random_detections(rng, 40)
    each[1] = each[1]._replace(presence=np.full(4, 0.999), attributes=each[1].attributes / 99)
    exact = np.stack([match(one, seen).log_likelihoods() for one in each], axis=1)
    found = log_likelihoods(stack_prototypes([take(one, np.newaxis) for one in each]), seen)
    assert (abs(found - exact) > 0.1).any(), "some class should have been skipped"
    posteriors = (np.exp(s - logsumexp(s, axis=1, keepdims=True)) for s in (found, exact))
    np.testing.assert_allclose(*posteriors, atol=1e-3)


def scenes_of(rng, means, kinds, per_class, shift, kept, strays):
    """Shuffled percepts and labels, and the positions and presence role by role."""
    y = np.repeat(np.arange(len(means)), per_class)
    roles = means[y] + rng.normal(0, 5, (len(y), 4, 2)) + rng.normal(0, shift, (len(y), 1, 2))
    present = rng.random((len(y), 4)) < kept
    centres = np.hstack([roles, rng.uniform(-30, 30, (len(y), 2, 2))])
    presence = np.hstack([present, rng.random((len(y), 2)) < strays])
    attributes = np.eye(8)[
        np.hstack([np.tile(kinds, (len(y), 1)), rng.integers(4, 8, (len(y), 2))])
    ]
    order = np.arange(len(y))[:, None], rng.random(presence.shape).argsort(axis=1)
    boxes = np.tile(centres[order], 2)
    objects = Objects(presence[order], centres[order], boxes, (attributes[order],))
    return (Percepts(np.zeros((len(y), 1)), objects), y), roles.reshape(len(y), 8), present


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kinds", "shift", "kept", "strays"),
    [
        ([0, 1, 2, 3], 40, 1, 0),
        ([0, 0, 0, 1], 0, 1, 0),
        ([0, 1, 2, 3], 0, 0.7, 0.5),
        ([0, 0, 1, 2], 20, 1, 0.3),
    ],
    ids=["shifted", "repeated", "varying number", "together"],
)
def test_comes_within_three_points_of_a_gaussian_told_the_roles(kinds, shift, kept, strays):
    rng = np.random.default_rng(0)
    means = 18 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]) + rng.normal(0, 4.5, (6, 4, 2))
    (train, roles, _), (test, test_roles, test_present) = (
        scenes_of(rng, means, kinds, 150, shift, kept, strays) for _ in range(2)
    )
    told = np.zeros((len(test[1]), 6))
    for label in range(6):
        own = roles[train[1] == label]
        for pattern in np.unique(test_present[test_present.any(axis=1)], axis=0):
            at, rows = pattern.repeat(2), (test_present == pattern).all(axis=1)
            gaussian = multivariate_normal(own[:, at].mean(axis=0), np.cov(own[:, at].T))
            told[rows, label] = gaussian.logpdf(test_roles[rows][:, at])
    reference = np.mean(told.argmax(axis=1) == test[1])
    (run,) = nesyjax.compare(nesyjax.symbolic_soft(), nesyjax.stream_from_tasks([(train, test)]))
    assert 0.5 < reference < 0.97
    assert run.a_all > reference - 0.03


def test_the_unit_of_length_does_not_matter_and_other_attributes_are_refused():
    rng, learner = np.random.default_rng(0), nesyjax.symbolic_soft()
    (x, y), *_ = scenes_of(rng, rng.normal(0, 5, (3, 4, 2)), [0, 0, 1, 2], 8, 3, 0.9, 0.2)

    def probabilities(factor):
        scaled = x._replace(objects=x.objects._replace(centres=factor * x.objects.centres))
        spec = nesyjax.Spec(shape=(1,), kind="percepts")
        state, _ = learner.learn(KEY, learner.init(KEY, spec), (scaled, y))
        return state, learner.predict(KEY, state, scaled, 0)

    state, plain = probabilities(1)
    np.testing.assert_allclose(probabilities(1 / 1024)[1], plain, atol=1e-4)
    fewer = x._replace(objects=x.objects._replace(attributes=(x.objects.attributes[0][..., :3],)))
    with pytest.raises(InputError, match=r"have \[3\] values; the first task's had \[8\]"):
        learner.predict(KEY, state, fewer, 0)


def test_a_class_of_empty_scenes_is_learnt():
    rng = np.random.default_rng(0)
    (x, y), *_ = scenes_of(rng, rng.normal(0, 9, (4, 4, 2)), [0, 1, 2, 3], 10, 0, 1, 0)
    x.objects.presence[y == 0] = False
    stream = nesyjax.stream_from_arrays(x, y, tasks=[[0], [1, 2, 3]])
    (run,) = nesyjax.compare(nesyjax.symbolic_soft(), stream, scenarios="class")
    assert run.accuracy[-1][0] == 1
