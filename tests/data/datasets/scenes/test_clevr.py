import itertools

import jax
import numpy as np
import pytest

import nesyjax
from nesyjax import InputError
from nesyjax.core.inputs import take
from nesyjax.data.datasets.scenes import streams
from nesyjax.data.datasets.scenes.clevr import CLEVR, as_solids
from nesyjax.data.datasets.scenes.layouts import World
from nesyjax.data.datasets.scenes.placement import sample_scenes
from nesyjax.data.datasets.scenes.raycasting import pictures
from nesyjax.data.datasets.scenes.raycasting.geometry import (
    EYE,
    Vector,
    floor_at,
    project,
    rays_through,
)
from nesyjax.data.datasets.scenes.raycasting.solids import frames_of, meet
from nesyjax.data.datasets.scenes.streams import as_pixels
from nesyjax.scenes.detectors.conv_detector import ConvDetector
from tests.toys import assert_same


def inside(scenes, at, x, y, z):
    """From the definitions of the four shapes."""
    east, south = scenes.positions[at]
    r = scenes.radii[at]
    turn = scenes.rotations[at]
    flat = (x - east + 1j * (y + south)) * np.exp(-1j * turn)
    half = r / np.sqrt(2)
    return (z >= 0) & {
        "sphere": abs(flat) ** 2 + (z - r) ** 2 <= r**2,
        "cylinder": (abs(flat) <= r) & (z <= 2 * r),
        "cone": abs(flat) <= r - z / 2,
        "cube": (np.maximum(abs(flat.real), abs(flat.imag)) <= half) & (z <= 2 * half),
    }[CLEVR.shapes[scenes.shapes[at]]]


def marched(scenes, at, origin, rays, steps):
    """The first step of each ray that is inside the solid; infinite if none is."""
    points = (
        np.asarray(o)[..., None] + d[..., None] * steps for o, d in zip(origin, rays, strict=True)
    )
    within = inside(scenes, at, *points)
    return np.where(within.any(axis=-1), steps[within.argmax(axis=-1)], np.inf)


def varied(noise=8.0, classes=12):
    return sample_scenes(World(CLEVR, "independent", noise, classes=classes), 0, "train", 1)


@pytest.mark.parametrize("shape", range(4))
def test_rays_from_every_side_meet_solids_where_marching_does(shape):
    scenes = varied()
    rng = np.random.default_rng(shape)
    scenes.shapes[0, 0] = shape
    solid = take(as_solids(scenes), (0, 0))
    rays = Vector(*rng.normal(size=(3, 600))).unit()
    aims = np.array([solid.x, solid.y, 4])[:, None] + rng.uniform(-5, 5, (3, 600))
    origin = Vector(*aims).moved(rays, -20)
    expected = marched(scenes, (0, 0), origin, rays, np.arange(0, 40, 0.01))
    hit, distance = map(np.asarray, meet(frames_of(solid), origin, rays))
    assert 100 < hit.sum() < 550
    assert (hit != np.isfinite(expected)).sum() <= 2  # a ray may graze between two steps
    both = hit & np.isfinite(expected)
    np.testing.assert_allclose(distance[both], expected[both], atol=0.011)
    assert not meet(frames_of(solid), origin, rays.scaled(-1))[0].any()


@pytest.mark.slow
def test_each_pixel_shows_the_nearest_solid_and_boxes_are_tight():
    scenes = take(varied(classes=2), [0])
    scenes.present[0] = [1, 1, 1, 0]
    scenes.cues[0] = False
    scenes.shapes[0] = [0, 3, 2, 0]
    scenes.positions[0, :3] = [[0, 0], [3, 8.6], [-3, -8.6]]
    scenes.colours[0, :3] = [1, 3, 2]
    (image,) = CLEVR.render(scenes)
    (boxes,) = CLEVR.true_objects(scenes).boxes
    x, y = np.meshgrid(np.arange(60, 100) + 0.5, np.arange(35, 85) + 0.5)
    steps = np.arange(100, 140, 0.05)
    depths = np.stack([marched(scenes, (0, i), EYE, rays_through(x, y), steps) for i in range(3)])
    covered = np.isfinite(depths)
    patch = image[35:85, 60:100].astype(int)
    assert (covered.sum(axis=0) > 1).sum() > 30, "the solids should hide each other"
    nearest = depths.argmin(axis=0)[covered.any(axis=0)]
    assert np.mean(patch.argmax(axis=-1)[covered.any(axis=0)] == nearest) > 0.98  # red, green, blue
    for own, box in zip(covered, boxes, strict=False):
        np.testing.assert_allclose(
            [x[own].min(), y[own].min(), x[own].max(), y[own].max()], box, atol=1.8
        )


