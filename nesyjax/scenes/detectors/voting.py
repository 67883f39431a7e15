"""From what a head's cells say to one image's objects."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from nesyjax.core.percepts import Objects
from nesyjax.scenes.detectors.head import CellReadings, Head, HeadConfig, Maps, middle_radii

_READ_SHARE = 4  # a quarter of the cells are read; middles cover at most a ninth of their boxes
_FAINTEST = 0.02  # a cell with less has no vote
_VOTING = 0.5  # of the best cell's size: cells that see a centre this near saw its object
_ALIKE = np.log(2)  # unless they see a size this different, as of a cup in front of a person


def detect(config: HeadConfig, params: Any, maps: Maps) -> Objects:
    """Of one image, with a first axis of 1. The best cell left takes all that agree with it."""
    scores, cells, readings = jax.device_get(_read(config, params, maps))
    sizes = np.exp(np.minimum(readings.log_sizes, np.log(max(config.cells))))
    centres = cells[:, :0:-1] + 0.5 + readings.offsets * middle_radii(sizes)
    left = np.where(scores >= _FAINTEST, scores, 0)
    votes = np.zeros((config.slots, len(left)), np.float32)
    for slot in range(config.slots):
        best = left.argmax()
        reach = np.maximum(_VOTING * np.minimum(sizes, sizes[best]), middle_radii(sizes[best]))
        near = np.linalg.norm((centres - centres[best]) / reach, axis=1) < 1
        near &= np.abs(np.log(sizes / sizes[best]).mean(axis=1)) < _ALIKE
        votes[slot] = left * near
        left = left * ~near
    weights = votes**2 / np.maximum((votes**2).sum(axis=1, keepdims=True), _FAINTEST**2)
    middles, halves = (config.cell_side * weights @ each for each in (centres, sizes / 2))
    boxes = np.hstack([middles - halves, middles + halves]).clip(0, config.image_shape[1::-1] * 2)
    attributes = tuple(softmax(weights @ logits, axis=1) for logits in readings.logits)
    found = Objects(votes.max(axis=1), middles, boxes, attributes)
    return jax.tree.map(lambda array: array[None].astype(np.float32), found)


@jax.jit
def _read(
    config: HeadConfig, params: Any, maps: Maps
) -> tuple[Float[Array, " cells"], Array, CellReadings]:
    head = Head(config).bind(params)
    with jax.default_matmul_precision("highest"):
        x = head.encode(maps)
        logits = head.find(x)
        best, places = jax.lax.top_k(logits.ravel(), logits.size // _READ_SHARE)
        cells = jnp.stack(jnp.unravel_index(places, logits.shape), axis=1)
        return nn.sigmoid(best), cells, head.read(x, maps, cells)
