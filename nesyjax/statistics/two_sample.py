"""A permutation test of two samples of labelled examples, and the change point of a sequence.

The statistic is the maximum mean discrepancy (Gretton et al., "A Kernel Two-Sample Test") under
three kernels: on inputs, on labels, and on both. It runs on the host, since sizes and the number of
permutations follow the data.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# Besag and Clifford, "Sequential Monte Carlo p-values": a test ends once so many permutations have
# matched the observed statistic, so one that finds nothing is cheap.
_ENOUGH_MATCHES = 5
_FIRST_ROUND = 24  # permutations; each later round has `_GROWTH` times as many
_GROWTH = 4
_ROUNDING = 1e-4  # of a statistic, whose kernels have unit norm; nearer ones tie
_TINY = 1e-12


class Sample(NamedTuple):
    x: Float[np.ndarray, "examples columns"]
    y: Int[np.ndarray, " examples"]


def join_samples(*samples: Sample) -> Sample:
    return Sample(*map(np.concatenate, zip(*samples, strict=True)))


def p_value(rng: np.random.Generator, old: Sample, new: Sample, permutations: int) -> float:
    """Tests whether the samples have one distribution. It is exact for exchangeable examples."""
    kernels = _kernels(join_samples(old, new))
    is_new = (np.arange(kernels.shape[1]) >= len(old.y)).astype(np.float32)[None]

    def statistics(members: np.ndarray) -> np.ndarray:
        return ((members @ kernels) * members).sum(axis=2).max(axis=0)

    observed = statistics(is_new) - _ROUNDING
    matches, size = np.zeros(0, bool), _FIRST_ROUND
    while len(matches) < permutations:
        members = rng.permuted(is_new.repeat(min(size, permutations - len(matches)), 0), axis=1)
        matches, size = np.append(matches, statistics(members) >= observed), size * _GROWTH
        if matches.sum() >= _ENOUGH_MATCHES:
            return _ENOUGH_MATCHES / (np.flatnonzero(matches)[_ENOUGH_MATCHES - 1] + 1)
    return (matches.sum() + 1) / (permutations + 1)


def change_point(old: Sample, recent: Sample) -> int:
    """Returns the row of `recent` from which the rest differs most from all before it."""
    kernel = _kernels(join_samples(old, recent)).sum(axis=0)[len(old.y) :, len(old.y) :]
    within_rest = np.cumsum(2 * np.triu(kernel).sum(axis=1, dtype=float)[::-1])[::-1]
    rest = np.arange(len(recent.y), 0, -1)
    return int(np.argmax(within_rest / (rest * (len(old.y) + len(recent.y) - rest))))


def _kernels(sample: Sample) -> Float[np.ndarray, "3 examples examples"]:
    """Returns the kernel matrices. None depends on the order, which keeps the test exact."""
    x = sample.x - sample.x.mean(axis=0, dtype=float)
    x = (x / np.maximum(x.std(axis=0), _TINY)).astype(np.float32)
    squares = (x**2).sum(axis=1)
    # Negated distance is the energy kernel, which has no bandwidth to choose.
    inputs = _centre_kernel(-np.sqrt(np.maximum(squares[:, None] + squares - 2 * x @ x.T, 0)))
    same = (sample.y[:, None] == sample.y).astype(np.float32)
    # Dividing by a class's size gives Pearson's χ², in which a rare new class counts.
    kernels = np.stack(
        [inputs, _centre_kernel(same / same.sum(axis=1)), _centre_kernel(same * inputs)]
    )
    for kernel in kernels:
        kernel += kernel.trace() / (kernel.size - len(kernel))  # for a mean of 0 off the diagonal
        np.fill_diagonal(kernel, 0)
        norm = np.linalg.norm(kernel)
        kernel *= 1 / norm if norm > _ROUNDING else 0
    return kernels


def _centre_kernel(kernel: np.ndarray) -> np.ndarray:
    means = kernel.mean(axis=0)
    return kernel - means - (means - means.mean())[:, None]
