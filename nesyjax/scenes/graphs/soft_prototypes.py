"""Learns soft prototypes by EM, and scores scenes against many of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from nesyjax.errors import InputError
from nesyjax.scenes.graphs.scenes import DETECTED
from nesyjax.scenes.graphs.soft_matching import (
    SUREST,
    Detections,
    Matchings,
    Prototype,
    log_likelihood,
    match,
    unmatched_weight,
    upper_bounds,
)

MAX_OBJECTS = 20  # the matchings of more would overflow the beam
_ROLE_QUANTILE = 0.97  # of the object counts, so that stray detections add no role
_STARTS = 4  # EM finds a local optimum, so several starts get a short trial
_TRIAL_ITERATIONS = 3  # enough to tell a good start from a bad one
_TRIAL_SCENES = 100  # also enough to tell starts apart
_ITERATIONS = 25  # a bound on the time; the tolerance mostly ends EM first
_TOLERANCE = 1e-2  # the least gain in mean log-likelihood that is worth another iteration
# A start is vaguer than the scene that it copies, so that other scenes can match it.
_START_PRESENCE = 0.95
_START_CLUTTER = 0.05
_START_UNIFORM = 0.1  # the share of each attribute's distribution that is uniform
_START_SPREAD = 0.15  # a role's own variance, as a share of the variance within a scene
_START_VARIANCE = 1e-3  # added to that, for scenes of one object
_START_SHIFT = 2  # times the variance of the scenes' middles
# Pseudo-counts, in scenes, so that nothing is impossible.
_PSEUDO_FILLED = 0.5
_PSEUDO_UNFILLED = 0.1
_PSEUDO_CLUTTER = 0.1
_TINY_WEIGHT = 1e-9  # gives an empty scene a middle
_TINY_RESIDUAL = 1e-12  # keeps an exact fit from dividing by 0
_MANY_SCENES = 100  # up to here the prior variance fades as 1 / scenes², and then as 1 / scenes
_PRIOR_VARIANCE = 0.3**2  # of a role's position, where the positions of all objects have 1
_POOLING = 10  # scenes' worth of belief that all roles move equally
_PLAUSIBLE = 10.0  # a class whose bound is this far below the best log-likelihood is not matched
_PAIRS_AT_ONCE = 2**18  # pairs of a scene and a role in one chunk, which bounds the memory
_FEWEST_ROLES = 128  # the least that this bound counts, since a scene's slots take memory too


def fit_prototype(
    seen: Detections, shrinkage: float, repeats: Int[np.ndarray, " scenes"] | None = None
) -> Prototype:
    """Fits a soft prototype to the scenes of one class, by EM from the best of a few starts.

    Each start is one of the fullest scenes, with a role for every object, because a role that is
    seldom filled costs little and a missing role cannot appear later. Scenes weigh in proportion to
    their `repeats`, which do not make them more.
    """
    counts = (seen.presence >= DETECTED).sum(axis=1)
    if counts.max() > MAX_OBJECTS:
        raise InputError(f"a scene has {counts.max()} objects; the limit is {MAX_OBJECTS}")
    roles = np.quantile(counts, _ROLE_QUANTILE, method="higher")
    fullest = np.flatnonzero(counts == roles)
    repeats = np.ones_like(counts) if repeats is None else repeats
    few, weights = _take((seen, repeats), slice(_TRIAL_SCENES))
    starts = fullest[:: -(-len(fullest) // _STARTS)]
    trials = [
        _run_em(_init_prototype(seen, scene, roles), few, weights, shrinkage, _TRIAL_ITERATIONS)
        for scene in starts
    ]
    best, _ = max(trials, key=lambda trial: trial[1])
    return _run_em(best, seen, repeats, shrinkage, _ITERATIONS)[0]


def stack_prototypes(batches: Sequence[Prototype]) -> Prototype:
    """Joins batches of prototypes, padded to the most roles, in float32."""
    roles = max(batch.presence.shape[1] for batch in batches)

    def pad(batch: Prototype) -> Prototype:
        covariance = np.tile(np.eye(2 * roles), (len(batch.mean), 1, 1))
        covariance[:, : batch.mean.shape[1], : batch.mean.shape[1]] = batch.covariance
        presence, attributes = (_pad_columns(each, roles) for each in batch[:2])
        mean = _pad_columns(batch.mean, 2 * roles)
        return Prototype(presence, attributes, mean, covariance, batch.clutter)

    fields = zip(*map(pad, batches), strict=True)
    return Prototype(*(np.concatenate(parts).astype(np.float32) for parts in fields))


def add_values(
    prototypes: Prototype, counts: np.ndarray, sizes: np.ndarray, wider: np.ndarray
) -> Prototype:
    """Adds attributes and values to the prototypes, as values that none of their scenes had."""
    known = np.split(prototypes.attributes, np.cumsum(sizes), axis=2)
    unseen = (_PSEUDO_FILLED / (counts + _PSEUDO_FILLED))[:, None, None]
    parts = []
    for index, size in enumerate(wider):
        own = known[min(index, len(sizes))]  # the last is empty
        added = np.broadcast_to(unseen / size, (*own.shape[:2], size - own.shape[2]))
        joined = np.concatenate([own, added], axis=2)
        parts.append(joined / joined.sum(axis=2, keepdims=True).clip(_TINY_WEIGHT))
    return prototypes._replace(attributes=np.concatenate(parts, axis=2, dtype=np.float32))


def log_likelihoods(prototypes: Prototype, seen: Detections) -> Float[np.ndarray, "scenes classes"]:
    """Returns log p(scene | class) for each of a batch of prototypes.

    A class that cannot come near a scene's best keeps its upper bound, which is far cheaper.
    """
    size = max(_PAIRS_AT_ONCE // max(prototypes.presence.size, _FEWEST_ROLES), 1)
    chunks = (_take(seen, slice(at, at + size)) for at in range(0, len(seen.presence), size))
    scores = np.concatenate([upper_bounds(prototypes, chunk) for chunk in chunks])
    exact = np.zeros(scores.shape, bool)
    while (wanted := ~exact & (scores >= scores.max(axis=1, keepdims=True) - _PLAUSIBLE)).any():
        for index in np.flatnonzero(wanted.any(axis=0)):
            rows = np.flatnonzero(wanted[:, index])
            scores[rows, index] = log_likelihood(_take(prototypes, index), _take(seen, rows))
        exact |= wanted
    return scores


def _init_prototype(seen: Detections, scene: int, roles: int) -> Prototype:
    """Returns a prototype of one scene, wide enough that others match even if they are shifted."""
    weights = seen.presence[..., None] + _TINY_WEIGHT
    middles = (weights * seen.positions).sum(axis=1) / np.maximum(weights.sum(axis=1), _TINY_WEIGHT)
    spread = (weights * (seen.positions - middles[:, None]) ** 2).sum() / max(weights.sum(), 1)
    alone = _START_SPREAD * spread + _START_VARIANCE
    together = _START_SHIFT * middles.var(axis=0).mean()
    attributes = [
        (1 - _START_UNIFORM) * each[scene, :roles] + _START_UNIFORM / each.shape[-1]
        for each in seen.attributes
    ]
    return Prototype(
        presence=np.full(roles, _START_PRESENCE),
        attributes=np.hstack(attributes),
        mean=seen.positions[scene, :roles].ravel(),
        covariance=np.kron(alone * np.eye(roles) + together, np.eye(2)),
        clutter=np.array(_START_CLUTTER),
    )


def _run_em(
    prototype: Prototype, seen: Detections, repeats: np.ndarray, shrinkage: float, iterations: int
) -> tuple[Prototype, float]:
    now, shares = -np.inf, repeats / repeats.mean()
    for _ in range(iterations):
        matchings = match(prototype, seen)
        totals = matchings.log_likelihoods()
        weights = np.exp(matchings.log_weight - totals[matchings.scene]) * shares[matchings.scene]
        prototype = _m_step(prototype, seen, matchings, weights, shrinkage)
        before, now = now, (shares * totals).mean()
        if now - before < _TOLERANCE:
            break
    return prototype, now


def _m_step(
    prototype: Prototype,
    seen: Detections,
    matchings: Matchings,
    weights: np.ndarray,
    shrinkage: float,
) -> Prototype:
    """Returns the prototype that EM's M step gives, with pseudo-counts."""
    count, slots = seen.presence.shape
    roles = len(prototype.presence)
    fills = np.zeros((count, slots + 1, roles))  # the last slot collects the missing
    cells = matchings.scene[:, None], matchings.slots, np.arange(roles)
    np.add.at(fills, cells, weights[:, None])
    fills = fills[:, :slots]
    unmatched = np.bincount(matchings.scene, weights, count)[:, None] - fills.sum(axis=2)
    filled = fills.sum(axis=(0, 1))
    attributes = [
        (np.einsum("nsk,nsv->kv", fills, each) + _PSEUDO_FILLED / each.shape[-1])
        / (filled[:, None] + _PSEUDO_FILLED)
        for each in seen.attributes
    ]
    real = seen.presence * prototype.clutter / unmatched_weight(seen.presence, prototype.clutter)
    mean = weights @ matchings.positions / count
    centred = matchings.positions - mean
    scatter = (weights * centred.T) @ centred
    shares = np.bincount(matchings.pattern, weights, len(matchings.covariances))
    scatter += np.tensordot(shares, matchings.covariances, 1)
    presence = (filled + _PSEUDO_FILLED) / (count + _PSEUDO_FILLED + _PSEUDO_UNFILLED)
    complete = (filled**2).sum() / max(roles, 1) / count
    return Prototype(
        presence=np.minimum(presence, SUREST),
        attributes=np.hstack(attributes),
        mean=mean,
        covariance=_shrink_covariance(scatter, count, complete, shrinkage),
        clutter=np.array(((real * unmatched).sum() + _PSEUDO_CLUTTER) / (count + 1)),
    )


