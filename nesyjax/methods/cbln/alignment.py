"""Reorders an MLP's hidden units, which changes none of its predictions, before a merge.

Any order of a layer's units gives the same function, so two networks that learnt the same feature
hold it in different places. An assignment brings such units together, as in Ainsworth, Hayase and
Srinivasa, "Git Re-Basin".
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from nesyjax.core.batching import host_rng
from nesyjax.core.inputs import take
from nesyjax.core.records import Key
from nesyjax.methods.cbln.elbo import Gaussians
from nesyjax.methods.cbln.mixture import Mixture
from nesyjax.nets.network import Params, Variables, whole_body

Places = Int[np.ndarray, "units weights_of_unit"]  # in the flat vector
# (where the new network has each unit's weights, where the mixture has them) -> an order of units
Choose = Callable[[Places, Places], Sequence[int] | np.ndarray]


def align_units(
    key: Key, weights: Gaussians, shapes: Variables, earlier: Mixture, at_random: bool
) -> Gaussians:
    """Puts a network's units in the order that suits the earlier ones best, or in a random one."""
    if not at_random:
        return reorder_units(weights, shapes, nearest_order(weights, earlier))
    rng = host_rng(key)
    return reorder_units(weights, shapes, lambda sources, slots: rng.permutation(len(slots)))


def reorder_units(weights: Gaussians, shapes: Variables, choose: Choose) -> Gaussians:
    """Goes layer by layer from the input, so that a unit's inputs are in their new order.

    A unit's weights are its incoming ones and its bias and, in the last layer, its outgoing ones.
    """
    slots, sources = _places(shapes.params), _places(shapes.params)
    layers = [f"Dense_{index}" for index in range(len(whole_body(shapes.params, shapes.frozen)))]
    for name, later in zip(layers, [*layers[1:], None], strict=False):
        if name in shapes.frozen or later in shapes.frozen:  # all tasks share their order
            continue
        order = np.asarray(choose(*(_of_units(each, name, later) for each in (sources, slots))))
        layer = sources["body"][name]
        layer.update(kernel=layer["kernel"][:, order], bias=layer["bias"][order])
        if later:
            sources["body"][later]["kernel"] = sources["body"][later]["kernel"][order]
        else:
            sources["head"][:, :-1] = sources["head"][:, order]
    return take(weights, np.concatenate([each.ravel() for each in jax.tree.leaves(sources)]))


def nearest_order(weights: Gaussians, mixture: Mixture) -> Choose:
    """Finds the cheapest assignment. A weight costs its distance to its slot's nearest Gaussian."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most runs never align

    def choose(sources: Places, slots: Places) -> np.ndarray:
        shared = (slots < mixture.owner.shape[1]).all(axis=0)  # not those of new outputs
        new = take(weights, sources[:, shared])

        def costs_in(slot: np.ndarray) -> Float[np.ndarray, " units"]:
            nearest = np.ones(new.mean.shape, np.float32)
            for mean, deviation, owner in zip(*(table[:, slot] for table in mixture), strict=True):
                distances = hellinger(new, Gaussians(mean, deviation))
                np.minimum(nearest, distances, out=nearest, where=owner >= 0)
            return nearest.sum(axis=1)

        return linear_sum_assignment([costs_in(slot) for slot in slots[:, shared]])[1]

    return choose


def hellinger(a: Gaussians, b: Gaussians) -> Any:
    """Returns the squared Hellinger distance.

    It is at most 1, as a weight that cannot merge costs the same however far it is.
    """
    variances = a.deviation**2 + b.deviation**2
    overlap = np.sqrt(2 * a.deviation * b.deviation / variances)
    return 1 - overlap * np.exp(-((a.mean - b.mean) ** 2) / (4 * variances))


def _places(shapes: Params) -> Params:
    """Returns each parameter's index in the flat vector."""
    leaves, structure = jax.tree.flatten(shapes)
    ends = np.cumsum([leaf.size for leaf in leaves])
    parts = np.split(np.arange(ends[-1]), ends[:-1])
    shaped = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def _of_units(places: Params, name: str, later: str | None) -> Places:
    layer = places["body"][name]
    outgoing = [] if later else [places["head"][:, :-1]]
    return np.vstack([layer["kernel"], layer["bias"], *outgoing]).T
