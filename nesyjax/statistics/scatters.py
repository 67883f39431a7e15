"""`Sums` that also know each class's scatter, and that have low rank while rows are few.

A class's scatter is S_c = Σ w (φ − m_c)(φ − m_c)ᵀ. At low rank, `Sums.gram` has no rows, and a
factor with S_c = R_cᵀ R_c stands for it, on the host. Once the sums are dense, a sketch of a few
rows estimates S_c, and every function of a batch can be traced.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nesyjax.core.batching import capacity_for, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.tracing import array_namespace
from nesyjax.statistics.gram import gram_bands, zero_bands
from nesyjax.statistics.sums import Scatters, Sums, add_examples, init_sums

SKETCH_ROWS = 4  # each estimates a sum over many directions, so few are enough
_CROWD = 32  # rows, among which a sketch hides one
_LOW_RANK = 1 / 2  # of the width; a longer factor would be larger than the Gram matrix's bands
_LEAST_RANK_CAPACITY = 128
_CAPACITIES = 8  # the most over the least, so that a factor's solver compiles four times at most
# Of a class's largest eigenvalue: what float32 leaves of a twin, and of a row that was taken out.
_NEGLIGIBLE, _RESIDUE = 1e-11, 3e-7
_TINY = 1e-20


def init_low_rank(width: int) -> Sums:
    none = np.zeros(0, np.float32)
    factor, sketches = np.zeros((0, width), np.float32), np.zeros((0, 0, width), np.float32)
    scatters = Scatters(factor, np.zeros(0, np.int32), sketches, factor, none, none)
    return init_sums(0, width)._replace(gram=_no_bands(width), scatters=scatters)


def is_low_rank(sums: Sums) -> bool:
    return not len(sums.gram[0])


def stays_low_rank(sums: Sums, rows: int) -> bool:
    return is_low_rank(sums) and len(sums.scatters.owners) + rows <= _LOW_RANK * len(sums.origin)


def pad_factor(sums: Sums) -> Sums:
    """Pads any factor with rows of zeros, to a length that seldom changes."""
    if not is_low_rank(sums):
        return sums
    factor, owners, *_ = sums.scatters
    least = max(int(_LOW_RANK * len(sums.origin)) // _CAPACITIES, _LEAST_RANK_CAPACITY)
    length = capacity_for(len(owners), least)
    return _with_factor(sums, resize(factor, length), resize(owners, length))


def class_means(sums: Sums) -> Float[Array | np.ndarray, "classes features"]:
    """Returns them from the origin. A class with no weight has the origin itself."""
    xp = array_namespace(sums.counts, sums.class_sums)
    return sums.class_sums / xp.where(sums.counts > 0, sums.counts, np.float32(np.inf))[:, None]


def densify(sums: Sums) -> Sums:
    """Turns any factor into a Gram matrix and sketches."""
    if not is_low_rank(sums):
        return sums
    width = len(sums.origin)
    sketches = np.zeros((len(sums.counts), SKETCH_ROWS, width), np.float32)
    factor, owners, *_ = pad_factor(sums).scatters
    dense = _with_factor(sums, factor[:0], owners[:0])
    own = dense.scatters._replace(sketches=sketches, strays=np.zeros(sketches.shape[1:], "f4"))
    dense = dense._replace(gram=zero_bands(width), scatters=own)
    return _add_factor(dense, factor, owners)


def add_rows(sums: Sums, features: Any, y: Any, weights: Any) -> Sums:
    """Adds a weighted batch. A weight of 0 marks padding. Low rank needs `compress` afterwards."""
    return (_add_to_factor if is_low_rank(sums) else _add_to_gram)(sums, features, y, weights)


def remove_rows(sums: Sums, features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Sums:
    """Takes a weighted batch out again, on the host."""
    if is_low_rank(sums):
        rows, y, weights = (each[weights > 0] for each in (features - sums.origin, y, weights))
        rest = _add_to_classes(sums, rows, y, -weights)
        return compress(rest, np.unique(y), _deviations(rest, rows, y, weights), y)
    rest = jax.device_get(_take_from_gram(sums, features, y, weights))
    # A sketch cannot give rows back. It shrinks with its class, or goes if they could show in it.
    heaviest = np.zeros_like(rest.counts)
    np.maximum.at(heaviest, y[weights > 0], weights[weights > 0])
    shares = (rest.counts.clip(0) / np.maximum(sums.counts, _TINY)).astype(np.float32)
    kept = (_CROWD * heaviest <= rest.counts) & (shares > 1 / 2)
    sketches = rest.scatters.sketches * (kept * np.sqrt(shares))[:, None, None]
    unsketched = np.where(kept, rest.scatters.unsketched * shares, rest.counts.clip(0))
    own = {"sketches": sketches, "unsketched": unsketched}
    return rest._replace(scatters=rest.scatters._replace(**own))


def compress(sums: Sums, classes: Any, removed: Any = None, y: Any = None) -> Sums:
    """Rotates these classes' factors to their principal axes, which depend on S_c alone.

    So the factor holds no example. `removed` are deviations to take out, of the classes `y`.
    """
    factor, owners, *_ = sums.scatters
    parts = {each: factor[owners == each] for each in np.union1d(owners, classes).tolist()}
    for each in np.asarray(classes).tolist():
        less = factor[:0] if removed is None else removed[y == each]
        parts[each] = _principal_axes(parts[each], less)
    owners = np.repeat(list(parts), list(map(len, parts.values()))).astype(np.int32)
    return _with_factor(sums, np.vstack([factor[:0], *parts.values()]), owners)


def recentre(sums: Sums) -> Sums:
    """Moves the origin to the examples' mean, so that it is no trace of any that are gone."""
    sums = jax.device_get(sums)
    total = max(sums.counts.sum(), np.float32(_TINY))
    mean = sums.class_sums.sum(axis=0) / total
    class_sums = sums.class_sums - sums.counts[:, None] * mean
    sums = sums._replace(origin=sums.origin + mean, class_sums=class_sums)
    if is_low_rank(sums):
        squares = np.square(sums.scatters.factor).sum(axis=0)
        return sums._replace(magnitudes=squares + (class_means(sums) * class_sums).sum(axis=0))
    # Rounded, since their excess over the Gram matrix's diagonal is what was taken out.
    magnitudes = np.exp2(np.ceil(4 * np.log2(sums.magnitudes + np.float32(_TINY))) / 4)
    return sums._replace(gram=_add_squares(sums.gram, mean[None], -total), magnitudes=magnitudes)


