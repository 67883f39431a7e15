import jax
import numpy as np
import pytest

from nesyjax.data import sketch_perception as module
from nesyjax.data.perception_quality import exact_graph_rate
from nesyjax.data.sketch import Sketch, render, sample_scenes, true_objects
from nesyjax.data.sketch_perception import sketch_perception
from nesyjax.perception import Pretraining, perceive


def test_pretrains_once_and_then_reads_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(module, "SCHEDULE", Pretraining(steps=3, batch_size=2))
    monkeypatch.setattr(module, "SCENES", ((8.0, 1),))
    shown = []

    def progress(steps, description):
        shown.append(len(steps))
        return steps

    cold, warm = sketch_perception(progress), sketch_perception(progress)
    assert shown == [3]
    jax.tree.map(np.testing.assert_array_equal, cold, warm)
    percepts = perceive(warm, render(sample_scenes(Sketch(), 0, "validation", 1)))
    assert percepts.features.shape == (10, 2048)
    assert [values.shape for values in percepts.objects.attributes] == [(10, 6, 4), (10, 6, 7)]

    monkeypatch.setattr(module, "SCENES", ((7.0, 1),))
    sketch_perception(progress)
    assert shown == [3, 3]


def test_exact_graph_rate_counts_each_kind_of_mistake_and_nothing_else():
    true = true_objects(sample_scenes(Sketch(noise=0), 0, "validation", 1))
    found = jax.tree.map(lambda field: field[:, ::-1].copy(), true)
    found.centres[:, 1] += 0.3
    assert exact_graph_rate(found, true) == 1
    found.presence[0, 1] = 0.4
    found.presence[1, 0], found.attributes[0][1, 0, 0], found.attributes[1][1, 0, 0] = 0.6, 1, 1
    found.attributes[0][2, 1] = np.roll(found.attributes[0][2, 1], 1)
    found.centres[3] *= -1
    assert exact_graph_rate(found, true) == pytest.approx(0.6)
