"""The best few outcomes of independent choices, for a batch. Scores are log-probabilities."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int


def ranked(
    scores: Float[np.ndarray, "*batch options"], count: int
) -> tuple[Float[np.ndarray, "*batch _best"], Int[np.ndarray, "*batch _best"]]:
    """Up to `count` highest scores and their indices, best first. Ties keep their order."""
    order = np.argsort(-scores, axis=-1, kind="stable")[..., :count]
    return np.take_along_axis(scores, order, axis=-1), order


def best_combinations(
    factors: Sequence[Float[np.ndarray, "batch _options"]], batch: int, count: int
) -> tuple[Float[np.ndarray, "batch _best"], Int[np.ndarray, "batch _best factors"]]:
    """Up to `count` highest sums of one option from each factor, and the options in them.

    Each factor lists its options best first. The beam search is exact, because a best sum over
    all the factors starts with a best sum over the first ones.
    """
    scores = np.zeros((batch, 1))
    steps = []
    for factor in factors:
        beams, options = _contenders(scores.shape[1], factor.shape[1], count)
        scores, kept = ranked(scores[:, beams] + factor[:, options], count)
        steps.append((beams[kept], options[kept]))
    choices = np.empty((*scores.shape, len(factors)), np.intp)
    rows = np.arange(batch)[:, None]
    beam = np.arange(scores.shape[1])
    for index, (beams, options) in reversed(list(enumerate(steps))):
        choices[..., index] = options[rows, beam]
        beam = beams[rows, beam]
    return scores, choices


@functools.lru_cache(maxsize=256)
def _contenders(first: int, second: int, count: int) -> tuple[Int[np.ndarray, " _pairs"], ...]:
    """The ranks (i, j) that can make the best `count`; i × j sums are at least as good."""
    return np.nonzero(np.outer(np.arange(1, first + 1), np.arange(1, second + 1)) <= count)
