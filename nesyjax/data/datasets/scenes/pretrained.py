"""The pretrained perception of each scene domain."""

import math
from types import MappingProxyType
from typing import NamedTuple

import jax
import numpy as np

from nesyjax.core.records import Progress
from nesyjax.data.datasets.scenes.domain import MAX_NOISE, Domain
from nesyjax.data.datasets.scenes.layouts import PRETRAINING_CLASSES, Purpose, generator
from nesyjax.nets.backbone import STRIDE, Backbone
from nesyjax.scenes.detectors import (
    DetectorConfig,
    Perception,
    Pretraining,
    perception_from_arrays,
    perception_to_arrays,
    pretrain,
)
from nesyjax.storage.cache import cached_arrays, entry_name

SEED = 0  # fixed, so that one perception serves every stream's seed
_REVISION = 1  # raise it when a change to the code alters the scenes or the trained weights


class PerceptionRecipe(NamedTuple):
    """All that differs between the domains' perceptions.

    Attributes:
        window, pool: as in `DetectorConfig`.
        scenes: pairs of a noise level and the scenes of each class. One perception serves every
            level, so it must also have seen objects that the image's edge cuts off.
    """

    window: int
    pool: int
    schedule: Pretraining
    scenes: tuple[tuple[float, int], ...]


RECIPES = MappingProxyType(
    {
        "sketch": PerceptionRecipe(3, 2, Pretraining(), ((8.0, 500), (MAX_NOISE, 150))),
        "clevr": PerceptionRecipe(5, 3, Pretraining(batch_size=8), ((8.0, 160), (MAX_NOISE, 60))),
    }
)


def detector_config(domain: Domain) -> DetectorConfig:
    recipe = RECIPES[domain.name]
    sizes = (len(domain.shapes), len(domain.colours))
    return DetectorConfig(
        image_shape=domain.image_shape,
        attribute_sizes=sizes,
        window=recipe.window,
        pool=recipe.pool,
    )


def feature_count(domain: Domain) -> int:
    side = STRIDE * RECIPES[domain.name].pool
    return math.prod(-(-size // side) for size in domain.image_shape[:2]) * Backbone.channels[-1]


def pretrained_perception(domain: Domain, progress: Progress | None = None) -> Perception:
    """A domain's backbone and detector, pretrained on first use and then read from the cache.

    It is the same for every seed, preset and noise level, and has seen no class of any task.

    Args:
        domain: Sketch or Clevr.
        progress: wraps the training steps, as `progress(iterable, description)`.
    """
    recipe = RECIPES[domain.name]
    config = detector_config(domain)

    def build() -> dict[str, np.ndarray]:
        rng = generator(SEED, Purpose.PRETRAINING_SCENES)
        parts = [domain.pretraining_scenes(rng, *each) for each in recipe.scenes]
        scenes = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
        truth = domain.render(scenes), domain.true_objects(scenes)
        trained = pretrain(jax.random.key(SEED), config, *truth, recipe.schedule, progress)
        return perception_to_arrays(trained)

    name = entry_name(
        f"{domain.name}-perception",
        revision=_REVISION,
        config=config,
        schedule=recipe.schedule,
        scenes=recipe.scenes,
        classes=PRETRAINING_CLASSES,
        seed=SEED,
    )
    return perception_from_arrays(cached_arrays(name, build))
