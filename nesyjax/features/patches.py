"""Features of small images from dictionaries of whitened patches, in two layers.

The first layer is that of Coates and Ng, and the second repeats it on the first's pooled
responses. Random Fourier features of tones and oriented gradients keep what contrast
normalisation removes. Every feature is symmetric or antisymmetric under mirroring, in separate
groups, so that the evidence finds out whether left and right matter.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.records import Key
from nesyjax.features.feature_map import FeatureMap, map_blocks, masked_quantile
from nesyjax.features.fixed import fixed_features

Images = Float[Array, "n height width channels"]
Parameters = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layer:
    side: int  # of a patch
    shrinkage: float  # added to the variances before whitening, in units of their mean
    floor: float  # added to a patch's energy, in units of the mean, so that noise stays faint
    threshold: float  # in deviations of the responses; sparse codes are the more linearly separable
    offset: float  # under the root, whose slope it bounds


_FIRST = _Layer(side=5, shrinkage=0.03, floor=0.05, threshold=1.2, offset=1e-3)
_SECOND = _Layer(side=3, shrinkage=1.0, floor=0.1, threshold=1.0, offset=1e-2)

# 64ths of the features, as (symmetric, antisymmetric), for the first layer, the second, tones and
# gradients. Colour mostly means photographs, whose class a mirror does not change.
_UNIT = 64
_COLOUR_SHARES = ((20, 2), (36, 2), (2, 0), (2, 0))
_GREY_SHARES = ((6, 4), (8, 4), (1, 1), (20, 20))
_COLOUR_ATOMS, _GREY_ATOMS = 256, 96  # of the first layer, which takes most of the time
_COLOUR_DEPTH, _GREY_DEPTH = 48, 32  # principal components that the second layer reads

_SMALLEST_SIDE, _LARGEST_SIDE = 24, 32  # pixels: room for both layers, and a bound on the time
_MOST_CHANNELS = 8  # the cost of whitening a patch grows with their square
_CELL = 4  # pixels along a side, pooled between the layers
_FLAT = 1e-3  # of the squared range: an image of less variance is not brought to full contrast
_BLANK = _FLAT**2  # and one of less than this has no patches worth keeping
_SPHERING = 0.25  # power of a component's variance that divides it: halfway to whitening
_DECAY = 1.5  # a spatial frequency f keeps components in proportion to (1 + f) ** -_DECAY
_BANDS = (1, 3)  # spatial frequencies at which a new group starts: where, then what shape
_TONE_CELLS = 4  # along each side; the layers see anything finer
_BANDWIDTHS = (0.4, 1.2)  # of Fourier features, in inverse deviations of their input
_SAMPLE = 256  # images that the dictionaries are drawn from
_MOST_REAL = 192  # of them; the others are synthetic, for what the first batch lacks
_JITTER = 0.1  # of an atom's length, so that a repeated patch does not give the same atom twice
_LEAVES = 60  # in a synthetic image
_LEAF_DECAY = 0.7  # power of its rank by which a leaf shrinks: about scale invariance
_LEAF_TONE, _LEAF_HUE = 0.2, 0.08  # deviations, of the range, as in photographs
_ORDINARY = 2  # ranges from black; a pixel beyond is clipped in the sample, so it sets little
_FINITE = 1e6  # ranges from black; a pixel beyond is always clipped, so that no square overflows
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples, modulo 1, are evenly spread however many
_CHUNK = 16  # views at a time, whose responses then stay in the processor's cache

_dot = functools.partial(jnp.matmul, precision="highest")


@functools.cache
def image_features(shape: tuple[int, ...], size: int) -> FeatureMap:
    """Returns the map to `size` features, a multiple of 64, of `(height, width[, channels])`."""
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise ValueError(f"an image has a height, a width and perhaps channels, not shape {shape}")
    if size < 1 or size % _UNIT:
        raise ValueError(f"size must be a positive multiple of {_UNIT}, not {size}")
    plan = _Plan(shape, size)
    return FeatureMap(
        groups=plan.groups(),
        init=jax.jit(plan.init),
        adapt=jax.jit(plan.adapt),
        apply=jax.jit(plan.apply),
    )


class _Plan:
    """The sizes that follow from a shape, and the functions that use them."""

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        self.given = (*shape[:2], math.prod(shape[2:]))
        sides = [min(max(_CELL * -(-s // _CELL), _SMALLEST_SIDE), _LARGEST_SIDE) for s in shape[:2]]
        self.shape = (*sides, min(self.given[2], _MOST_CHANNELS))
        self.grid = [(side - _FIRST.side + 1) // _CELL for side in sides]
        colour = self.given[2] > 1
        self.counts = size // _UNIT * np.array(_COLOUR_SHARES if colour else _GREY_SHARES)
        first, second = self.counts[:2, 0].tolist()
        self.depth = _COLOUR_DEPTH if colour else _GREY_DEPTH
        atoms = min(max(first, self.depth), _COLOUR_ATOMS if colour else _GREY_ATOMS)
        self.atoms = (max(atoms, -(-first // (2 * math.prod(self.grid)))), second // 2)

        # The first layer keeps the leading components at the lowest spatial frequencies.
        cosines, frequencies = _cosines(*self.grid)
        cost = np.outer((1 + frequencies) ** _DECAY, 1 + np.arange(2 * self.atoms[0]))
        kept = np.argsort(cost, axis=None, kind="stable")[:first]
        self.mode, self.component = np.array(np.unravel_index(kept, cost.shape), np.int32)
        self.cosines = cosines[: self.mode.max() + 1]
        self.band = np.searchsorted(_BANDS, frequencies[self.mode], side="right")
        self.components = max(int(self.component.max()) + 1, self.depth)

    def groups(self) -> Int[np.ndarray, " features"]:
        names = np.repeat(np.arange(self.counts.size), self.counts.ravel()) + len(_BANDS)
        names[: len(self.band)] = self.band
        return np.unique(names, return_inverse=True)[1]

    def init(self, key: Key) -> Parameters:
        """Draws the normal noise that `fit` builds on, at once, as each draw is slow to compile."""
        one = jax.ShapeDtypeStruct((1, *self.shape), np.float32)
        tones, edges = (jax.eval_shape(inputs, one).shape[1] for inputs in (_tones, _edges))
        pixels, cells = _FIRST.side**2 * self.shape[2], _SECOND.side**2 * self.depth
        shapes = {
            "first": {"whitening": (pixels, pixels), "atoms": (pixels, self.atoms[0])},
            "second": {"whitening": (cells, cells), "atoms": (cells, self.atoms[1])},
            "mean": (2 * self.atoms[0],),
            "components": (2 * self.atoms[0], self.components),
            "tones": {"frequencies": (tones, self.counts[2, 0]), "phases": (self.counts[2, 0],)},
            "edges": {"frequencies": (edges, self.counts[3, 0]), "phases": (self.counts[3, 0],)},
        }
        leaves, tree = jax.tree.flatten(shapes, is_leaf=lambda node: isinstance(node, tuple))
        ends = np.cumsum([math.prod(shape) for shape in leaves])
        draws = jnp.split(jax.random.normal(key, (ends[-1],), jnp.float32), ends[:-1])
        fitted = jax.tree.unflatten(tree, map(jnp.reshape, draws, leaves))
        fitted["first"]["floor"] = fitted["second"]["floor"] = jnp.float32(1)
        zero = jnp.float32(0)
        return {"settled": jnp.array(False), "black": zero, "range": zero, "fitted": fitted}

    def adapt(self, parameters: Parameters, x: Array, real: Bool[Array, " n"]) -> Parameters:
        def set_range(old: Parameters) -> Parameters:
            # Medians, so that an odd image sets nothing. While all pixels are black, the range
            # changes no feature, and stays open.
            pixels = x.reshape(len(x), -1).astype(jnp.float32)
            black = jnp.where(
                old["settled"], old["black"], masked_quantile(pixels.min(axis=1), real)
            )
            ranges = jnp.abs(pixels - black).max(axis=1)
            return old | {"black": black, "range": masked_quantile(ranges, real & (ranges > 0))}

        def set_dictionaries(old: Parameters) -> Parameters:
            # Evenly spaced, as a batch may be sorted by class.
            count = jnp.minimum(real.sum(), _MOST_REAL)
            ranks = jnp.arange(_MOST_REAL)
            chosen = jnp.searchsorted(jnp.cumsum(real), ranks * real.sum() // count, side="right")
            found = self.fit(old["fitted"], self.prepare(old, x[chosen]), ranks < count)
            return old | {"settled": jnp.array(True), "fitted": found}

        parameters = jax.lax.cond(parameters["range"] == 0, set_range, dict, parameters)
        due = real.any() & ~parameters["settled"]
        return jax.lax.cond(due, set_dictionaries, dict, parameters)

    def apply(self, parameters: Parameters, x: Array) -> Float[Array, "n features"]:
        fitted = parameters["fitted"]

        @jax.checkpoint  # or a gradient would hold the responses of a whole batch
        def layers(views: Images) -> tuple[Array, Array]:
            maps = _dot(_cells(fitted["first"], views) - fitted["mean"], fitted["components"])
            spectra = _dot(self.cosines, maps.reshape(len(views), -1, self.components))
            second = _overall(fitted["second"], maps[..., : self.depth])
            return spectra[:, self.mode, self.component], second

        x = self.prepare(parameters, x)
        views = jnp.concatenate([x, x[:, :, ::-1]])
        waves = _fourier(fitted["tones"], _tones(views)), _fourier(fitted["edges"], _edges(views))
        parts, found = (*map_blocks(layers, views, _CHUNK), *waves), []
        for part, (symmetric, antisymmetric) in zip(parts, self.counts.tolist(), strict=True):
            own, mirrored = part.reshape(2, x.shape[0], part.shape[1])
            found += [(own + mirrored)[:, :symmetric], (own - mirrored)[:, :antisymmetric]]
        return jnp.hstack(found) / 2

    def prepare(self, parameters: Parameters, x: Array) -> Images:
        """Brings images to about unit range, in the shape that the layers take."""
        x = x.reshape(-1, *self.given).astype(jnp.float32) - parameters["black"]
        x /= jnp.where(parameters["range"] > 0, parameters["range"], 1)
        return jax.image.resize(jnp.clip(x, -_FINITE, _FINITE), (x.shape[0], *self.shape), "linear")

    def fit(self, noise: Parameters, x: Images, real: Bool[Array, " n"]) -> Parameters:
        """Fits the dictionaries to the real images, with synthetic ones in place of the rest."""
        x = jnp.clip(x, -_ORDINARY, _ORDINARY)
        usable = real & (x.var(axis=(1, 2, 3)) > _BLANK)
        sample = _dead_leaves(_SAMPLE, self.shape)
        sample = sample.at[: len(x)].set(
            jnp.where(usable[:, None, None, None], x, sample[: len(x)])
        )
        sample = sample.at[::2].set(sample[::2, :, ::-1])  # `apply` sees both views

        patches = _pixel_patches(sample)[:, ::2, ::2]  # neighbours would add little
        first = _dictionary(noise["first"], patches, _FIRST)
        cells = jax.lax.map(lambda image: _cells(first, image[None])[0], sample)
        mean = cells.mean(axis=(0, 1, 2))
        variances, axes = _principal(cells - mean)
        variances = variances[: self.components] + _FIRST.offset * variances.mean()
        components = axes[:, : self.components] / variances**_SPHERING
        maps = _dot(cells - mean, components[:, : self.depth])
        return {
            "first": first,
            "mean": mean,
            "components": components,
            "second": _dictionary(noise["second"], _patches(maps, _SECOND.side), _SECOND),
            "tones": _waves(noise["tones"], _tones(sample)),
            "edges": _waves(noise["edges"], _edges(sample)),
        }


def _patches(x: Images, side: int) -> Images:
    """Returns all patches. Multiplying them is several times faster on a CPU than convolving."""
    height, width = x.shape[1] - side + 1, x.shape[2] - side + 1
    x = jnp.concatenate([x[:, :, j : j + width] for j in range(side)], axis=-1)
    return jnp.concatenate([x[:, i : i + height] for i in range(side)], axis=-1)


def _pixel_patches(x: Images) -> Images:
    """Returns the first layer's patches, without their brightness or the image's contrast."""
    x = x * jax.lax.rsqrt(x.var(axis=(1, 2, 3), keepdims=True) + _FLAT)
    patches = _patches(x, _FIRST.side)
    return patches - patches.mean(axis=-1, keepdims=True)


def _dictionary(noise: Parameters, patches: Images, layer: _Layer) -> Parameters:
    """Fits a whitening, and draws atoms evenly from the whitened patches that are not flat."""
    variances, axes = _principal(patches)
    whitening = axes * jax.lax.rsqrt(variances + layer.shrinkage * variances.mean())
    white = _dot(patches.reshape(-1, len(axes)), whitening)
    energy = (white**2).sum(axis=1)
    floor = layer.floor * energy.mean()
    white *= jax.lax.rsqrt(energy + floor)[:, None]
    weights = jnp.cumsum(energy / (energy + floor))
    quantiles = (_GOLDEN * np.arange(1, noise["atoms"].shape[1] + 1) % 1).astype(np.float32)
    atoms = white[jnp.searchsorted(weights, quantiles * weights[-1])]
    atoms += _JITTER / math.sqrt(len(axes)) * noise["atoms"].T
    atoms /= jnp.linalg.norm(atoms, axis=1, keepdims=True)
    variance = (_dot(atoms, _dot(white.T, white) / len(white)) * atoms).sum(axis=1).mean()
    return {"whitening": whitening, "floor": floor, "atoms": atoms.T * jax.lax.rsqrt(variance)}


def _responses(dictionary: Parameters, patches: Images) -> Images:
    white = _dot(patches, dictionary["whitening"])
    energy = (white**2).sum(axis=-1, keepdims=True)
    return _dot(white * jax.lax.rsqrt(energy + dictionary["floor"]), dictionary["atoms"])


def _cells(dictionary: Parameters, x: Images) -> Images:
    """Applies the first layer: roots of the mean responses in each cell, of either sign."""
    found = _responses(dictionary, _pixel_patches(x))
    n, height, width, atoms = found.shape
    found = found.reshape(n, height // _CELL, _CELL, width // _CELL, _CELL, atoms)
    # XLA fuses a sum of slices into one pass, which it does not do for a reduction.
    places = [found[:, :, i, :, j] for i, j in np.ndindex(_CELL, _CELL)]
    sums = [sum(jax.nn.relu(sign * p - _FIRST.threshold) for p in places) for sign in (1, -1)]
    return jnp.sqrt(jnp.concatenate(sums, axis=-1) / len(places) + _FIRST.offset)


def _overall(dictionary: Parameters, maps: Images) -> Float[Array, "n features"]:
    """Applies the second layer: roots of the mean responses in the image, of either sign."""
    found = _responses(dictionary, _patches(maps, _SECOND.side))
    means = [jax.nn.relu(sign * found - _SECOND.threshold).mean(axis=(1, 2)) for sign in (1, -1)]
    return jnp.sqrt(jnp.concatenate(means, axis=-1) + _SECOND.offset)


def _tones(x: Images) -> Float[Array, "n features"]:
    coarse = jax.image.resize(x, (x.shape[0], _TONE_CELLS, _TONE_CELLS, x.shape[3]), "linear")
    return coarse.reshape(x.shape[0], -1)


def _edges(x: Images) -> Float[Array, "n features"]:
    return fixed_features(x.mean(axis=3), "image")


def _waves(noise: Parameters, sample: Float[Array, "n inputs"]) -> Parameters:
    """Returns random frequencies and phases, for a mixture of Gaussian kernels."""
    widths = np.geomspace(*_BANDWIDTHS, len(noise["phases"]), dtype=np.float32)
    return {
        "frequencies": noise["frequencies"] * widths * jax.lax.rsqrt(sample.var(axis=0).sum()),
        "phases": 2 * np.pi * noise["phases"],  # so wide a normal is uniform on the circle
    }


def _fourier(waves: Parameters, x: Float[Array, "n inputs"]) -> Float[Array, "n features"]:
    return jnp.cos(_dot(x, waves["frequencies"]) + waves["phases"])


def _dead_leaves(n: int, shape: tuple[int, ...]) -> Images:
    """Draws overlapping ellipses of every size, whose patches are like those of photographs."""
    height, width, channels = shape
    rows, columns = np.mgrid[:height, :width].astype(np.float32)[..., None]
    draws = np.random.default_rng(0).random((_LEAVES, 6 + channels, n, 1, 1, 1), np.float32)

    def drop(images: Array, leaf: tuple[Any, Any]) -> tuple[Array, None]:
        radius, draw = leaf  # its place, angle, two axes, tone, and a hue for each channel
        down, across, angle = rows - height * draw[0], columns - width * draw[1], np.pi * draw[2]
        long, short = radius * (1 + draw[3]) / 2, radius * (1 + draw[4]) / 4
        u = (down * jnp.cos(angle) + across * jnp.sin(angle)) / long
        v = (across * jnp.cos(angle) - down * jnp.sin(angle)) / short
        cover = jnp.clip((1 - jnp.sqrt(u**2 + v**2)) * short + 0.5, 0, 1)  # antialiased
        tints = math.sqrt(12) * (draw[5:] - 0.5)  # of unit deviation
        colour = 0.5 + _LEAF_TONE * tints[0] + _LEAF_HUE * jnp.concatenate(tints[1:], axis=-1)
        return images + cover * (colour - images), None

    radii = max(height, width) * np.arange(1, _LEAVES + 1, dtype=np.float32) ** -_LEAF_DECAY
    return jax.lax.scan(drop, jnp.full((n, *shape), 0.5, jnp.float32), (radii, draws))[0]


def _principal(x: Array) -> tuple[Array, Array]:
    """Returns the eigenvalues and vectors of the last axis's second moments, largest first."""
    x = x.reshape(-1, x.shape[-1])
    values, vectors = jnp.linalg.eigh(_dot(x.T, x) / len(x))
    return jnp.maximum(values[::-1], 0), vectors[:, ::-1]


def _cosines(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the orthonormal cosine basis of a grid, and its frequencies, lowest first."""
    down, across = (
        np.cos(np.pi * np.outer(np.arange(n), np.arange(n) + 0.5) / n) for n in (height, width)
    )
    basis = np.kron(down, across)
    basis = basis / np.linalg.norm(basis, axis=1, keepdims=True)
    frequencies = np.add.outer(np.arange(height), np.arange(width)).ravel()
    order = np.argsort(frequencies, kind="stable")
    return basis[order].astype(np.float32), frequencies[order]
