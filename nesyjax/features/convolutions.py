"""Random dilated convolutions of series, after ROCKET, MiniRocket and MultiRocket.

Kernels see each channel of each series z-normalised, so thresholds from the first batch suit later
classes of any amplitude and offset. Those two come back on a log scale, in features of their own.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.records import Key
from nesyjax.features.feature_map import FeatureMap, draw_uniform, map_blocks, masked_quantile

_TAPS = 9  # of a kernel, as in MiniRocket
_DILATIONS = 12  # so that they are at most an octave apart, up to 16,384 steps
_MOST_CHANNELS = 3  # of a kernel; a sum of more would drown each of them
_COSINES = 4  # that weight a pooling over time: they tell early from late, and forgive a shift
_BLOCK = 64  # features: 5 from one kernel at each dilation, and 4 Fourier features
_SOFTNESS = 0.3  # half a threshold's ramp, in mean responses. A hard step has no gradient
_FAINT = 1e-4  # deviations or units; less may be the rounding of float32
_FREQUENCIES = (0.3, 10.0)  # of Fourier features; wide apart, as the first unit may not suit
_HUGE = 1e18  # whose square float32 still holds
_TINY = 1e-30  # a range of less is none: the slope of a division by it could overflow
# Series are few and their labels clean; the evidence would take much of their detail for noise.
_SIGNAL = 100.0
_VALUES_AT_ONCE = 2**20  # bounds memory


class Kernels(NamedTuple):
    """The random convolution kernels. Each field starts with the axes `[dilations, kernels]`."""

    channels: Int[Array, "*kernels slots"]
    shares: Float[Array, "*kernels slots"]  # of those channels; 0 in a slot that is not used
    weights: Float[Array, "*kernels slots taps"]
    draws: Float[Array, "*kernels 2"]  # uniform; they pick the row and the step of the threshold
    threshold: Float[Array, "*kernels"]
    ramp: Float[Array, "*kernels"]  # half its width; 0 until one of the channels has varied


class Parameters(NamedTuple):
    kernels: Kernels
    centre: Float[Array, " channels"]
    centred: Bool[Array, ""]
    unit: Float[Array, " channels"]  # 0 until the channel has left its centre
    frequencies: Float[Array, "summary fourier"]
    phases: Float[Array, " fourier"]


@functools.cache
def series_features(shape: tuple[int, ...], size: int) -> FeatureMap:
    """Returns the map to `size` features, a multiple of 64, of series `(length[, channels])`.

    The groups are: proportions of positive values of convolutions of the series; the same of its
    first differences; the log of each kernel's mean absolute response; and random Fourier features
    of each channel's coarse levels and amplitude.
    """
    if len(shape) not in (1, 2) or min(shape) < 1:
        raise ValueError(f"a series has the shape (length,) or (length, channels), not {shape}")
    if size < _BLOCK or size % _BLOCK:
        raise ValueError(f"size must be a positive multiple of {_BLOCK}, not {size}")
    length, channels = (*shape, 1)[:2]
    differenced = _difference_mask(size // _BLOCK)
    fourier = size - (_COSINES + 1) * differenced.size
    groups = [np.repeat(differenced, _COSINES), np.full(differenced.size, 2), np.full(fourier, 3)]

    def series(x: Array) -> Array:
        return jnp.clip(x.reshape(x.shape[0], length, channels).astype(np.float32), -_HUGE, _HUGE)

    return FeatureMap(
        groups=np.concatenate(groups),
        signal=_SIGNAL,
        init=jax.jit(lambda key: _init(key, channels, size // _BLOCK, fourier)),
        adapt=jax.jit(lambda parameters, x, real: _adapt(parameters, series(x), real)),
        apply=jax.jit(lambda parameters, x: _apply(parameters, series(x))),
    )


def _init(key: Key, channels: int, count: int, fourier: int) -> Parameters:
    grid, slots = (_DILATIONS, count), min(channels, _MOST_CHANNELS)
    inputs = (_COSINES + 1) * channels
    shapes = [(*grid, slots, _TAPS), (*grid, slots), (*grid, 1), (*grid, 2)]
    shapes += [(inputs, fourier), (inputs, fourier), (3, fourier)]
    taps, picks, extent, draws, directions, ranks, others = draw_uniform(key, shapes)
    density, pitch, phase = others

    used = np.arange(slots) < slots * extent
    shares = used / used.sum(axis=-1, keepdims=True, dtype=np.float32)
    weights = jax.scipy.special.ndtri(taps)
    weights -= weights.mean(axis=-1, keepdims=True)
    weights *= jnp.sqrt(shares[..., None] / (weights**2).sum(axis=-1, keepdims=True))
    unset = jnp.zeros(grid, np.float32)
    kernels = Kernels((picks * channels).astype(np.int32), shares, weights, draws, unset, unset)

    # From one input to all of them, so that some features ignore whatever is only noise.
    seen = (ranks < inputs**-density) | (ranks == ranks.min(axis=0))
    low, high = _FREQUENCIES
    scale = low * (high / low) ** pitch / jnp.sqrt(seen.sum(axis=0, dtype=np.float32))
    frequencies = seen * scale * jax.scipy.special.ndtri(directions)
    zeros = jnp.zeros(channels, np.float32)
    return Parameters(kernels, zeros, jnp.array(False), zeros, frequencies, 2 * np.pi * phase)


def _adapt(
    parameters: Parameters, x: Float[Array, "n length channels"], real: Bool[Array, " n"]
) -> Parameters:
    x = jnp.where(real[:, None, None], x, 0)
    _, means, deviations = jax.vmap(_standardise)(x)
    centre = jnp.where(parameters.centred, parameters.centre, masked_quantile(means, real[:, None]))
    distances = jnp.maximum(deviations, jnp.abs(means - centre))
    unit = masked_quantile(distances, real[:, None] & (distances > _TINY))
    return parameters._replace(
        kernels=_set_thresholds(parameters.kernels, x, deviations > 0),
        centre=centre,
        centred=parameters.centred | real.any(),
        unit=jnp.where(parameters.unit > 0, parameters.unit, unit),
    )


def _set_thresholds(
    kernels: Kernels, x: Float[Array, "n length channels"], varies: Bool[Array, "n channels"]
) -> Kernels:
    """Sets each open threshold to a random quantile of a row's response, as in MiniRocket."""
    length = x.shape[1]

    def draw(kernel: Kernels, dilation: Array, octave: Array, differenced: Array) -> Array:
        rows = jnp.cumsum((varies[:, kernel.channels] & (kernel.shares > 0)).any(axis=1))
        row = jnp.argmax(rows > kernel.draws[0] * rows[-1])
        views = _pyramid(_standardise(x[row][:, kernel.channels])[0])[octave]
        taps = _taps(views, dilation)[:, :, differenced]
        response = jnp.einsum("ltc,ct->l", taps, kernel.weights, precision="highest")
        step = (kernel.draws[1] * length).astype(np.int32)
        return jnp.stack([response[step], _SOFTNESS * (jnp.abs(response).mean() + _FAINT)])

    def one(each: tuple[Array, Kernels, Array, Array, Array]) -> Array:
        due, kernel, *rest = each
        kept = jnp.stack([kernel.threshold, kernel.ramp])
        return jax.lax.cond(due, lambda: draw(kernel, *rest), lambda: kept)

    grid = kernels.ramp.shape
    live = (varies.any(axis=0)[kernels.channels] & (kernels.shares > 0)).any(axis=-1)
    scales = (np.broadcast_to(each[:, None], grid) for each in _scales(length))
    everything = (live & (kernels.ramp == 0), kernels, *scales, _difference_mask(grid[1]))
    found = jax.lax.map(one, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), everything))
    return kernels._replace(threshold=found[:, 0].reshape(grid), ramp=found[:, 1].reshape(grid))