def _shrink_covariance(
    scatter: np.ndarray, count: int, complete: float, shrinkage: float
) -> np.ndarray:
    """Shrinks the covariance toward one in which roles move alone and the scene as a whole.

    As in Ledoit and Wolf's rule, it goes by the share of their difference that chance explains.
    `complete` is about how many scenes show any one pair of roles.
    """
    if not (roles := len(scatter) // 2):
        return scatter
    sample = scatter / max(count - 1, 1)
    by_role = (sample[::2, ::2] + sample[1::2, 1::2]) / 2
    pairs = by_role[np.triu_indices(roles, 1)]
    together = max(np.median(pairs), 0) if len(pairs) else 0
    # A role's own motion is read from its distances to the others, which no shift blurs.
    centring = np.eye(roles) - 1 / roles
    apart = np.diag(centring @ by_role @ centring)
    alone = by_role.diagonal() - together
    if roles > 2:
        alone = (apart - apart.sum() / (roles * (roles - 1))) * roles / (roles - 2)
    alone = np.maximum(alone, 0)
    alone = (count * alone + _POOLING * np.median(alone)) / (count + _POOLING)
    least = _PRIOR_VARIANCE / (count * min(count, _MANY_SCENES))  # few scenes must not look exact
    target = np.kron(np.diag(alone + least) + together, np.eye(2))
    residual = np.linalg.solve(target, sample) - np.eye(2 * roles)
    chance = 2 * roles * (2 * roles + 1) / max(complete - 1, 1)
    share = min(shrinkage * chance / max(np.trace(residual @ residual), _TINY_RESIDUAL), 1)
    return (share * target + (1 - share) * (sample + least * np.eye(2 * roles))) * (1 + 1 / count)


def _take(record: Any, rows: Any) -> Any:
    """Picks the same rows of every array in a record, as `core.inputs.take` does with JAX."""
    if not isinstance(record, tuple):
        return record[rows]
    return getattr(record, "_make", tuple)(_take(field, rows) for field in record)


def _pad_columns(array: np.ndarray, columns: int) -> np.ndarray:
    padding = [(0, 0)] * array.ndim
    padding[1] = (0, columns - array.shape[1])
    return np.pad(array, padding)
