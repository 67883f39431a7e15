"""The Gaussians of every weight for every task, and their merge."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from nesyjax.core.batching import capacity_for, map_chunks, resize
from nesyjax.core.compiling import quick_jit
from nesyjax.core.devices import usable_devices
from nesyjax.core.inputs import take
from nesyjax.core.records import Key
from nesyjax.core.tracing import array_namespace, is_traced
from nesyjax.errors import InputError
from nesyjax.methods.cbln.elbo import Gaussians
from nesyjax.methods.cbln.em import MergeSettings, merge_weight

_NARROWEST_BLOCK = 6  # Gaussians a weight; a few widths serve all merges, so few are compiled
_BLOCK_ELEMENTS = 2**20  # responsibilities held at once: small enough for a processor's cache


class Mixture(NamedTuple):
    """Each task's Gaussian for each weight.

    Attributes:
        mean: equal among tasks that share a Gaussian.
        deviation: likewise.
        owner: the first of the tasks that share this Gaussian; -1 for a weight that the task's
            network did not have, because its output layer was smaller.
    """

    mean: Float[np.ndarray, "tasks weights"]
    deviation: Float[np.ndarray, "tasks weights"]
    owner: Int[np.ndarray, "tasks weights"]

    @property
    def distinct(self) -> Bool[np.ndarray, "tasks weights"]:
        """Marks one copy of each distinct Gaussian."""
        return self.owner == np.arange(len(self.owner))[:, None]

    @property
    def parameters(self) -> int:
        """Twice the number of distinct Gaussians, as Li et al. count them."""
        return 2 * int(self.distinct.sum())

    def count_parameters(self) -> dict[str, int]:
        """Counts the parameters that it has, and those that it would have with no merging."""
        unmerged = 2 * int((self.owner >= 0).sum())
        return {"parameters": self.parameters, "unmerged_parameters": unmerged}


class PackedMixture(NamedTuple):
    """A `Mixture` with each distinct Gaussian stored once."""

    mean: Float[np.ndarray, " distinct"]
    deviation: Float[np.ndarray, " distinct"]
    owner: Int[np.ndarray, "tasks weights"]


def empty_mixture() -> Mixture:
    nothing = np.zeros((0, 0), np.float32)
    return Mixture(nothing, nothing, nothing.astype(np.int32))


def add_task(mixture: Mixture, posterior: Gaussians) -> Mixture:
    """Appends a task's flat posterior, unmerged. It may have more weights than earlier ones."""
    task, weights = len(mixture.owner), len(posterior.mean)
    return Mixture(
        np.vstack([resize(mixture.mean, weights, axis=1), posterior.mean]),
        np.vstack([resize(mixture.deviation, weights, axis=1), posterior.deviation]),
        np.vstack([resize(mixture.owner, weights, -1, axis=1), np.full(weights, task, np.int32)]),
    )


def pack_mixture(mixture: Mixture) -> PackedMixture:
    distinct, smallest = mixture.distinct, np.min_scalar_type(-max(len(mixture.owner), 1))
    return PackedMixture(
        mixture.mean[distinct], mixture.deviation[distinct], mixture.owner.astype(smallest)
    )


def unpack_mixture(packed: PackedMixture) -> Mixture:
    owner = packed.owner.astype(np.int32)
    mixture = Mixture(np.zeros(owner.shape, np.float32), np.zeros(owner.shape, np.float32), owner)
    distinct = mixture.distinct
    mixture.mean[distinct], mixture.deviation[distinct] = packed.mean, packed.deviation
    return Mixture(_of_owner(mixture.mean, owner), _of_owner(mixture.deviation, owner), owner)


def merge_mixture(
    key: Key,
    mixture: Mixture,
    settings: MergeSettings = MergeSettings(),  # noqa: B008 (it is frozen)
) -> Mixture:
    """Runs `merge_weight` on every weight. Tasks that already share a Gaussian stay together.

    Weights go through `vmap` in blocks of bounded size, each only as wide as its weights need.
    A block is sharded over the local devices, unless `jax.default_device` names one.

    Under `jit` or `vmap` it gives the same, at a fixed capacity: every weight gets a slot for each
    row of the mixture. Mark spare rows with an `owner` of -1. EM has no reverse-mode gradient.
    """
    if is_traced(key, mixture):
        return _merge_at_capacity(key, mixture, settings)
    tasks, weights = mixture.owner.shape
    sharers = np.zeros((tasks, weights), np.float32)
    for owner in mixture.owner:
        sharers[owner, np.arange(weights)] += owner >= 0
    owners_first = np.argsort(sharers == 0, axis=0, kind="stable")
    counts = (sharers > 0).sum(axis=0)
    widths = np.array([capacity_for(n, _NARROWEST_BLOCK) for n in range(tasks + 1)])[counts]

    mesh = Mesh(np.array(usable_devices()), "weights")
    key = jax.device_put(key, NamedSharding(mesh, PartitionSpec()))
    mean, deviation, owner = (np.array(table) for table in mixture)
    for width in np.unique(widths[counts > 1]):
        columns = np.flatnonzero((widths == width) & (counts > 1))
        slots = (owners_first[:width, columns].T, columns[:, None])
        used = slots[0].shape[1]
        padded = [resize(table[slots], width, axis=1) for table in (mean, deviation, sharers)]
        block = _block_size(int(width), settings) * mesh.size
        kernel = functools.partial(_merge_block, key, settings=settings, mesh=mesh)
        with jax.set_mesh(mesh):  # in place of any that the caller has set
            merged, first_slot = map_chunks(kernel, (columns.astype(np.int32), *padded), block)
        mean[slots], deviation[slots] = merged.mean[:, :used], merged.deviation[:, :used]
        owner[slots] = np.take_along_axis(slots[0], first_slot[:, :used], axis=1)
    return _share_out(Mixture(mean, deviation, owner), mixture.owner)