def _apply(
    parameters: Parameters, x: Float[Array, "n length channels"]
) -> Float[Array, "n features"]:
    _, length, channels = x.shape
    kernels, count = parameters.kernels, parameters.kernels.ramp.shape[1]
    dense = jnp.einsum(
        "dkst,dkv,dksc->dktvc",
        kernels.weights,
        np.eye(2, dtype=np.float32)[_difference_mask(count)],
        jax.nn.one_hot(kernels.channels, channels, dtype=np.float32),
        precision="highest",
    )
    ramps = jnp.where(kernels.ramp > 0, kernels.ramp, 1)
    unit = jnp.where(parameters.unit > 0, parameters.unit, 1)
    times = (np.arange(length)[:, None] + 0.5) / length
    pooling = (np.cos(np.pi * times * np.arange(_COSINES)) / length).astype(np.float32)

    def features(series: Float[Array, "length channels"]) -> Array:
        normalised, _, deviation = _standardise(series)
        pyramid = _pyramid(normalised)

        def pool(each: tuple[Array, ...]) -> tuple[Array, Array]:
            dilation, octave, weights, threshold, ramp = each
            taps = _taps(pyramid[octave], dilation)
            responses = jnp.einsum("ltvc,ktvc->kl", taps, weights, precision="highest")
            above = jnp.clip((responses - threshold[:, None]) / ramp[:, None], -1, 1)
            # No response counts as 0, so a threshold can wait until its channels first vary.
            above -= jnp.clip(-threshold / ramp, -1, 1)[:, None]
            return jnp.dot(above, pooling, precision="highest"), jnp.abs(responses).mean(axis=1)

        proportions, strengths = jax.lax.map(
            jax.checkpoint(pool), (*_scales(length), dense, kernels.threshold, ramps)
        )
        amplitude = jnp.log1p(jnp.minimum(deviation / unit, _HUGE) / _FAINT)
        strengths = jnp.log1p(strengths / _FAINT)
        strengths += (kernels.shares * amplitude[kernels.channels]).sum(axis=-1)
        levels = jnp.arcsinh(jnp.clip((series - parameters.centre) / unit, -_HUGE, _HUGE))
        summary = jnp.append(jnp.dot(pooling.T, levels, precision="highest"), amplitude)
        angles = jnp.dot(summary, parameters.frequencies, precision="highest") + parameters.phases
        return jnp.concatenate([proportions.ravel(), strengths.ravel(), jnp.cos(angles)])

    values = length * (count + 2 * channels * (_TAPS + _DILATIONS))  # that one row needs
    # A power of two divides most batches, so that no row is padding.
    rows = 2 ** int(math.log2(max(_VALUES_AT_ONCE / values, 1)))
    return map_blocks(jax.vmap(jax.checkpoint(features)), x, rows)


