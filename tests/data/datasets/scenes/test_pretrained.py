import jax
import numpy as np
import pytest

from nesyjax.data.datasets.scenes import pretrained
from nesyjax.data.datasets.scenes.layouts import World
from nesyjax.data.datasets.scenes.placement import sample_scenes
from nesyjax.data.datasets.scenes.pretrained import feature_count, pretrained_detector
from nesyjax.data.datasets.scenes.sketch import SKETCH
from nesyjax.data.datasets.scenes.streams import DOMAINS
from nesyjax.scenes.detectors.scores import exact_graph_rate


@pytest.mark.parametrize(("name", "colours"), [("sketch", 7), ("clevr", 8)])
def test_pretrains_once_and_then_reads_the_cache(untrained, monkeypatch, name, colours):
    domain = DOMAINS[name]
    cold, warm = pretrained_detector(domain), pretrained_detector(domain)
    assert untrained == [(50, *domain.image_shape)]
    jax.tree.map(np.testing.assert_array_equal, cold.weights, warm.weights)
    percepts = warm.perceive(domain.render(sample_scenes(World(domain), 0, "validation", 1)))
    assert percepts.features.shape == (10, feature_count(domain))
    assert [values.shape for values in percepts.objects.attributes] == [
        (10, 6, 4),
        (10, 6, colours),
    ]

    other = pretrained.RECIPES[name]._replace(scenes=((7.0, 1),))
    monkeypatch.setattr(pretrained, "RECIPES", {name: other})
    pretrained_detector(domain)
    assert len(untrained) == 2


def test_exact_graph_rate_counts_each_kind_of_mistake_and_nothing_else():
    true = SKETCH.true_objects(sample_scenes(World(SKETCH, noise=0), 0, "validation", 1))
    found = jax.tree.map(lambda field: field[:, ::-1].copy(), true)
    found.centres[:, 1] += 0.3
    assert exact_graph_rate(found, true) == 1
    found.presence[0, 1] = 0.4
    found.presence[1, 0] = 0.6
    found.attributes[0][1, 0, 0] = 1
    found.attributes[1][1, 0, 0] = 1
    found.attributes[0][2, 1] = np.roll(found.attributes[0][2, 1], 1)
    found.centres[3] *= -1
    assert exact_graph_rate(found, true) == pytest.approx(0.6)
