import numpy as np
import pytest

from nesyjax.core.percepts import Objects
from nesyjax.errors import InputError
from nesyjax.scenes.graphs import compass_relations, likely_graphs, scene_graphs
from tests.scenes.graphs.graph_samples import random_objects


def seen_from_origin(degrees):
    angle = np.radians(degrees)
    ends = 7 * np.stack([np.sin(angle), -np.cos(angle)], axis=-1)
    return compass_relations(np.stack([np.zeros_like(ends), ends], axis=-2))


@pytest.mark.parametrize("offset", [-22.4, 0, 22.4])
def test_bins_are_centred_on_the_compass_points(offset):
    assert seen_from_origin(45 * np.arange(8) + offset)[:, 0, 1].tolist() == list(range(8))


def test_directions_reverse_on_bin_borders():
    edges = seen_from_origin(22.5 * np.arange(16)[:, None] + 1e-14 * np.arange(-20, 21))
    assert (edges[..., 1, 0] == (edges[..., 0, 1] + 4) % 8).all()


def test_coincident_centres_have_no_edge():
    assert (compass_relations(np.ones((3, 2))) == -1).all()


def test_the_most_likely_graph_is_compacted():
    objects = Objects(
        presence=np.array([[0.49, 0.5, 0.0, 0.9]]),
        centres=np.array([[[0, 0], [10, 10], [np.nan, np.nan], [20, 10]]]),
        boxes=np.zeros((1, 4, 4)),
        attributes=(np.eye(500)[None, [0, 499, 0, 300]],),
    )
    nodes, edges = scene_graphs(objects)
    assert nodes.tolist() == [[[499], [300], [-1], [-1]]]
    assert edges[0, :2, :2].tolist() == [[-1, 2], [6, -1]]
    assert (edges != -1).sum() == 2


def test_relations_see_no_padding():
    def crowd(centres):
        return np.full((*centres.shape[:-1], centres.shape[-2]), centres.shape[-2])

    objects = random_objects(np.random.default_rng(0), 30, 5)
    sizes = (objects.presence >= 0.5).sum(axis=1)
    edges = scene_graphs(objects, crowd).edges
    assert ((edges == sizes[:, None, None]).sum(axis=(1, 2)) == sizes * (sizes - 1)).all()


@pytest.mark.parametrize(("scenes", "slots", "values"), [(0, 3, (2,)), (2, 0, (2,)), (2, 3, ())])
def test_no_scenes_slots_or_attributes(scenes, slots, values):
    objects = random_objects(np.random.default_rng(1), scenes, slots, values)
    assert scene_graphs(objects).nodes.shape == (scenes, slots, 1)
    graphs, weights = likely_graphs(objects, count=4)
    assert graphs.nodes.shape == (4 * scenes, slots, 1)
    np.testing.assert_allclose(weights.sum(axis=1), np.ones(scenes))


@pytest.mark.parametrize("build", [scene_graphs, likely_graphs])
@pytest.mark.parametrize(
    ("relations", "message"),
    [
        ("compass", "must be a function"),
        (lambda centres: compass_relations(centres) / 2, "must be integers"),
        (lambda centres: compass_relations(centres)[..., 0], "must return shape"),
        (lambda centres: compass_relations(centres) - 1, "must lie between"),
    ],
)
def test_bad_relations(build, relations, message):
    with pytest.raises(InputError, match=message):
        build(random_objects(np.random.default_rng(2), 8, 4), relations)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"presence": np.ones(3)}, "presence must have shape"),
        ({"presence": np.full((2, 3), np.nan)}, "presence must lie between"),
        ({"centres": np.zeros((2, 3, 3))}, "centres must have shape"),
        ({"centres": np.full((2, 3, 2), np.inf)}, "centres must be finite"),
        ({"attributes": (np.ones((2, 3)),)}, "attribute 0 must have shape"),
        ({"attributes": (np.zeros((2, 3, 4)),)}, "attribute 0 must hold probabilities"),
    ],
)
def test_bad_objects(change, message):
    with pytest.raises(InputError, match=message):
        scene_graphs(random_objects(np.random.default_rng(3), 2, 3)._replace(**change))
