"""How well a rule explains a class: against the task's other classes, and against chance."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import betaln, gammaln

from nesyjax.core.percepts import NamedObjects
from nesyjax.scenes.rules.formulas import (
    TRUE,
    Among,
    And,
    Formula,
    Has,
    Or,
    Quantified,
    all_of,
    any_of,
)

OWN, RIVALS, CHANCE = range(3)  # the kinds of scenes that a search looks at

# A Beta prior on how often a rule is right. It expects few mistakes, and allows for many.
_RIGHT, _WRONG = 1.0, 0.3
_UNIFORM_SHARE = 0.5  # of chance, so that what all of a task's objects have is still notable
_LEAST_CHANCE = 0.02  # below it, a few hundred worlds cannot tell one rule's chance from another's
_STEPS = 32  # to a scene, in the tables
_MOST_SCENES = 512  # more than a search looks at
# The class's own scenes are in both factors, so together they would count twice.
_CHANCE_BESIDE_RIVALS = 0.5
_MOST_AGAINST_CHANCE = 25  # scenes; chance is only a guess, so more must not add weight


class Evidence(NamedTuple):
    """Log Bayes factors, from how many scenes of each kind meet a rule.

    Attributes:
        totals: how many there are of each kind.
    """

    totals: Float[np.ndarray, "3"]

    def __call__(self, hits: Float[np.ndarray, "*rules 3"]) -> Float[np.ndarray, "*rules"]:
        own, rivals, chance = np.moveaxis(hits, -1, 0)
        found = np.zeros_like(own)
        if self.totals[RIVALS]:
            found += self.against_rivals(own, rivals)
        if self.totals[CHANCE]:
            weight = _CHANCE_BESIDE_RIVALS if self.totals[RIVALS] else 1
            found += weight * self._against_chance(own, chance / self.totals[CHANCE])
        return found

    def against_rivals(self, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Compares one label rate where the rule holds and another elsewhere with a single rate."""
        count, others, _ = self.totals
        split = _rate_evidence(own, rivals) + _rate_evidence(others - rivals, count - own)
        gain = split - betaln(count + 1, others + 1)
        return np.where(own * others > rivals * count, gain, -np.abs(gain))

    def _against_chance(self, own: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """Applies the size principle: the rarer a rule is by chance, the more each hit counts."""
        count = min(self.totals[OWN], _MOST_AGAINST_CHANCE)
        own = own * count / self.totals[OWN]
        chance = _LEAST_CHANCE + (1 - 2 * _LEAST_CHANCE) * chance
        gain = _rate_evidence(own, count - own)
        gain -= own * np.log(chance) + (count - own) * np.log1p(-chance)
        return np.where(own > chance * count, gain, -np.abs(gain))


def claims_of(rule: Formula) -> Formula:
    """Returns what a rule says must be there, by the objects' values alone.

    Where a class has rivals, chance judges only this. Real scenes differ from random ones in
    countless other ways, such as what they lack, which say nothing about the class.
    """
    match rule:
        case Has() | Among():
            return rule
        case And(parts):
            return all_of(*map(claims_of, parts))
        case Or(parts):
            claims = list(map(claims_of, parts))
            return TRUE if TRUE in claims else any_of(*claims)
        case Quantified("some" | "at least", _, body) if (claim := claims_of(body)) != TRUE:
            return dataclasses.replace(rule, body=claim)
    return TRUE


def usual_shares(objects: NamedObjects) -> list[Float[np.ndarray, " _values"]]:
    """Returns for each attribute how often an object has each value by chance."""

    def usual(shares: np.ndarray) -> np.ndarray:
        counts = np.einsum("ns,nsv->v", objects.presence, shares) + np.finfo(np.float32).tiny
        return _UNIFORM_SHARE / len(counts) + (1 - _UNIFORM_SHARE) * counts / counts.sum()

    return list(map(usual, objects.attributes))


def randomise_attributes(objects: NamedObjects) -> NamedObjects:
    """Returns the same layouts, in which each attribute of each object is independently random."""
    pairs = zip(usual_shares(objects), objects.attributes, strict=True)
    return objects._replace(attributes=tuple(np.broadcast_to(u, own.shape) for u, own in pairs))


def _rate_evidence(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Looks up log B(right + a, wrong + b) - log B(a, b), since a search asks for millions."""
    right, wrong = (np.rint(_STEPS * each).astype(np.intp).clip(0) for each in (right, wrong))
    for_right, for_wrong, for_both = _log_gammas()
    return for_right[right] + for_wrong[wrong] - for_both[right + wrong]


@functools.cache
def _log_gammas() -> list[np.ndarray]:
    counts = np.arange(_STEPS * _MOST_SCENES) / _STEPS
    priors = (_RIGHT, _WRONG, _RIGHT + _WRONG)
    return [(gammaln(counts + each) - gammaln(each)).astype(np.float32) for each in priors]
