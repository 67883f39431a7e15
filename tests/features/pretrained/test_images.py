import numpy as np
import pytest
from PIL import Image

from nesyjax.features.pretrained.images import ImageInputs

INPUTS = ImageInputs(168, 192, True, "bicubic", (0,), (1,))


def resized_and_cropped(pixels):
    height, width = (192 * length // min(pixels.shape[:2]) for length in pixels.shape[:2])
    whole = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))
    return whole[(height - 168) // 2 :, (width - 168) // 2 :][:168, :168]


@pytest.mark.parametrize("shape", [(191, 49), (49, 191), (640, 427), (32, 32), (900, 40)])
def test_preparing_is_exactly_a_resize_and_a_crop(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    np.testing.assert_array_equal(INPUTS.prepare(pixels), resized_and_cropped(pixels))


@pytest.mark.parametrize("shape", [(1000, 10), (10, 1000)])
def test_a_long_strip_differs_from_that_by_rounding_at_most(shape):
    pixels = np.random.default_rng(0).integers(80, 176, size=(*shape, 3), dtype=np.uint8)
    np.testing.assert_allclose(INPUTS.prepare(pixels) / 1, resized_and_cropped(pixels), atol=2)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_floats_are_prepared_as_bytes_are_but_for_rounding(channels):
    pixels = np.random.default_rng(0).integers(80, 176, (50, 70, channels), np.uint8)
    found = INPUTS.prepare(INPUTS.check((pixels + 0.25) / 255))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, INPUTS.prepare(pixels), atol=2.5)


@pytest.mark.parametrize("form", [np.uint16, lambda levels: levels / 65535])
def test_a_dim_image_is_neither_rounded_nor_brightened(form):
    levels = np.random.default_rng(0).integers(100, size=(192, 192))
    expected = np.dstack([levels[12:180, 12:180] / 257] * 3)
    np.testing.assert_allclose(INPUTS.prepare(INPUTS.check(form(levels))), expected, rtol=1e-5)
