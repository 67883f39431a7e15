"""A tiny detector on scenes unlike Sketch: grey, not square, and with one attribute."""

import functools
import pickle

import jax
import numpy as np
import pytest

from nesyjax.core.percepts import Objects, Percepts
from nesyjax.errors import InputError
from nesyjax.scenes.detectors.conv_detector import ConvDetector, DetectorConfig, train_conv_detector
from nesyjax.scenes.detectors.detector import Detector
from nesyjax.scenes.detectors.training import Pretraining
from tests.toys import compilations

CONFIG = DetectorConfig(image_shape=(18, 29, 1), attribute_sizes=(2,), slots=3, hidden=32)


def blobs(seed, scenes):
    """Up to two blobs, left and right, each dim or bright."""
    rng = np.random.default_rng(seed)
    presence = (rng.random((scenes, 2)) < 0.8).astype(np.float32)
    centres = rng.uniform([[3, 3], [18, 3]], [[10, 15], [26, 15]], (scenes, 2, 2))
    bright = rng.integers(2, size=(scenes, 2))
    y, x = np.mgrid[:18, :29] + 0.5
    squared = ((np.stack([x, y], -1) - centres[:, :, None, None]) ** 2).sum(axis=-1)
    images = (np.exp(-squared / 6) * (presence * (110 + 140 * bright))[..., None, None]).max(axis=1)
    boxes = np.concatenate([centres - [3, 2], centres + np.array([3, 2])], axis=-1)
    return images[..., None].astype(np.uint8), Objects(
        presence, centres, boxes, (np.eye(2)[bright],)
    )


@pytest.fixture(scope="module")
def detector():
    schedule = Pretraining(steps=400, batch_size=16, learning_rate=1e-2)
    return train_conv_detector(jax.random.key(0), CONFIG, *blobs(0, 2000), schedule)


@pytest.mark.slow
def test_finds_unseen_objects_to_a_fraction_of_a_pixel(detector):
    images, true = blobs(1, 200)
    found = detector.perceive(images).objects
    assert ((found.presence >= 0.5).sum(axis=1) == true.presence.sum(axis=1)).mean() > 0.97
    scenes, slots = np.nonzero(true.presence)
    gaps = np.linalg.norm(found.centres[scenes] - true.centres[scenes, slots, None], axis=-1)
    match = (scenes, gaps.argmin(axis=1))
    assert gaps.min(axis=1).mean() < 0.2
    assert np.abs(found.boxes[match] - true.boxes[scenes, slots]).mean() < 0.3
    assert (found.attributes[0][match] * true.attributes[0][scenes, slots]).sum(-1).mean() > 0.95


@pytest.mark.slow
def test_percepts_are_sorted_probabilities_and_unit_features(detector):
    features, objects = detector.perceive(blobs(1, 200)[0])
    assert (features.dtype, features.shape) == (np.float16, (200, 3 * 4 * 32))
    assert 0.5 < features.astype(np.float32).std() < 1.5
    assert (np.diff(objects.presence) <= 0).all()
    assert ((objects.presence > 0) & (objects.presence < 0.5)).any()
    np.testing.assert_allclose(objects.attributes[0].sum(axis=-1), 1, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("part", [slice(0, 0), slice(70, 71), slice(5, 100)])
def test_a_scene_does_not_depend_on_its_batch_and_nothing_recompiles(detector, part):
    images = blobs(2, 100)[0]
    whole = jax.tree.map(lambda field: field[part], detector.perceive(images))
    with compilations() as events:
        found = detector.perceive(images[part])
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), found, whole)
    assert not events


@pytest.mark.slow
def test_survives_an_npz_file_and_pickle(detector, tmp_path):
    np.savez(tmp_path / "detector.npz", **detector.arrays())
    with np.load(tmp_path / "detector.npz", allow_pickle=False) as stored:
        arrays = dict(stored)
    for copy in (ConvDetector.from_arrays(arrays), pickle.loads(pickle.dumps(detector))):
        assert (copy.config, copy.identity) == (CONFIG, detector.identity)
        jax.tree.map(np.testing.assert_array_equal, copy.weights, detector.weights)
    other = arrays | {"feature_scale": 2 * arrays["feature_scale"]}
    assert ConvDetector.from_arrays(other).identity != detector.identity
    for missing in ("config", "feature_scale"):
        with pytest.raises(InputError, match=missing):
            ConvDetector.from_arrays({k: v for k, v in arrays.items() if k != missing})


@pytest.mark.slow
def test_refuses_wrong_images(detector):
    images = blobs(0, 2)[0]
    for wrong in (images / 255, images[0], images[:, :16]):
        with pytest.raises(InputError, match=r"uint8 of shape \(n, 18, 29, 1\)"):
            detector.perceive(wrong)


def test_refuses_wrong_objects():
    images, objects = blobs(0, 4)
    for change, message in [
        ({"attributes": ()}, "shapes"),
        ({"centres": objects.centres * np.nan}, "NaN"),
        ({"presence": objects.presence * 0}, "at least one"),
    ]:
        with pytest.raises(InputError, match=message):
            train_conv_detector(
                jax.random.key(0), CONFIG, images, objects._replace(**change), Pretraining()
            )


@pytest.mark.parametrize(
    "change", [{"image_shape": (64, 64)}, {"attribute_sizes": (0,)}, {"slots": 0}, {"window": 2}]
)
def test_bad_settings_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        DetectorConfig(**{"image_shape": (64, 64, 3), "attribute_sizes": (2,), **change})


def test_a_detector_needs_no_training_or_weights():
    class Given(Detector):
        config_type = DetectorConfig
        weight_shapes = staticmethod(lambda config, arrays: {})

        def detect(self, images):
            return Percepts(images.mean(axis=(1, 2)), blobs(0, len(images))[1])

    vocabulary = {"light": ("dim", "bright")}
    detector = Given.from_arrays(Given(CONFIG, {}).arrays(), vocabulary=vocabulary)
    features, objects = detector.see(np.full((3, *detector.image_shape), 0.2))
    assert features.tolist() == [[51]] * 3
    assert objects.vocabulary == vocabulary
