import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.spatial.distance import pdist

from nesyjax.core.inputs import take
from nesyjax.data.datasets.scenes.layouts import PRESETS, World
from nesyjax.data.datasets.scenes.placement import sample_scenes
from nesyjax.data.datasets.scenes.sketch import COLOURS, SHAPES, SKETCH
from nesyjax.errors import InputError

SIDES = {"square": 4, "triangle": 3, "circle": 360, "pentagon": 5}
RGB = {
    "blue": (40, 90, 255),
    "red": (235, 40, 40),
    "purple": (160, 60, 220),
    "green": (40, 190, 70),
    "yellow": (245, 230, 50),
    "orange": (255, 140, 20),
    "white": (255, 255, 255),
}


def corners(scenes, at, inset=0.0):
    sides = SIDES[SHAPES[scenes.shapes[at]]]
    angles = scenes.rotations[at] + 2 * np.pi * np.arange(sides) / sides
    radius = scenes.radii[at] - inset / np.cos(np.pi / sides)
    return 32 + scenes.positions[at] + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def pillow_render(scenes, scene, zoom=16):
    image = Image.new("RGB", (64 * zoom, 64 * zoom))
    for slot in np.flatnonzero(scenes.present[scene]):
        at = (scene, slot)
        mask = Image.new("1", image.size)
        ImageDraw.Draw(mask).polygon((corners(scenes, at) * zoom).ravel().tolist(), fill=1)
        if not scenes.cues[at]:
            hole = corners(scenes, at, scenes.outlines[at])
            ImageDraw.Draw(mask).polygon((hole * zoom).ravel().tolist(), fill=0)
        image.paste(RGB[COLOURS[scenes.colours[at]]], mask=mask)
    return np.asarray(image.reduce(zoom))


def test_render_matches_supersampled_pillow():
    scenes = sample_scenes(World(SKETCH, "independent", noise=14, classes=40), 0, "train", 1)
    images = SKETCH.render(scenes)
    assert images.dtype == np.uint8
    expected = np.stack([pillow_render(scenes, scene) for scene in range(40)])
    errors = np.abs(images.astype(int) - expected)
    assert errors[expected.any(axis=-1)].mean() < 4
    assert errors.max() < 80


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("filled", [True, False])
def test_ink_has_the_closed_form_area_and_centre(shape, filled):
    scenes = sample_scenes(World(SKETCH, noise=6), 0, "train", 5)
    ones = np.ones_like(scenes.shapes)
    scenes = scenes._replace(
        present=scenes.present & (np.arange(4) == 0),
        shapes=ones * SHAPES.index(shape),
        colours=ones * COLOURS.index("white"),
        cues=ones == filled,
    )
    ink = SKETCH.render(scenes)[..., 0] / 255
    sides = SIDES[shape]
    outer = scenes.radii[:, 0] * np.cos(np.pi / sides)
    inner = 0 if filled else outer - scenes.outlines[:, 0]
    area = sides * np.tan(np.pi / sides) * (outer**2 - inner**2)
    errors = np.abs(ink.sum(axis=(1, 2)) / area - 1)
    assert errors.mean() < 0.01
    assert errors.max() < 0.04
    moments = np.stack([ink.sum(axis=1), ink.sum(axis=2)], axis=1) @ (np.arange(64) + 0.5)
    shifts = np.abs(moments / ink.sum(axis=(1, 2))[:, None] - 32 - scenes.positions[:, 0])
    assert shifts.mean() < 0.03
    assert shifts.max() < 0.2  # thin lines along the pixel grid's diagonal are the worst


def test_an_image_does_not_depend_on_its_batch():
    scenes = sample_scenes(World(SKETCH, "independent"), 0, "train", 30)
    for part in (slice(280, 281), slice(0, 0)):
        alone = take(scenes, part)
        np.testing.assert_array_equal(SKETCH.render(alone), SKETCH.render(scenes)[part])