def _standardise(series: Float[Array, "length channels"]) -> tuple[Array, Array, Array]:
    """Returns each channel z-normalised, with its mean and deviation. A constant becomes 0."""
    shifted = series - series[0]
    peak = jax.lax.stop_gradient(jnp.abs(shifted).max(axis=0))
    varies = peak > _TINY
    scaled = jnp.where(varies, shifted / jnp.where(varies, peak, 1), 0)  # so squares stay in range
    mean = scaled.mean(axis=0)
    deviation = jnp.sqrt(jnp.where(varies, ((scaled - mean) ** 2).mean(axis=0), 1))
    return (scaled - mean) / deviation, series[0] + peak * mean, varies * peak * deviation


def _pyramid(series: Float[Array, "length channels"]) -> Float[Array, "octaves length 2 channels"]:
    """Smooths a series and its first differences for each octave, so that no dilation aliases."""

    def smoother(views: Array, spacing: Array) -> tuple[Array, Array]:
        before, at, after = jnp.unstack(_taps(views, spacing, 3), axis=1)
        return (before + 2 * at + after) / 4, views

    views = jnp.stack([series, jnp.diff(series, axis=0, prepend=series[:1])], axis=1)
    return jax.lax.scan(smoother, views, 2 ** jnp.arange(_scales(len(series))[1][-1] + 1))[1]


def _taps(series: Array, dilation: Array, count: int = _TAPS) -> Float[Array, "length taps ..."]:
    """Returns the values around each step. Beyond its ends, a series stays constant."""
    steps = jnp.arange(len(series))[:, None] + dilation * (np.arange(count) - count // 2)
    return jnp.take(series, jnp.maximum(steps, 0), axis=0, mode="clip")


def _scales(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns dilations up to that at which a kernel spans the series, and their octaves."""
    dilations = np.geomspace(1, max((length - 1) / (_TAPS - 1), 1), _DILATIONS).astype(np.int32)
    return dilations, np.log2(dilations).astype(np.int32)


def _difference_mask(count: int) -> Int[np.ndarray, "dilations count"]:
    """Marks the half of the kernels that see first differences, as in MultiRocket."""
    return (np.arange(_DILATIONS)[:, None] + np.arange(count)) % 2
