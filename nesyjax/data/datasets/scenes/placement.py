"""Samples scenes of a class: its objects on a plane, moved by noise.

The origin is the scene's centre, x points east and y south. One unit is a Sketch pixel.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from nesyjax.data.datasets.scenes.domain import Domain, Scenes
from nesyjax.data.datasets.scenes.layouts import (
    COMPASS_SLOTS,
    MAX_OBJECTS,
    Purpose,
    SceneLayout,
    World,
    generator,
    pretraining_layouts,
    task_layouts,
)
from nesyjax.errors import require_choice, require_count

SPLITS = ("train", "validation", "test")  # a split's place here seeds its scenes
RING_RADIUS = 18.0  # pixels from the middle object to the others
MIN_DISTANCE = 9.0  # pixels between centres, so that no object hides another in full

_INTEGRATION_POINTS = 2**17  # quasi-random, for the chance that a draw passes `MIN_DISTANCE`


def anchors(slots: Sequence[int]) -> Float[np.ndarray, "objects 2"]:
    """Returns where objects lie without noise: the centre, then the given compass slots."""
    angles = 2 * np.pi * np.asarray(slots) / COMPASS_SLOTS
    ring = RING_RADIUS * np.stack([np.cos(angles), -np.sin(angles)], axis=-1)
    return np.concatenate([np.zeros((1, 2)), ring])


def sample_scenes(world: World, task: int, split: str, per_class: int) -> Scenes:
    """Draws `per_class` scenes of each class of a task, from "train", "validation" or "test"."""
    require_choice("split", split, SPLITS)
    layouts = task_layouts(world, task)
    rng = generator(world.seed, Purpose.SCENES, task, SPLITS.index(split))
    return _sample(rng, world.domain, layouts, world.noise, per_class)


def sample_pretraining_scenes(
    rng: np.random.Generator, domain: Domain, noise: float, per_class: int
) -> Scenes:
    """Draws scenes of the classes that are kept out of every task."""
    return _sample(rng, domain, pretraining_layouts(domain.kinds), noise, per_class)


def _sample(
    rng: np.random.Generator,
    domain: Domain,
    layouts: Sequence[SceneLayout],
    noise: float,
    per_class: int,
) -> Scenes:
    """Draws `per_class` scenes of each layout. Labels cycle, so any prefix is balanced."""
    require_count("per_class", per_class)
    shape = (per_class * len(layouts), MAX_OBJECTS)
    labels = np.tile(np.arange(len(layouts), dtype=np.int32), per_class)
    present = np.zeros(shape, bool)
    cues = np.zeros(shape, bool)
    kinds = np.zeros(shape, np.int32)
    positions = np.zeros((*shape, 2))
    for label, layout in enumerate(layouts):
        count = len(layout.kinds)
        roles = rng.permuted(np.tile(np.arange(count), (per_class, 1)), axis=1)
        coins = rng.random(roles.shape) < 0.5
        scattered = _scatter(rng, anchors(layout.slots), noise, per_class)
        where = np.s_[label :: len(layouts), :count]
        present[where] = True
        kinds[where] = np.asarray(layout.kinds)[roles]
        positions[where] = np.take_along_axis(scattered, roles[..., None], axis=1)
        cues[where] = coins if layout.cue is None else np.where(roles == 0, layout.cue, coins)
    shapes, colours = np.divmod(kinds, len(domain.colours))
    radii, rotations = rng.uniform(*domain.radii, shape), rng.uniform(0, 2 * np.pi, shape)
    outlines = rng.uniform(*domain.outlines, shape) if domain.outlines else None
    return Scenes(labels, present, shapes, colours, positions, radii, rotations, cues, outlines)


def acceptance(slots: Sequence[int], noise: float) -> float:
    """Returns the probability that one draw of noise leaves all objects `MIN_DISTANCE` apart."""
    # The noise has the symmetries of a square. Layouts that are turns or mirror images of each
    # other must get the very same number, or rounding would break their ties.
    canonical = min(
        tuple(sorted((mirror * slot + turn) % COMPASS_SLOTS for slot in slots))
        for mirror in (1, -1)
        for turn in range(0, COMPASS_SLOTS, COMPASS_SLOTS // 4)
    )
    return _integrate_acceptance(canonical, noise)


@functools.lru_cache(maxsize=1024)
def _integrate_acceptance(slots: tuple[int, ...], noise: float) -> float:
    """Estimates `acceptance` by quasi-Monte Carlo, on multiples of the square roots of primes."""
    centres = anchors(slots)
    steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19][: centres.size]).reshape(centres.shape)
    points = np.arange(_INTEGRATION_POINTS)[:, None, None] * steps
    return float(_far_apart(centres + noise * (2 * (points - np.floor(points)) - 1)).mean())


def _scatter(
    rng: np.random.Generator, centres: Float[np.ndarray, "objects 2"], noise: float, count: int
) -> Float[np.ndarray, "scenes objects 2"]:
    positions = np.empty((count, *centres.shape))
    pending = np.arange(count)
    while len(pending):
        positions[pending] = centres + rng.uniform(-noise, noise, (len(pending), *centres.shape))
        pending = pending[~_far_apart(positions[pending])]
    return positions


def _far_apart(positions: Float[np.ndarray, "scenes objects 2"]) -> Bool[np.ndarray, " scenes"]:
    apart = np.ones(len(positions), bool)
    for a, b in itertools.combinations(range(positions.shape[1]), 2):
        dx, dy = (positions[:, a] - positions[:, b]).T
        apart &= dx**2 + dy**2 >= MIN_DISTANCE**2
    return apart
