"""The pretrained detector of each scene domain."""

import math
from collections.abc import Callable
from types import MappingProxyType
from typing import NamedTuple

import jax
import numpy as np

from nesyjax.core.percepts import Objects
from nesyjax.core.records import Progress
from nesyjax.data.datasets.scenes.domain import Domain
from nesyjax.data.datasets.scenes.layouts import MAX_NOISE, PRETRAINING_CLASSES, Purpose, generator
from nesyjax.data.datasets.scenes.placement import sample_pretraining_scenes
from nesyjax.nets.backbone import STRIDE, Backbone
from nesyjax.scenes.detectors.conv_detector import ConvDetector, DetectorConfig, train_conv_detector
from nesyjax.scenes.detectors.training import Pretraining
from nesyjax.storage.cache import cached_arrays, entry_name

SEED = 0  # fixed, so that one detector serves every stream's seed
_REVISION = 1  # raise it when a change to the code alters the scenes or the trained weights


class Recipe(NamedTuple):
    """All that differs between the domains' detectors.

    Attributes:
        window, pool: as in `DetectorConfig`.
        scenes: pairs of a noise level and the scenes of each class. One detector serves every
            level, so it must also have seen objects that the image's edge cuts off.
    """

    window: int
    pool: int
    schedule: Pretraining
    scenes: tuple[tuple[float, int], ...]


RECIPES = MappingProxyType(
    {
        "sketch": Recipe(3, 2, Pretraining(), ((8.0, 500), (MAX_NOISE, 150))),
        "clevr": Recipe(5, 3, Pretraining(batch_size=8), ((8.0, 160), (MAX_NOISE, 60))),
    }
)


def feature_count(domain: Domain) -> int:
    side = STRIDE * RECIPES[domain.name].pool
    return math.prod(-(-size // side) for size in domain.image_shape[:2]) * Backbone.channels[-1]


def pretrained_detector(domain: Domain, progress: Progress | None = None) -> ConvDetector:
    """Returns a domain's detector, which is pretrained on first use and then read from the cache.

    It is the same for every seed, preset and noise level, and has seen no class of any task.
    """
    window, pool, schedule, amounts = RECIPES[domain.name]
    sizes = (len(domain.shapes), len(domain.colours))
    config = DetectorConfig(
        image_shape=domain.image_shape, attribute_sizes=sizes, window=window, pool=pool
    )

    def examples() -> tuple[np.ndarray, Objects]:
        rng = generator(SEED, Purpose.PRETRAINING_SCENES)
        parts = [sample_pretraining_scenes(rng, domain, *each) for each in amounts]
        scenes = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
        return domain.render(scenes), domain.true_objects(scenes)

    key = {"revision": _REVISION, "scenes": amounts, "classes": PRETRAINING_CLASSES, "seed": SEED}
    name = entry_name(f"{domain.name}-perception", config=config, schedule=schedule, **key)
    return cached_detector(name, config, schedule, examples, progress)


def cached_detector(
    name: str,
    config: DetectorConfig,
    schedule: Pretraining,
    examples: Callable[[], tuple[np.ndarray, Objects]],
    progress: Progress | None,
) -> ConvDetector:
    """Returns the detector that the cache holds as `name`, or else trains it on `examples()`."""

    def train() -> dict[str, np.ndarray]:
        key = jax.random.key(SEED)
        return train_conv_detector(key, config, *examples(), schedule, progress).arrays()

    return ConvDetector.from_arrays(cached_arrays(name, train))