def drop_class(sums: Sums, row: int) -> Sums:
    """Takes a class out. Dense sums keep its scatter, which is mixed with the others'."""
    sums, kept = jax.device_get(sums), np.arange(len(sums.counts)) != row
    rest = sums._replace(counts=sums.counts * kept, class_sums=sums.class_sums * kept[:, None])
    if is_low_rank(sums):
        return rest  # renumbering the classes drops its factor
    gram = _add_squares(sums.gram, class_means(sums)[row, None], -sums.counts[row])
    own = sums.scatters._replace(strays=sums.scatters.strays + sums.scatters.sketches[row])
    unlabelled = sums.unlabelled + (sums.counts[row] - 1).clip(0)
    return rest._replace(gram=gram, unlabelled=unlabelled, scatters=own)


def renumber_factor(sums: Sums, numbers: Int[np.ndarray, " classes"]) -> Sums:
    """Gives each class's rows its new number, and drops those whose number is -1."""
    owners = numbers[np.asarray(sums.scatters.owners)].astype(np.int32)
    return _with_factor(sums, np.asarray(sums.scatters.factor)[owners >= 0], owners[owners >= 0])


def merge_sums(sums: Sums, other: Sums) -> Sums:
    """Returns the sums of both's examples, whose classes must have the same numbers.

    The other's class means join as weighted examples, and then its scatters are added.
    """
    classes = np.arange(len(sums.counts), dtype=np.int32)
    rows = len(other.scatters.owners) + int(np.count_nonzero(other.counts))
    if not (low_rank := is_low_rank(other) and stays_low_rank(sums, rows)):
        sums, other = jax.device_get((densify(sums), densify(other)))
    means = class_means(other)
    sums = jax.device_get(add_rows(sums, other.origin + means, classes, other.counts))
    ours, theirs = sums.scatters, other.scatters
    pairs = list(zip(ours, theirs, strict=True))
    own = Scatters(*map(np.concatenate, pairs[:2]), *(np.add(*pair) for pair in pairs[2:]))
    sums = sums._replace(scatters=own, unlabelled=sums.unlabelled + other.unlabelled)
    if low_rank:
        return recentre(compress(sums, np.flatnonzero(other.counts)))
    within = jax.device_get(_add_squares(other.gram, means, -other.counts))
    magnitudes = (other.magnitudes - (means * other.class_sums).sum(axis=0)).clip(0)
    gram = jax.tree.map(np.add, sums.gram, within)
    return sums._replace(gram=gram, magnitudes=sums.magnitudes + magnitudes)


def discount_sums(sums: Sums, factor: Any) -> Sums:
    """Multiplies the weight of every example so far by `factor`."""
    rows, owners, sketches, strays, unsketched, repeats = sums.scatters
    rows, sketches, strays = (factor**0.5 * each for each in (rows, sketches, strays))
    own = Scatters(rows, owners, sketches, strays, factor * unsketched, repeats)
    plain = jax.tree.map(lambda each: factor * each, sums._replace(scatters=None))
    return plain._replace(origin=sums.origin, scatters=own)


def _no_bands(width: int) -> Any:
    return tuple(band[:0].copy() for band in zero_bands(width))


