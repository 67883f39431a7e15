"""The exact edit distance between random scene graphs, against networkx."""

from statistics import median
from typing import Any

import networkx
import numpy as np

from experiments._timing.measure import Row, comparison_row, time_call
from nesyjax.data.datasets.scenes.sketch import COLOURS, IMAGE_SIZE, SHAPES
from nesyjax.scenes.graphs import (
    SceneGraphs,
    compass_relations,
    edit_distance,
    take_graphs,
    to_networkx,
)
from nesyjax.scenes.graphs.costs import DEFAULT_COSTS
from nesyjax.scenes.graphs.distance import MAX_OBJECTS


def random_scenes(rng: np.random.Generator, count: int, objects: int) -> SceneGraphs:
    """Draws random graphs. Few are alike, so skipping repeated graphs gains us almost nothing."""
    nodes = rng.integers(0, (len(SHAPES), len(COLOURS)), (count, objects, 2))
    return SceneGraphs(nodes, compass_relations(rng.uniform(0, IMAGE_SIZE, (count, objects, 2))))


def compare_distance(objects: int, graphs: int, prototypes: int, pairs: int, seed: int) -> Row:
    """Times all edit distances on our side, and a sample of `pairs` of them in networkx."""
    rng = np.random.default_rng([seed, objects])
    a, b = random_scenes(rng, graphs, objects), random_scenes(rng, prototypes, objects)
    seconds, distances = time_call(lambda: edit_distance(a, b))
    chosen = rng.choice(distances.size, min(pairs, distances.size), replace=False)
    sample = [(to_networkx(a, n // prototypes), to_networkx(b, n % prototypes)) for n in chosen]
    _networkx_distance(*sample[0])  # the first call imports SciPy
    peer_seconds, plain = time_call(lambda: [_networkx_distance(*pair) for pair in sample])
    exact = [_corrected_distance(*pair) for pair in sample]
    same = np.isclose(distances.flat[chosen], exact)
    wrong = int((~np.isclose(plain, exact)).sum())
    scaled = peer_seconds * distances.size / len(sample)
    return comparison_row("edit_distance", "networkx", seconds, scaled, bool(same.all())) | {
        "work": f"{graphs:,} x {prototypes:,} graphs of {objects} objects",
        "check": f"{same.sum():,} of {len(same):,} distances equal",
        "note": f"At {objects} objects, networkx's time is scaled from {len(sample):,} pairs. It "
        f"returned too much for {wrong} of them, so the check uses a slower, corrected call.",
        "objects": objects,
        "peer_sample": len(sample),
        "peer_wrong": wrong,
    }


def largest_graphs(pairs: int, seed: int) -> Row:
    """Times single pairs of the largest graphs, whose distance is found by branch and bound."""
    graphs = random_scenes(np.random.default_rng([seed, MAX_OBJECTS]), 2 * pairs, MAX_OBJECTS)

    def seconds(pair: int) -> float:
        a, b = take_graphs(graphs, pair), take_graphs(graphs, pairs + pair)
        return time_call(lambda: edit_distance(a, b))[0]

    times = [seconds(pair) for pair in range(pairs)]
    return {
        "objects": MAX_OBJECTS,
        "pairs": pairs,
        "median_seconds": median(times),
        "longest_seconds": max(times),
    }


def _networkx_distance(a: networkx.DiGraph, b: networkx.DiGraph) -> float:
    costs = DEFAULT_COSTS

    def change(old: dict[str, Any], new: dict[str, Any]) -> float:
        if not old:
            return 1e6  # a spare node matches nothing
        pairs = zip(old["attributes"], new["attributes"], strict=True)
        return costs.attribute * sum(u != v for u, v in pairs)

    return networkx.graph_edit_distance(
        a,
        b,
        node_subst_cost=change,
        node_del_cost=lambda node: costs.node if node else 0,
        node_ins_cost=lambda _: costs.node,
        # An edge is two arcs.
        edge_subst_cost=lambda e, f: costs.relation / 2 * (e["relation"] != f["relation"]),
        edge_del_cost=lambda _: costs.edge / 2,
        edge_ins_cost=lambda _: costs.edge / 2,
    )


def _corrected_distance(a: networkx.DiGraph, b: networkx.DiGraph) -> float:
    """Returns networkx's distance after padding `a` with free nodes.

    networkx can miss the best edit path unless `a` is the larger graph.
    """
    larger = a.copy()
    larger.add_nodes_from(range(-len(b) - 1, 0))
    return _networkx_distance(larger, b)
