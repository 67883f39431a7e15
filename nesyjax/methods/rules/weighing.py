"""The weights of three experts in a product: their posterior mean, given held-out scenes."""

import itertools

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logsumexp, softmax

EXPERTS = ("rules", "layout", "appearance")
RULES_ALONE = np.array([1.0, 0.0, 0.0])

# Layout and appearance treat correlated evidence as independent, so their weights go far below 1.
_LEVELS = ((0, 0.5, 1), (0, 0.03, 0.1, 0.25, 0.5, 1), (0, 0.003, 0.01, 0.03, 0.1, 0.3))
GRID = np.array([each for each in itertools.product(*_LEVELS) if any(each)])
# Rules are scored on the scenes that they were learnt from. This share of their description length
# is about how much better they do there.
_OPTIMISM = 0.25
_DECIMALS = 3
# Each expert is as likely to take part as not.
_LOG_PRIOR = -((GRID > 0) * np.log([len(each) - 1 for each in _LEVELS])).sum(axis=1)


def losses(
    scores: Float[np.ndarray, "experts scenes entries"],
    offsets: Float[np.ndarray, " entries"],
    right: Bool[np.ndarray, "scenes entries"],
    description_length: float,
) -> Float[np.ndarray, " grid"]:
    """Minus the log-likelihood of the scenes' classes, for each row of `GRID`."""

    def loss(weights: np.ndarray) -> float:
        joined = np.tensordot(weights, scores, 1) + offsets
        return (logsumexp(joined, axis=1) - logsumexp(np.where(right, joined, -np.inf), 1)).sum()

    return np.array(list(map(loss, GRID))) + _OPTIMISM * description_length * (GRID[:, 0] > 0)


def weights_for(total_losses: Float[np.ndarray, " grid"]) -> Float[np.ndarray, " experts"]:
    return (softmax(_LOG_PRIOR - total_losses) @ GRID).round(_DECIMALS)