def test_true_objects_describe_the_scene():
    scenes = sample_scenes(World(SKETCH, "independent", noise=7), 0, "train", 3)
    objects = SKETCH.true_objects(scenes)
    np.testing.assert_array_equal(objects.presence, scenes.present)
    for at in zip(*np.nonzero(scenes.present), strict=True):
        points = corners(scenes, at)
        np.testing.assert_allclose(objects.boxes[at], [*points.min(0), *points.max(0)], atol=1e-3)
        np.testing.assert_allclose(objects.centres[at], points.mean(0), atol=1e-3)
        assert objects.attributes[0][at][scenes.shapes[at]] == 1
        assert objects.attributes[1][at][scenes.colours[at]] == 1


def test_without_noise_objects_sit_at_the_centre_and_on_the_compass():
    scenes = sample_scenes(World(SKETCH, noise=0), 0, "train", 1)
    points = scenes.positions[:, :3] @ np.array([1, 1j])
    np.testing.assert_allclose(np.sort(abs(points)), [[0, 18, 18]] * 10)
    np.testing.assert_allclose(np.sin(4 * np.angle(points)), 0, atol=1e-9)


def test_noise_fills_its_box_and_keeps_objects_apart():
    def by_kind(noise):
        scenes = sample_scenes(World(SKETCH, noise=noise), 0, "train", 100)
        order = (7 * scenes.shapes + scenes.colours)[:, :3].argsort(axis=1)
        return np.take_along_axis(scenes.positions, order[..., None], axis=1)

    moved = by_kind(8)
    assert 7.9 < np.abs(moved - by_kind(0)).max() <= 8
    assert 9 <= min(pdist(centres).min() for centres in moved) < 9.2


def test_style_and_slot_order_say_nothing_about_the_class():
    scenes = sample_scenes(World(SKETCH, noise=0), 0, "train", 400)
    at_centre = (scenes.positions[:, :3] == 0).all(axis=-1)
    for label in range(10):
        rows = scenes.labels == label
        assert rows.sum() == 400
        np.testing.assert_allclose(at_centre[rows].mean(axis=0), 1 / 3, atol=0.09)
        assert scenes.cues[rows, :3][at_centre[rows]].mean() == pytest.approx(0.5, abs=0.09)
    np.testing.assert_allclose([scenes.radii.min(), scenes.radii.max()], [5, 6.5], atol=0.01)
    np.testing.assert_allclose([scenes.outlines.min(), scenes.outlines.max()], [1, 2], atol=0.01)


def test_hidden_cue_is_the_fill_of_the_centre_object():
    scenes = sample_scenes(World(SKETCH, "hidden_cue", noise=0), 0, "train", 50)
    at_centre = (scenes.positions[:, :3] == 0).all(axis=-1)
    np.testing.assert_array_equal(scenes.cues[:, :3][at_centre], scenes.labels % 2 == 0)
    assert scenes.cues[:, :3][~at_centre].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("preset", PRESETS)
def test_scenes_repeat_and_splits_differ(preset):
    first = sample_scenes(World(SKETCH, preset), 7, "train", 5)
    others = [sample_scenes(World(SKETCH, preset), 7, split, 5) for split in ("validation", "test")]
    np.testing.assert_equal(
        tuple(first), tuple(sample_scenes(World(SKETCH, preset), 7, "train", 5))
    )
    centres = np.concatenate([scenes.positions[scenes.present] for scenes in (first, *others)])
    assert len(np.unique(centres)) == centres.size


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "other"},
        {"noise": -1},
        {"noise": 14.5},
        {"noise": float("nan")},
        {"noise": "8"},
        {"seed": -1},
        {"classes": 1},
        {"classes": 57},
        {"preset": "shared_objects", "classes": 12},
        {"preset": "hidden_cue", "classes": 5},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=list(settings)[-1]):
        World(SKETCH, **settings)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [((-1, "train", 1), "task"), ((0, "dev", 1), "split"), ((0, "train", 0), "per_class")],
)
def test_bad_requests_are_named(arguments, name):
    with pytest.raises(InputError, match=name):
        sample_scenes(World(SKETCH), *arguments)
