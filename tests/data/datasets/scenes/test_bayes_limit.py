import itertools

import numpy as np
import pytest

from nesyjax.data.datasets.scenes.bayes_limit import bayes_correct
from nesyjax.data.datasets.scenes.layouts import PRESETS, World, task_layouts
from nesyjax.data.datasets.scenes.placement import acceptance, sample_scenes
from nesyjax.data.datasets.scenes.sketch import SKETCH
from nesyjax.errors import InputError
from tests.data.datasets.scenes.test_layouts import curriculum


def anchors(slots):
    return np.array([0, *(18 * np.exp(-1j * np.pi * slot / 4) for slot in slots)])


def simulated_acceptance(slots, noise, draws=40_000):
    moves = np.random.default_rng(0).uniform(-noise, noise, (draws, len(slots) + 1, 2))
    points = anchors(slots) + moves @ np.array([1, 1j])
    return np.all([abs(a - b) >= 9 for a, b in itertools.combinations(points.T, 2)], axis=0).mean()


def matchings(layout, noise, scenes, scene, colours=7):
    kinds = scenes.shapes[scene] * colours + scenes.colours[scene]
    slots = np.flatnonzero(scenes.present[scene])
    count = 0
    for order in map(list, itertools.permutations(slots)):
        if tuple(kinds[order]) != layout.kinds:
            continue
        moves = scenes.positions[scene, order] @ np.array([1, 1j]) - anchors(layout.slots)
        inside = max(abs(moves.real).max(), abs(moves.imag).max()) <= noise
        count += inside and layout.cue in (None, scenes.cues[scene, order[0]])
    return count


@pytest.mark.parametrize("slots", [(0,), (1,), (0, 1), (5, 6), (3, 7), (2, 3, 4), (0, 3, 7)])
def test_acceptance_matches_simulation(slots):
    assert acceptance(slots, 8.0) == pytest.approx(simulated_acceptance(slots, 8.0), abs=0.008)


@pytest.mark.parametrize(
    ("preset", "classes", "colours"),
    [
        ("relational", 10, 7),
        ("shared_objects", 10, 7),
        ("hidden_cue", 10, 7),
        ("independent", 39, 2),
    ],
)
def test_matches_a_classifier_written_scene_by_scene(preset, classes, colours):
    # Four kinds make `independent` classes repeat objects and resemble each other.
    world = curriculum(preset, 2, colours, noise=13.0, classes=classes)
    scenes = sample_scenes(world, 1, "validation", 4)
    layouts = task_layouts(world, 1) + task_layouts(world, 0)
    rates = np.array([acceptance(layout.slots, 13.0) for layout in layouts])
    counts = np.array(
        [
            [matchings(each, 13.0, scenes, n, colours) for each in layouts]
            for n in range(4 * classes)
        ]
    )
    winners = np.isclose(counts / rates, (counts / rates).max(axis=1, keepdims=True), rtol=1e-12)
    expected = winners[np.arange(len(counts)), scenes.labels] / winners.sum(axis=1)
    np.testing.assert_allclose(bayes_correct(world, scenes, 1, [0, 1]), expected)
    assert expected.mean() < 1
    assert (counts.max() > 1) == (preset == "independent")


def test_limit_equals_the_mean_of_the_best_posterior():
    # Holds only if the likelihood is the one that the generator really samples from.
    sketch = World(SKETCH, noise=12, classes=20)
    scenes = sample_scenes(sketch, 0, "validation", 40)
    layouts = task_layouts(sketch, 0)
    densities = np.array([[matchings(c, 12, scenes, n) for c in layouts] for n in range(800)])
    densities = densities / [simulated_acceptance(layout.slots, 12) for layout in layouts]
    best = (densities.max(axis=1) / densities.sum(axis=1)).mean()
    assert bayes_correct(sketch, scenes, 0, [0]).mean() == pytest.approx(best, abs=0.035)


@pytest.mark.parametrize(("preset", "limit"), [("relational", 0.958), ("shared_objects", 0.802)])
@pytest.mark.slow
def test_limit_of_the_standard_scenes(preset, limit):
    sketch = World(SKETCH, preset)
    means = []
    for task in range(30):
        group = range(task - task % 5, task - task % 5 + 5)
        means.append(
            bayes_correct(sketch, sample_scenes(sketch, task, "validation", 50), task, group)
        )
    assert np.mean(means) == pytest.approx(limit, abs=0.015)


@pytest.mark.parametrize("preset", PRESETS)
def test_without_noise_the_limit_is_one(preset):
    sketch = World(SKETCH, preset, noise=0)
    assert (
        bayes_correct(sketch, sample_scenes(sketch, 2, "validation", 3), 2, range(5)) == 1
    ).all()


def test_refuses_the_wrong_task():
    scenes = sample_scenes(World(SKETCH), 0, "validation", 1)
    with pytest.raises(InputError, match="must include"):
        bayes_correct(World(SKETCH), scenes, 0, [1])
    with pytest.raises(InputError, match="not drawn from task 1"):
        bayes_correct(World(SKETCH), scenes, 1, [1])
