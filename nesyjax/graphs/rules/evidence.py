"""How well a rule explains a class: against the task's other classes, and against chance."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import betaln

from nesyjax.core.percepts import NamedObjects

OWN, RIVALS, CHANCE = range(3)  # the kinds of scenes that a search looks at

# A Beta prior on how often a rule is right. It expects few mistakes, and allows for many.
_RIGHT, _WRONG = 1.0, 0.3
_UNIFORM_SHARE = 0.5  # of chance, so that what all of a task's objects have is still notable
_LEAST_CHANCE = 0.02  # below it, a few hundred worlds cannot tell one rule's chance from another's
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
            found += self._against_rivals(own, rivals)
        if self.totals[CHANCE]:
            found += self._against_chance(own, chance / self.totals[CHANCE])
        return found

    def _against_rivals(self, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """The labels have one rate where the rule holds and another elsewhere, or one in all."""
        count, others, _ = self.totals
        split = _rate_evidence(own, rivals) + _rate_evidence(others - rivals, count - own)
        gain = split - betaln(count + 1, others + 1)
        return np.where(own * others > rivals * count, gain, -np.abs(gain))

    def _against_chance(self, own: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """The size principle: each scene that meets a rule counts for more, the rarer that is."""
        count = min(self.totals[OWN], _MOST_AGAINST_CHANCE)
        own = own * count / self.totals[OWN]
        chance = _LEAST_CHANCE + (1 - 2 * _LEAST_CHANCE) * chance
        gain = _rate_evidence(own, count - own)
        gain -= own * np.log(chance) + (count - own) * np.log1p(-chance)
        return np.where(own > chance * count, gain, -np.abs(gain))


def by_chance(objects: NamedObjects) -> NamedObjects:
    """The same layouts, in which each attribute of each object is drawn on its own."""

    def usual(shares: np.ndarray) -> np.ndarray:
        counts = np.einsum("ns,nsv->v", objects.presence, shares) + np.finfo(np.float32).tiny
        mixed = _UNIFORM_SHARE / len(counts) + (1 - _UNIFORM_SHARE) * counts / counts.sum()
        return np.broadcast_to(mixed, shares.shape)

    return objects._replace(attributes=tuple(map(usual, objects.attributes)))


def _rate_evidence(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    return betaln(right + _RIGHT, np.maximum(wrong, 0) + _WRONG) - betaln(_RIGHT, _WRONG)
