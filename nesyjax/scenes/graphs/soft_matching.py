"""The likelihood of a scene under a soft prototype, summed over matchings of objects to roles.

Each role is filled with some probability, by an object with its attributes, and the positions of
all roles are jointly Gaussian. Objects that fill no role are clutter: a Poisson number, of any
kind, anywhere. Likelihoods are relative to that of clutter, so they have no unit.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nesyjax.core.percepts import Objects
from nesyjax.scenes.graphs.arrays import ABSENT
from nesyjax.scenes.graphs.scenes import FAINTEST, check_objects

# Positions are in units of their overall deviation. An even spread with that deviation has area 12.
LOG_AREA_PER_PEAK = float(np.log(12 / (2 * np.pi)))
UNFILLED = ABSENT  # in place of a slot, for a role that no object fills
SUREST = 0.9999  # no presence is certain, so that no scene is impossible
_MARGIN = 14.0  # a partial matching this far below a scene's best log-weight has a millionth of it
_BEAM = 64  # the most partial matchings of one scene, which bounds the time


class Detections(NamedTuple):
    """A detector's objects, with the most probable slots first and no slot that is always empty."""

    presence: Float[np.ndarray, "scenes slots"]
    positions: Float[np.ndarray, "scenes slots 2"]
    attributes: tuple[Float[np.ndarray, "scenes slots _values"], ...]


class Prototype(NamedTuple):
    """The distribution of one class's scenes or, with one more axis in front, of several.

    Attributes:
        presence: the probability that each role is filled; 0 for padding.
        attributes: each role's distribution over the values of each attribute, side by side.
        mean, covariance: of the x and y of one role after another.
        clutter: the expected number of other objects.
    """

    presence: Float[np.ndarray, "*classes roles"]
    attributes: Float[np.ndarray, "*classes roles values"]
    mean: Float[np.ndarray, "*classes coordinates"]
    covariance: Float[np.ndarray, "*classes coordinates coordinates"]
    clutter: Float[np.ndarray, "*classes"]


class Matchings(NamedTuple):
    """The likely matchings of all scenes, in the scenes' order.

    Attributes:
        slots: the slot that fills each role, or `UNFILLED`.
        positions: of all roles; for a missing one, as expected from the others.
        covariances, pattern: the covariance of those positions is `covariances[pattern]`.
    """

    scene: Int[np.ndarray, " matchings"]
    log_weight: Float[np.ndarray, " matchings"]
    slots: Int[np.ndarray, "matchings roles"]
    positions: Float[np.ndarray, "matchings coordinates"]
    pattern: Int[np.ndarray, " matchings"]
    covariances: Float[np.ndarray, "patterns coordinates coordinates"]

    def log_likelihoods(self) -> Float[np.ndarray, " scenes"]:
        return np.logaddexp.reduceat(self.log_weight, _starts(self.scene))


def detections_of(objects: Objects, unit: float) -> Detections:
    presence, centres, _, attributes = check_objects(objects)
    presence = np.where(presence < FAINTEST, 0, np.minimum(presence, SUREST))
    order = np.argsort(-presence, axis=1, kind="stable")[:, : (presence > 0).sum(axis=1).max()]
    kept = np.arange(len(order))[:, None], order
    shares = tuple(each[kept] / each[kept].sum(axis=-1, keepdims=True) for each in attributes)
    return Detections(presence[kept], centres[kept] / unit, shares)


def unmatched_weight(presence: np.ndarray, clutter: np.ndarray) -> np.ndarray:
    """Returns the weight of a slot that fills no role, because it is empty or is clutter."""
    return 1 - presence + presence * clutter


def match(prototype: Prototype, seen: Detections) -> Matchings:
    """Returns the likely matchings with the positions of all roles, which is EM's E step."""
    return _beam_search(prototype, seen, place_all=True)


def log_likelihood(prototype: Prototype, seen: Detections) -> Float[np.ndarray, " scenes"]:
    """Returns log p(scene | prototype), with less work than `match` takes."""
    return _beam_search(prototype, seen, place_all=False).log_likelihoods()


