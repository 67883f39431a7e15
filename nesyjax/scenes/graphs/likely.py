"""The likely graphs of a scene whose objects, attributes and positions are uncertain (Eq. 2)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from nesyjax.core.percepts import Objects
from nesyjax.errors import require_count, require_non_negative
from nesyjax.scenes.graphs.arrays import ABSENT, SceneGraphs, blank_graphs
from nesyjax.scenes.graphs.scenes import (
    Relations,
    check_objects,
    compass_relations,
    group_by_size,
    relate_objects,
)

_SHIFTS = 128  # joint shifts of the centres that stand for their distribution; a power of 2
_SUBSETS = 64  # sets of present objects tried, at least
_BLOCK = 2**23  # entries in a working array, which bounds memory


class _Values(NamedTuple):
    """The likeliest values of one attribute, best first."""

    scores: Float[np.ndarray, "scenes slots options"]
    values: Int[np.ndarray, "scenes slots options"]


class _Ranking(NamedTuple):
    """Graphs for each scene with their log-probabilities, best first; -inf if impossible."""

    scores: Float[np.ndarray, "scenes graphs"]
    nodes: Int[np.ndarray, "scenes graphs slots attributes"]
    edges: Int[np.ndarray, "scenes graphs slots slots"]


def likely_graphs(
    objects: Objects,
    relations: Relations = compass_relations,
    count: int = 16,
    position_deviation: float = 0.5,
) -> tuple[SceneGraphs, Float[np.ndarray, "scenes count"]]:
    """Returns the `count` most probable graphs g of each scene x, with p(g | x), for Eq. 2.

    p(g | x) = p(which slots are objects) × p(their attributes) × p(their edges). Slots and
    attributes are independent. The edges are taken jointly: their probability is the share of 128
    fixed, quasi-random Gaussian shifts of the centres under which `relations` returns them. The
    search is exact for up to 6 slots of uncertain presence; with more, it tries the
    max(64, 4 × count) most promising sets of objects.

    Eq. 2 is p(y | x) = Σ_g p(y | g) p(g | x) over all graphs; we keep the likeliest and normalise
    their weights. With certain objects and `position_deviation=0`, the graph of `scene_graphs` has
    weight 1, which is Eq. 3. A scene's result does not depend on the other scenes.

    Args:
        objects: n scenes.
        relations: as for `scene_graphs`.
        count: graphs for each scene.
        position_deviation: the standard deviation of a centre along each axis, in pixels.

    Returns:
        n × count graphs, scene by scene, and their weights [n, count], largest first. A scene with
        fewer possible graphs repeats its first one with weight 0.
    """
    require_count("count", count)
    require_non_negative("position_deviation", position_deviation)
    objects = check_objects(objects)
    scenes, slots = objects.presence.shape
    attributes = len(objects.attributes)
    nodes, edges = blank_graphs(scenes * count, slots, attributes)
    best = _Ranking(
        np.full((scenes, count), -np.inf),
        nodes.reshape(scenes, count, slots, attributes),
        edges.reshape(scenes, count, slots, slots),
    )
    step = max(1, _BLOCK // (max(_SHIFTS, 4 * count) * (slots + 1) * (slots + attributes)))
    for start in range(0, scenes, step):
        block = np.arange(start, min(start + step, scenes))
        _search(best, block, objects, relations, position_deviation)
    scene, rank = np.nonzero(np.isneginf(best.scores))
    for array in (best.nodes, best.edges):
        array[scene, rank] = array[scene, 0]
    weights = np.exp(best.scores - best.scores[:, :1])
    return SceneGraphs(nodes, edges), weights / weights.sum(axis=1, keepdims=True)


def _search(
    best: _Ranking,
    block: Int[np.ndarray, " block"],
    objects: Objects,
    relations: Relations,
    deviation: float,
) -> None:
    """Fills in `best` for a block of scenes, trying sets of objects until none can add a graph."""
    count = best.scores.shape[1]
    presence = objects.presence[block]
    centres = objects.centres[block]
    attributes = [_likely_values(attribute[block], count) for attribute in objects.attributes]
    # A set's bound is its probability with the likeliest attributes and certain edges.
    present = _log(presence) + sum(attribute.scores[..., 0] for attribute in attributes)
    scores, states = _top_k(np.stack([present, _log(1 - presence)], axis=-1), 2)
    bounds, flips = _top_k_sums(list(scores.swapaxes(0, 1)), len(block), max(_SUBSETS, 4 * count))
    for rank in range(bounds.shape[1]):
        active = np.flatnonzero(bounds[:, rank] > best.scores[block, -1])
        if len(active) == 0:
            break
        # State 0 is "present", and flip 0 keeps a slot's likelier state.
        for group, slots in group_by_size(states[active, :, 0] == flips[active, rank]):
            scenes = active[group]
            chosen = (scenes[:, None], slots)
            found = _rank_graphs(
                [_Values(a.scores[chosen], a.values[chosen]) for a in attributes],
                *_likely_edges(centres[chosen], relations, deviation, count),
                count,
            )
            found = found._replace(scores=found.scores + bounds[scenes, rank, None])
            _merge(best, block[scenes], found)


def _likely_values(probabilities: Float[np.ndarray, "scenes slots values"], count: int) -> _Values:
    best, values = _top_k(probabilities, count)
    return _Values(_log(best / probabilities.sum(axis=-1, keepdims=True)), values)


def _likely_edges(
    centres: Float[np.ndarray, "scenes size 2"], relations: Relations, deviation: float, count: int
) -> tuple[Float[np.ndarray, "scenes _best"], Int[np.ndarray, "scenes _best size size"]]:
    """Returns the log-probabilities and the edges that shifting the centres gives most often."""
    scenes, size, _ = centres.shape
    if deviation == 0 or size < 2:
        return np.zeros((scenes, 1)), relate_objects(centres[:, None], relations)
    edges = relate_objects(centres[:, None] + deviation * _shifts(size), relations)
    # Sorting 64-bit hashes brings equal matrices together far faster than sorting the matrices.
    hashes = np.einsum("snij,ij->sn", edges, _multipliers(size))
    order = np.argsort(hashes, axis=1, kind="stable")
    hashes = np.take_along_axis(hashes, order, axis=1)
    starts = np.ones(hashes.shape, bool)
    starts[:, 1:] = hashes[:, 1:] != hashes[:, :-1]
    runs = np.zeros(hashes.shape)
    runs[starts] = np.diff(np.flatnonzero(starts), append=starts.size)
    runs, kept = _top_k(runs, count)
    rows = np.arange(scenes)[:, None]
    return _log(runs / _SHIFTS), edges[rows, order[rows, kept]]


def _rank_graphs(
    attributes: list[_Values],
    edge_scores: Float[np.ndarray, "scenes options"],
    edges: Int[np.ndarray, "scenes options size size"],
    count: int,
) -> _Ranking:
    """Returns the likeliest graphs on one set of objects, scored relative to the set's bound."""
    scenes, _, size, _ = edges.shape
    cells = [(slot, index) for slot in range(size) for index in range(len(attributes))]
    factors = [attributes[index].scores[:, slot] for slot, index in cells]
    factors = [factor - factor[:, :1] for factor in factors]
    scores, choices = _top_k_sums([*factors, edge_scores], scenes, count)
    rows = np.arange(scenes)[:, None]
    nodes = np.empty((*scores.shape, size, len(attributes)), np.int16)
    for factor, (slot, index) in enumerate(cells):
        nodes[:, :, slot, index] = attributes[index].values[rows, slot, choices[..., factor]]
    return _Ranking(scores, nodes, edges[rows, choices[..., -1]])


