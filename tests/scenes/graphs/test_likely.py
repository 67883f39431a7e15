import collections
import itertools

import numpy as np
import pytest
from scipy.stats import norm

from nesyjax.core.percepts import Objects
from nesyjax.errors import InputError
from nesyjax.scenes.graphs import (
    SceneGraphs,
    class_probabilities,
    compass_relations,
    concatenate_graphs,
    edit_distance,
    likely,
    likely_graphs,
    scene_graphs,
    take_graphs,
)
from tests.scenes.graphs.graph_samples import random_graphs, random_objects


def near(centres):
    gaps = np.linalg.norm(centres[..., None, :] - centres[..., None, :, :], axis=-1)
    return np.where(gaps < 10, 0, -1)


def one_scene(objects, index):
    rows = slice(index, index + 1)
    return Objects(*(x[rows] for x in objects[:3]), tuple(x[rows] for x in objects.attributes))


def every_graph(scene, relations, deviation):
    """All graphs of a scene with two attributes, and their probabilities."""
    (presence,) = scene.presence
    (centres,) = scene.centres
    (first,), (second,) = scene.attributes
    values = list(itertools.product(range(first.shape[1]), range(second.shape[1])))
    graphs = []
    weights = []
    for present in itertools.product([False, True], repeat=len(presence)):
        slots = np.flatnonzero(present)
        size = len(slots)
        shifts = deviation * likely._shifts(size) if size else np.zeros((1, 0, 2))
        matrices = np.where(np.eye(size, dtype=bool), -1, relations(centres[slots] + shifts))
        tally = collections.Counter(tuple(matrix.ravel()) for matrix in matrices)
        for nodes, edges in itertools.product(itertools.product(values, repeat=size), tally):
            weight = np.where(present, presence, 1 - presence).prod() * tally[edges] / len(shifts)
            for slot, (x, y) in zip(slots, nodes, strict=True):
                weight *= first[slot, x] * second[slot, y]
            weights.append(weight)
            graphs.append(
                SceneGraphs(
                    np.array(nodes, int).reshape(1, size, 2),
                    np.array(edges, int).reshape(1, size, size),
                )
            )
    return concatenate_graphs(graphs), np.array(weights)


@pytest.mark.parametrize("relations", [compass_relations, near])
@pytest.mark.parametrize("deviation", [0.0, 1.0])
def test_eq_2_equals_enumeration(relations, deviation):
    rng = np.random.default_rng(0)
    objects = random_objects(rng, 3, 3)
    prototypes = random_graphs(rng, [1, 2, 3], values=(2, 3))
    for index in range(3):
        scene = one_scene(objects, index)
        graphs, weights = every_graph(scene, relations, deviation)
        assert weights.sum() == pytest.approx(1)
        for count in (1, 16, len(weights) + 3):
            best = np.argsort(-weights)[:count]
            expected = weights[best] / weights[best].sum()
            found, (found_weights,) = likely_graphs(scene, relations, count, deviation)
            np.testing.assert_allclose(found_weights[: len(best)], expected)
            np.testing.assert_allclose(
                found_weights @ class_probabilities(edit_distance(found, prototypes)),
                expected @ class_probabilities(edit_distance(graphs, prototypes))[best],
            )


def test_relation_weights_follow_the_gaussian():
    def left_of(centres):
        return (centres[..., None, :, 0] < centres[..., None, 0]).astype(int)

    centres = np.array([[[0, 0], [gap, 5]] for gap in (0.1, 0.5, 1.0, 2.0)])
    objects = Objects(np.ones((4, 2)), centres, np.zeros((4, 2, 4)), ())
    _, weights = likely_graphs(objects, left_of, position_deviation=0.8)
    np.testing.assert_allclose(weights[:, 0], norm.cdf(centres[:, 1, 0] / 0.8 / 2**0.5), atol=0.03)


def test_without_uncertainty_eq_2_is_eq_3():
    objects = random_objects(np.random.default_rng(1), 20, 4)
    objects = objects._replace(
        presence=objects.presence.round(),
        attributes=tuple(np.eye(a.shape[-1])[a.argmax(axis=-1)] for a in objects.attributes),
    )
    graphs, weights = likely_graphs(objects, count=3, position_deviation=0)
    assert (weights == [1, 0, 0]).all()
    np.testing.assert_equal(graphs, take_graphs(scene_graphs(objects), np.arange(60) // 3))


def test_a_scene_does_not_depend_on_its_batch(monkeypatch):
    objects = random_objects(np.random.default_rng(2), 12, 5)
    graphs, weights = likely_graphs(objects)
    for index in range(12):
        own = take_graphs(graphs, slice(16 * index, 16 * index + 16))
        np.testing.assert_equal(likely_graphs(one_scene(objects, index)), (own, weights[[index]]))
    monkeypatch.setattr(likely, "_BLOCK", 30_000)
    np.testing.assert_equal(likely_graphs(objects), (graphs, weights))


@pytest.mark.parametrize("option", [{"count": 0}, {"count": 1.5}, {"position_deviation": -1}])
def test_bad_options(option):
    with pytest.raises(InputError, match=next(iter(option))):
        likely_graphs(random_objects(np.random.default_rng(3), 1, 2), **option)
