"""Random pictures of upright, flat shapes on grey, and a detector that is pretrained on them.

It serves pictures like Kandinsky patterns that come with no boxes.
"""

import colorsys
import dataclasses
import functools
from types import MappingProxyType

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from nesyjax.core.percepts import Objects
from nesyjax.core.records import Progress
from nesyjax.data.datasets.scenes.pretrained import SEED, cached_detector
from nesyjax.scenes.detectors.conv_detector import ConvDetector, DetectorConfig
from nesyjax.scenes.detectors.training import Pretraining
from nesyjax.storage.cache import entry_name

VOCABULARY = MappingProxyType(
    {
        "shape": ("triangle", "square", "circle"),
        "color": ("red", "yellow", "green", "cyan", "blue", "magenta"),  # around the hue circle
        "size": ("small", "large"),
    }
)
_SIDES = ((4, 10), (12, 18))  # pixels, of each size
_HUE_NOISE = 0.02  # of the circle
_FADING = 0.25  # the deviation of what saturation and brightness fall short of full
_DIMMEST = 0.25
_GREYS = (110, 145)
_NEAREST = 5  # pixels between two centres; nearer shapes hide each other
_CANVAS = 40  # pixels. The detector is convolutional, so it then serves images of any size.
_MOST_SHAPES = 4
_SCENES = 24_000
_SCHEDULE = Pretraining(steps=3000, batch_size=16)
_POOL = 7  # cells; 224 pixels then give 2,048 features
_SLOTS = 48
_REVISION = 1  # raise it when a change to the code alters the pictures or the trained weights


def flat_shapes(
    rng: np.random.Generator, count: int
) -> tuple[UInt8[np.ndarray, "count side side 3"], Objects]:
    slots = (count, _MOST_SHAPES)
    values = [rng.integers(len(each), size=slots) for each in VOCABULARY.values()]
    least, most = np.moveaxis(np.take(_SIDES, values[2], axis=0), -1, 0)
    sides = np.asarray(rng.integers(least, most, endpoint=True))
    centres = rng.uniform(2, _CANVAS - 2, (*slots, 2))
    corners = np.rint(centres - sides[..., None] / 2)
    boxes = np.concatenate([corners, corners + sides[..., None]], axis=-1).astype(np.float32)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    crowded = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=-1) < _NEAREST
    present = np.arange(_MOST_SHAPES) <= rng.integers(_MOST_SHAPES, size=(count, 1))
    present &= ~np.tril(crowded, -1).any(axis=-1)
    hues = values[1] / len(VOCABULARY["color"]) + rng.normal(0, _HUE_NOISE, slots)
    strengths = (1 - np.abs(rng.normal(0, _FADING, (*slots, 2)))).clip(_DIMMEST)
    images = np.empty((count, _CANVAS, _CANVAS, 3), np.uint8)
    for scene in range(count):
        image = Image.new("RGB", (_CANVAS, _CANVAS), 3 * (int(rng.integers(*_GREYS)),))
        for slot in np.flatnonzero(present[scene]):
            colour = colorsys.hsv_to_rgb(hues[scene, slot] % 1, *strengths[scene, slot])
            _draw(image, values[0][scene, slot], boxes[scene, slot], colour)
        images[scene] = np.asarray(image)
    pairs = zip(VOCABULARY.values(), values, strict=True)
    attributes = tuple(np.eye(len(names), dtype=np.float32)[own] for names, own in pairs)
    return images, Objects(present.astype(np.float32), centres, boxes, attributes)


def flat_detector(shape: tuple[int, int, int], progress: Progress | None = None) -> ConvDetector:
    """Returns the detector for images of this shape. It is pretrained once, and then cached."""
    sizes = tuple(map(len, VOCABULARY.values()))
    config = DetectorConfig(image_shape=(_CANVAS, _CANVAS, 3), attribute_sizes=sizes, pool=_POOL)
    examples = functools.partial(flat_shapes, np.random.default_rng(SEED), _SCENES)
    name = entry_name("flat-perception", revision=_REVISION, config=config, schedule=_SCHEDULE)
    weights = cached_detector(name, config, _SCHEDULE, examples, progress).weights
    resized = dataclasses.replace(config, image_shape=shape, slots=_SLOTS)
    return ConvDetector(resized, weights, VOCABULARY)


def _draw(image: Image.Image, shape: int, box: np.ndarray, colour: tuple[float, ...]) -> None:
    left, top, right, bottom = (box - [0, 0, 1, 1]).tolist()  # Pillow includes the last pixel
    fill = tuple(round(255 * each) for each in colour)
    pen = ImageDraw.Draw(image)
    if VOCABULARY["shape"][shape] == "triangle":
        pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
    else:
        paint = pen.rectangle if VOCABULARY["shape"][shape] == "square" else pen.ellipse
        paint((left, top, right, bottom), fill)