def _merge(best: _Ranking, scenes: Int[np.ndarray, " group"], found: _Ranking) -> None:
    """Updates `best` in place with the graphs found for some of its scenes."""
    count = best.scores.shape[1]
    size = found.nodes.shape[2]
    best.scores[scenes], kept = _top_k(np.hstack([best.scores[scenes], found.scores]), count)
    rows = np.arange(len(scenes))[:, None]
    shape = found.scores.shape
    nodes = np.full((*shape, *best.nodes.shape[2:]), ABSENT, np.int16)
    edges = np.full((*shape, *best.edges.shape[2:]), ABSENT, np.int16)
    nodes[:, :, :size] = found.nodes
    edges[:, :, :size, :size] = found.edges
    best.nodes[scenes] = np.hstack([best.nodes[scenes], nodes])[rows, kept]
    best.edges[scenes] = np.hstack([best.edges[scenes], edges])[rows, kept]


@functools.cache
def _shifts(size: int) -> Float[np.ndarray, "shifts size 2"]:
    """Returns Sobol points, moved to the middle of their cells and mapped to a standard normal."""
    from scipy.stats import norm, qmc  # slow to import

    points = qmc.Sobol(2 * size, scramble=False).random(_SHIFTS) + 0.5 / _SHIFTS
    return norm.ppf(points).reshape(_SHIFTS, size, 2)


@functools.cache
def _multipliers(size: int) -> Int[np.ndarray, "size size"]:
    return np.random.PCG64(0).random_raw((size, size)).view(np.int64)


def _log(probabilities: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def _top_k(
    scores: Float[np.ndarray, "*batch options"], count: int
) -> tuple[Float[np.ndarray, "*batch _best"], Int[np.ndarray, "*batch _best"]]:
    """Returns the `count` highest scores and their indices, best first. Ties keep their order."""
    order = np.argsort(-scores, axis=-1, kind="stable")[..., :count]
    return np.take_along_axis(scores, order, axis=-1), order


def _top_k_sums(
    factors: Sequence[Float[np.ndarray, "batch _options"]], batch: int, count: int
) -> tuple[Float[np.ndarray, "batch _best"], Int[np.ndarray, "batch _best factors"]]:
    """Returns the `count` highest sums of one option from each factor, and the options in them.

    Each factor lists its options best first. The beam search is exact, because a best sum over
    all the factors starts with a best sum over the first ones.
    """
    scores = np.zeros((batch, 1))
    steps = []
    for factor in factors:
        beams, options = _contenders(scores.shape[1], factor.shape[1], count)
        scores, kept = _top_k(scores[:, beams] + factor[:, options], count)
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
    """Returns the ranks (i, j) that can be among the best `count`: i × j sums are as good."""
    return np.nonzero(np.outer(np.arange(1, first + 1), np.arange(1, second + 1)) <= count)
