"""The pretrained perception for Sketch."""

import jax
import numpy as np

from nesyjax.base import Progress
from nesyjax.cache import cached_arrays, entry_name
from nesyjax.data.layouts import PRETRAINING_CLASSES, Purpose, generator
from nesyjax.data.sketch import (
    COLOURS,
    IMAGE_SIZE,
    MAX_NOISE,
    SHAPES,
    Scenes,
    pretraining_scenes,
    render,
    true_objects,
)
from nesyjax.perception import (
    DetectorConfig,
    Perception,
    Pretraining,
    perception_from_arrays,
    perception_to_arrays,
    pretrain,
)

CONFIG = DetectorConfig(
    image_shape=(IMAGE_SIZE, IMAGE_SIZE, 3), attribute_sizes=(len(SHAPES), len(COLOURS))
)
FEATURES = 2048  # the backbone's 16 × 16 × 32 outputs, pooled 2 × 2
SCHEDULE = Pretraining()
# (noise, scenes of each class). One perception serves every noise level, so it must also have
# seen objects that the image's edge cuts off.
SCENES = ((8.0, 500), (MAX_NOISE, 150))
SEED = 0

_REVISION = 1  # raise it when a change to the code alters the scenes or the trained weights


def sketch_perception(progress: Progress | None = None) -> Perception:
    """The backbone and detector for Sketch, pretrained on first use and then read from the cache.

    It is the same for every seed, preset and noise level, and has seen no class of any task.

    Args:
        progress: wraps the training steps, as `progress(iterable, description)`.
    """

    def build() -> dict[str, np.ndarray]:
        scenes = _scenes()
        images, objects = render(scenes), true_objects(scenes)
        trained = pretrain(jax.random.key(SEED), CONFIG, images, objects, SCHEDULE, progress)
        return perception_to_arrays(trained)

    name = entry_name(
        "sketch-perception",
        revision=_REVISION,
        config=CONFIG,
        schedule=SCHEDULE,
        scenes=SCENES,
        classes=PRETRAINING_CLASSES,
        seed=SEED,
    )
    return perception_from_arrays(cached_arrays(name, build))


def _scenes() -> Scenes:
    rng = generator(SEED, Purpose.PRETRAINING_SCENES)
    parts = [pretraining_scenes(rng, noise, per_class) for noise, per_class in SCENES]
    return Scenes(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))