def run_users_merge(
    merge: Callable[[Key, Mixture], Mixture], key: Key, mixture: Mixture
) -> Mixture:
    """Runs a user's merge, and refuses a result that could not be packed."""
    result = merge(key, Mixture(*(table.copy() for table in mixture)))
    if not isinstance(result, Mixture) or any(np.shape(t) != mixture.owner.shape for t in result):
        raise InputError("merge must return a Mixture of the shape that it was given")
    tables = zip(result, mixture, strict=True)
    merged = Mixture(*(np.asarray(new, old.dtype) for new, old in tables))
    in_range = (merged.owner <= np.arange(len(merged.owner))[:, None]).all()
    present = merged.owner >= 0
    if not in_range or any(
        (kept != table)[present].any()
        for kept, table in zip(unpack_mixture(pack_mixture(merged)), merged, strict=True)
    ):
        raise InputError("merge must give tasks with one owner the same Gaussian as that owner")
    return merged


def _merge_at_capacity(key: Key, mixture: Mixture, settings: MergeSettings) -> Mixture:
    tasks, weights = mixture.owner.shape

    def merge(column: tuple[Array, ...]) -> tuple[Array, ...]:
        index, mean, deviation, owner = column
        sharers = (owner == jnp.arange(tasks)[:, None]).sum(axis=1, dtype=mean.dtype)
        slots = jnp.argsort(sharers == 0, stable=True)  # owners first, as on the host
        gaussians = mean[slots], deviation[slots], sharers[slots]
        merged, first_slot = _merge_slots(key, settings, index, *gaussians)
        return take((*merged, slots[first_slot]), jnp.argsort(slots))

    columns = (jnp.arange(weights), *(table.T for table in mixture))
    merged = jax.lax.map(merge, columns, batch_size=min(_block_size(tasks, settings), weights))
    return _share_out(Mixture(*(table.T for table in merged)), mixture.owner)


def _block_size(width: int, settings: MergeSettings) -> int:
    return max(_BLOCK_ELEMENTS // (width**2 * settings.samples), 1)


def _merge_slots(
    key: Key, settings: MergeSettings, index: Array, mean: Array, deviation: Array, tasks: Array
) -> tuple[Gaussians, Int[Array, " slots"]]:
    """Returns one weight's merged Gaussians, and the first slot of each one's group."""
    weight_key = jax.random.fold_in(key, index)  # so that blocks do not affect the result
    merged, group = merge_weight(weight_key, Gaussians(mean, deviation), tasks, settings)
    return merged, (group[:, None] == group).argmax(axis=1)


def _share_out(merged: Mixture, owner: np.ndarray) -> Mixture:
    """Gives each task what became of the Gaussian that it shared before."""
    mean, deviation = _of_owner(merged.mean, owner), _of_owner(merged.deviation, owner)
    return Mixture(mean, deviation, _of_owner(merged.owner, owner, -1))


@functools.partial(quick_jit, static_argnames=("settings", "mesh"))
def _merge_block(
    key: Key, block: tuple[Array, ...], settings: MergeSettings, mesh: Mesh
) -> tuple[Gaussians, Int[Array, "weights slots"]]:
    merge = functools.partial(_merge_slots, key, settings)
    # Each device stops iterating when its own weights have converged, and none waits for another.
    split = PartitionSpec("weights")
    sharded = jax.shard_map(
        jax.vmap(merge), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
    )
    return sharded(*block)


def _of_owner(table: np.ndarray, owner: np.ndarray, absent: int = 0) -> np.ndarray:
    xp = array_namespace(table, owner)
    return xp.where(owner < 0, absent, xp.take_along_axis(table, xp.maximum(owner, 0), axis=0))
