"""Decides whether the rows of a table are series."""

import numpy as np
from jaxtyping import Float, Int

_SHORTEST = 32  # columns; a narrower table is not taken for series
_SMOOTH = 0.4  # the lag-1 autocorrelation above which rows may be series
_PADDED = 0.9  # of the rows with missing values, which have them only at their end
_PROBED_ROWS, _PROBED_STEPS = 400, 1024  # these keep the comparison under a second
_KERNELS, _TAPS = 256, 9
_RIDGES = np.logspace(-4, 1, 6)
_MARGIN = 0.02  # of accuracy; within it, smooth rows stay series


def looks_like_series(x: Float[np.ndarray, "rows steps"], labels: Int[np.ndarray, " rows"]) -> bool:
    """Tests for long rows that end at different places, or that are smooth and better as series.

    Neighbouring sensors are smooth too, so the labels decide between the two readings.
    """
    missing = np.isnan(x)
    if x.shape[1] < _SHORTEST or missing.all():
        return False
    padded = (np.diff(missing.astype(int), axis=1) >= 0).all(axis=1)[missing.any(axis=1)]
    if len(np.unique(missing.sum(axis=1))) > 2 and padded.mean() >= _PADDED:
        return True
    if not _is_smooth(np.ma.masked_invalid(x.T)):
        return False
    rows = np.linspace(0, len(x) - 1, min(len(x), _PROBED_ROWS)).astype(int)
    x = np.where(missing, np.nanmean(x), x)[rows, :: -(-x.shape[1] // _PROBED_STEPS)]
    as_table, as_series = (_left_out_accuracy(each, labels[rows]) for each in (x, _convolve(x)))
    return as_table <= as_series + _MARGIN


def _is_smooth(x: np.ma.MaskedArray) -> bool:
    """Tests for columns of one unit with like neighbours, and not mostly blank as pixels are."""
    pixels = (x == x.min()).mean() > 0.05
    spreads = x.std(axis=1).compressed()
    one_unit = np.quantile(spreads, 0.1) >= spreads.max() / 20
    x = x - x.mean(axis=0)
    return bool(one_unit and not pixels and (x[1:] * x[:-1]).sum() > _SMOOTH * (x**2).sum())


def _convolve(x: np.ndarray) -> np.ndarray:
    """Returns the share of each row's steps at which each random dilated kernel is high."""
    rng, features = np.random.default_rng(0), []
    for dilation in np.geomspace(1, (x.shape[1] - 1) // _TAPS, 8).astype(int):
        windows = np.lib.stride_tricks.sliding_window_view(x, (_TAPS - 1) * dilation + 1, axis=1)
        kernels = rng.standard_normal((_TAPS, _KERNELS // 8))
        responses = windows[..., ::dilation] @ (kernels - kernels.mean(axis=0))
        levels = np.quantile(
            responses[:, :: max(responses.shape[1] // 16, 1)], [0.2, 0.5, 0.8], (0, 1)
        )
        features += [(responses > level).mean(axis=1) for level in levels]
    return np.hstack(features)


def _left_out_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    """Returns the best leave-one-out accuracy of ridge regression, which has a closed form."""
    scaled = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
    values, vectors = np.linalg.eigh(scaled @ scaled.T / scaled.shape[1] + 1)
    targets = (labels[:, None] == np.unique(labels)).astype(float)

    def accuracy(ridge: float) -> float:
        inverse = vectors / (values + ridge) @ vectors.T
        left_out = targets - inverse @ targets / np.diag(inverse)[:, None]
        return (left_out.argmax(axis=1) == targets.argmax(axis=1)).mean()

    return max(map(accuracy, _RIDGES))
