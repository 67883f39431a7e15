"""The images and percepts of scenes, kept in the cache for a domain where they are slow to make."""

import hashlib
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8

from nesyjax.core.percepts import Objects, Percepts
from nesyjax.data.datasets.scenes.domain import Domain, Scenes
from nesyjax.scenes.detectors import Perception, perceive
from nesyjax.storage.cache import cached_arrays, entry_name

_REVISION = 1  # raise it when a change to the code alters the images or what is seen in them


def images_of(domain: Domain, scenes: Scenes) -> UInt8[np.ndarray, "scenes height width 3"]:
    if domain.backdrop is None:
        return domain.render(scenes)
    # Most pixels are the backdrop's, so the difference from it compresses well.
    backdrop = domain.backdrop()
    name = _entry(f"{domain.name}-images", scenes)
    stored = cached_arrays(name, lambda: {"xor": domain.render(scenes) ^ backdrop}, compress=True)
    return stored["xor"] ^ backdrop


def percepts_of(domain: Domain, perception: Perception, scenes: Scenes) -> Percepts:
    if domain.backdrop is None:
        return perceive(perception, domain.render(scenes))

    def build() -> dict[str, np.ndarray]:
        leaves = jax.tree.leaves(perceive(perception, images_of(domain, scenes)))
        return {str(index): leaf for index, leaf in enumerate(leaves)}

    stored = cached_arrays(_entry(f"{domain.name}-percepts", (scenes, perception)), build)
    features, presence, centres, boxes, *attributes = (stored[str(i)] for i in range(len(stored)))
    return Percepts(features, Objects(presence, centres, boxes, tuple(attributes)))


def pixels_of(
    domain: Domain, scenes: Scenes, shrink: int
) -> Float[np.ndarray, "scenes rows columns 3"]:
    """Images from 0 to 1 in float16, with each square of `shrink` pixels a side averaged."""
    images = images_of(domain, scenes)
    total = np.zeros((), np.uint32)
    for row, column in np.ndindex(shrink, shrink):
        total = total + images[:, row::shrink, column::shrink]
    most = 255 * shrink**2
    return (np.arange(most + 1) / most).astype(np.float16)[total]


def _entry(prefix: str, contents: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(contents):
        digest.update(np.asarray(leaf).tobytes())
    return entry_name(prefix, revision=_REVISION, contents=digest.hexdigest())