def _beam_search(prototype: Prototype, seen: Detections, place_all: bool) -> Matchings:
    """Fills one role after another. Each position narrows the Gaussian of those that follow.

    Matchings lie along the last axis, as NumPy is slow along short ones. Without `place_all`,
    only the positions of the roles to come are kept up.
    """
    count, slots = seen.presence.shape
    base, gains = _score_attributes(Prototype(*(each[None] for each in prototype)), seen)
    gains = np.ascontiguousarray(gains[:, :, 0].T)  # [roles, slots, scenes]
    places = np.ascontiguousarray(seen.positions.T)  # [2, slots, scenes]
    scene, log_weight, pattern = np.arange(count), base[:, 0], np.zeros(count, int)
    taken = np.zeros((0, count), int)
    positions = np.repeat(prototype.mean.astype(float)[:, None], count, axis=1)
    covariances = prototype.covariance[None].astype(float)
    dropped = 0  # coordinates
    for role in np.flatnonzero(prototype.presence):
        own = slice(2 * role - dropped, 2 * role + 2 - dropped)
        precision = np.linalg.inv(covariances[:, own, own])
        peak = LOG_AREA_PER_PEAK + np.log(np.linalg.det(precision)) / 2
        offsets = dx, dy = places.take(scene, axis=2) - positions[own, None]
        (xx, xy), (_, yy) = precision.T.take(pattern, axis=2) / 2
        options = np.empty((slots + 1, len(scene)))  # `UNFILLED` is the last slot
        options[:slots] = gains[role].take(scene, axis=1) + peak[pattern]
        options[:slots] -= (xx * dx + 2 * xy * dy) * dx + yy * dy**2
        options[taken, np.arange(len(scene))] = -np.inf
        options[UNFILLED] = np.log1p(-prototype.presence[role])
        options += log_weight

        parent, slot = _prune_beam(scene, options)
        filled, before = slot < slots, pattern[parent]
        scene, log_weight = scene[parent], options[slot, parent]
        taken = np.vstack([taken.take(parent, axis=1), np.where(filled, slot, UNFILLED)])
        kept = slice(0 if place_all else own.stop, None)
        dropped += int(kept.start)
        pull = covariances[:, kept, own] @ precision
        positions = positions[kept].take(parent, axis=1)
        if slots and len(positions):
            moved = filled * offsets[:, slot.clip(max=slots - 1), parent]
            positions += np.einsum("acm,am->cm", pull.T.take(before, axis=2), moved)
        narrowed = covariances[:, kept, kept] - pull @ covariances[:, own, kept]
        patterns = before + filled * len(pull)
        live = np.bincount(patterns, minlength=2 * len(pull)) > 0
        pattern = (live.cumsum() - 1)[patterns]
        covariances = np.concatenate([covariances[:, kept, kept], narrowed])[live]
    return Matchings(scene, log_weight, taken.T, positions.T, pattern, covariances)


def upper_bounds(prototypes: Prototype, seen: Detections) -> Float[np.ndarray, "scenes classes"]:
    """Bounds the log-weight of any matching, by giving each role its best object and place."""
    base, gains = _score_attributes(prototypes, seen)
    deviations = np.linalg.cholesky(prototypes.covariance.astype(float)).diagonal(0, 1, 2)
    peaks = LOG_AREA_PER_PEAK - np.log(deviations[:, ::2] * deviations[:, 1::2])
    best = np.maximum(gains.max(axis=1, initial=-np.inf) + peaks, np.log1p(-prototypes.presence))
    return base + best.sum(axis=2)


def _score_attributes(
    prototypes: Prototype, seen: Detections
) -> tuple[Float[np.ndarray, "scenes classes"], Float[np.ndarray, "scenes slots classes roles"]]:
    """Returns the log-weight of matching no slot, and the gain from giving a slot a role."""
    alone = unmatched_weight(seen.presence[..., None], prototypes.clutter)
    odds = (seen.presence[..., None] / alone)[..., None] * prototypes.presence
    first = 0
    for shares in seen.attributes:
        values = shares.shape[-1]
        expected = prototypes.attributes[..., first : first + values]
        odds *= np.tensordot(values * shares, expected, (2, 2))
        first += values
    with np.errstate(divide="ignore"):
        return np.log(alone).sum(axis=1) - prototypes.clutter, np.log(odds)


def _prune_beam(scene: np.ndarray, options: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the matching and the slot of each `[slots, matchings]` option that is kept."""
    best = np.maximum.reduceat(options.max(axis=0), _starts(scene))
    near = (options >= best[scene] - _MARGIN).T
    parent, slot = np.divmod(np.flatnonzero(near), len(options))
    scenes = scene[parent]
    crowded = np.flatnonzero((np.bincount(scenes) > _BEAM)[scenes])
    if not len(crowded):
        return parent, slot
    order = np.lexsort((-options[slot[crowded], parent[crowded]], scenes[crowded]))
    ranks = np.arange(len(crowded)) - np.searchsorted(scenes[crowded], scenes[crowded])
    beyond = crowded[order[ranks >= _BEAM]]
    return np.delete(parent, beyond), np.delete(slot, beyond)


def _starts(scene: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(scene, prepend=-1))