def test_shadows_fall_away_from_the_key_lamp_and_leave_the_far_floor_alone():
    scenes = take(varied(classes=2), [0])
    scenes.present[0] = [1, 0, 0, 0]
    scenes.positions[0, 0] = 0
    scenes.shapes[0, 0] = 3
    light = CLEVR.render(scenes)[0].sum(axis=-1) / pictures.empty_floor().sum(axis=-1)

    def at(east, north):
        x, y = project(Vector(east, north, 0.0)).astype(int)
        return light[y, x]

    assert at(6.5, 4) < 0.85 < 0.95 < at(-6.5, -4)
    assert (light[:25] == 1).all()
    assert (light[:, :45] == 1).all()


def test_the_camera_has_perspective_and_inverts_its_own_projection():
    points = Vector(np.array([-10.0, 10, -10, 10]), np.array([20.0, 20, -20, -20]), np.zeros(4))
    seen = project(points)
    assert seen[3, 0] - seen[2, 0] > 1.2 * (seen[1, 0] - seen[0, 0]) > 0
    np.testing.assert_allclose(floor_at(*seen.T), points, atol=1e-9)


def test_solids_stay_apart_and_in_view_at_the_most_noise():
    scenes = sample_scenes(World(CLEVR, "independent", 14, classes=100), 0, "train", 30)
    for a, b in itertools.combinations(range(4), 2):
        gap = np.linalg.norm(scenes.positions[:, a] - scenes.positions[:, b], axis=1)
        assert (gap >= scenes.radii[:, a] + scenes.radii[:, b])[scenes.present[:, b]].all()
    corners = take(scenes, np.arange(16))
    corners.positions[:, 0] = np.tile([[32, 14], [-32, -14], [14, 32], [-26.8, 26.8]], (4, 1))
    corners.shapes[:, 0] = np.repeat(np.arange(4), 4)
    corners.radii[:, 0] = 4.5
    centres = CLEVR.true_objects(corners).centres[:, 0]
    assert ((centres > 0) & (centres < [160, 120])).all()
    assert CLEVR.render(corners).shape == (16, 120, 160, 3)


def test_a_picture_depends_on_its_own_scene_alone():
    scenes = varied()
    images = CLEVR.render(scenes)
    np.testing.assert_array_equal(CLEVR.render(take(scenes, [7, 2])), images[[7, 2]])
    assert (CLEVR.render(scenes._replace(cues=~scenes.cues)) != images).any(axis=(1, 2, 3)).all()
    with pytest.raises(InputError, match="too large for the renderer"):
        CLEVR.render(scenes._replace(radii=3 * scenes.radii))


@pytest.mark.slow
def test_a_stream_is_drawn_and_perceived_once(untrained, monkeypatch, tmp_path):
    def stream():
        return nesyjax.clevr_stream(2, classes=3, train_per_class=2, test_per_class=1)

    first = stream()[1]
    assert first.train.y.tolist() == [3, 4, 5, 3, 4, 5]
    scenes = sample_scenes(World(CLEVR, classes=3), 1, "train", 2)
    drawn = CLEVR.render(scenes)
    monkeypatch.setattr(pictures, "photograph", None)
    monkeypatch.setattr(ConvDetector, "detect", None)
    assert_same(stream()[1], first)
    np.testing.assert_array_equal(streams.render_images(CLEVR, scenes), drawn)
    halved = jax.image.resize(drawn / 255, (6, 60, 80, 3), "linear", antialias=False)
    np.testing.assert_allclose(as_pixels(World(CLEVR), 2).see(scenes), halved, atol=1e-3)