def _with_factor(sums: Sums, factor: Any, owners: Any) -> Sums:
    return sums._replace(scatters=sums.scatters._replace(factor=factor, owners=owners))


def _add_to_factor(sums: Sums, features: Any, y: Any, weights: Any) -> Sums:
    weights = np.asarray(weights)
    features, y, weights = (np.asarray(each)[weights > 0] for each in (features, y, weights))
    if len(y) and not sums.counts.any():
        sums = sums._replace(origin=features.mean(axis=0))
    rows, (factor, owners, *_) = features - sums.origin, sums.scatters
    factor = np.vstack([factor, _deviations(sums, rows, y, weights)])
    return _with_factor(_add_to_classes(sums, rows, y, weights), factor, np.append(owners, y))


def _add_to_classes(sums: Sums, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Sums:
    members = (y == np.arange(len(sums.counts))[:, None]) * weights
    counts = sums.counts + members.sum(axis=1)
    return sums._replace(counts=counts, class_sums=sums.class_sums + members @ rows)


@quick_jit
def _add_to_gram(sums: Sums, features: Array, y: Array, weights: Array) -> Sums:
    real = (weights != 0)[:, None]
    # Sums that are still empty move their origin among the examples.
    mean = jnp.where(real, features, 0).sum(axis=0) / jnp.maximum(real.sum(), 1).astype(jnp.float32)
    empty = ~sums.magnitudes.any() & ~sums.counts.any()
    sums = sums._replace(origin=jnp.where(empty, mean, sums.origin))
    deviations = _deviations(sums, jnp.where(real, features - sums.origin, 0), y, weights)
    return add_examples(_add_to_sketches(sums, deviations, y), features, y, weights)


@quick_jit
def _take_from_gram(sums: Sums, features: Array, y: Array, weights: Array) -> Sums:
    return add_examples(sums, features, y, -weights)


@quick_jit
def _add_squares(gram: Any, rows: Array, weights: Array) -> Any:
    return jax.tree.map(jnp.add, gram, gram_bands(rows, weights))


@quick_jit
def _add_factor(sums: Sums, factor: Array, owners: Array) -> Sums:
    between = class_means(sums) * jnp.sqrt(sums.counts)[:, None]
    gram = _add_squares(sums.gram, jnp.vstack([factor, between]), 1)
    return _add_to_sketches(sums._replace(gram=gram), factor, owners)


def _add_to_sketches(sums: Sums, rows: Array, y: Array) -> Sums:
    """Adds the rows with random signs, which differ from batch to batch."""
    seed = jax.lax.bitcast_convert_type(jnp.square(rows).sum(), jnp.uint32)
    coins = jax.random.bernoulli(jax.random.key(seed), np.float32(0.5), (len(rows), SKETCH_ROWS, 1))
    signed = jnp.where(coins, rows[:, None], -rows[:, None]) / np.float32(SKETCH_ROWS**0.5)
    sketches = sums.scatters.sketches + jax.ops.segment_sum(signed, y, len(sums.counts))
    return sums._replace(scatters=sums.scatters._replace(sketches=sketches))


def _deviations(rest: Sums, rows: Any, y: Any, weights: Any) -> Any:
    """Returns rows whose Gram matrix is what a batch adds to its classes' scatters beside `rest`.

    They include the move of each mean, as in Chan, Golub and LeVeque, "Updating Formulae and a
    Pairwise Algorithm for Computing Sample Variances".
    """
    xp = array_namespace(rest.counts, rows)
    members = (y == np.arange(len(rest.counts))[:, None]) * weights
    added, counts = members.sum(axis=1), rest.counts.clip(0)
    with jax.default_matmul_precision("highest"):
        means = members @ rows / xp.maximum(added, _TINY)[:, None]
    old_shares = counts / xp.maximum(counts + added, _TINY)
    centres = means - xp.sqrt(old_shares)[:, None] * (means - class_means(rest))
    return xp.sqrt(weights)[:, None] * (rows - centres[y])


def _principal_axes(rows: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Returns orthogonal rows R with RᵀR = rowsᵀ · rows − removedᵀ · removed."""
    both = np.vstack([rows, removed], dtype=float)
    values, vectors = np.linalg.eigh(both @ both.T)
    largest = values.max(initial=0)
    values, vectors = (each[..., values > _NEGLIGIBLE * largest] for each in (values, vectors))
    if len(removed):  # the same problem, in the orthonormal basis that both span
        coordinates, signs = (
            vectors * np.sqrt(values),
            np.where(np.arange(len(both)) < len(rows), 1, -1),
        )
        left, axes = np.linalg.eigh(coordinates.T * signs @ coordinates)
        left, axes = (each[..., left > _RESIDUE * largest] for each in (left, axes))
        vectors = vectors / np.sqrt(values) @ axes * np.sqrt(left)
    return (vectors.T @ both).astype(np.float32)
