"""Random graphs and objects, and slow reference distances, for the tests of this folder."""

import itertools

import networkx
import numpy as np

from nesyjax.core.percepts import Objects
from nesyjax.scenes.graphs import SceneGraphs, compass_relations, concatenate_graphs, to_networkx


def random_graph(rng, size, values=(3, 3), missing=0.0):
    nodes = rng.integers(0, values, (1, size, len(values)))
    edges = compass_relations(rng.uniform(0, 64, (1, size, 2)))
    dropped = np.triu(rng.random((size, size)) < missing)
    return SceneGraphs(nodes, np.where(dropped | dropped.T, -1, edges))


def random_graphs(rng, sizes, **options):
    return concatenate_graphs([random_graph(rng, size, **options) for size in sizes])


def shuffled_slots(rng, graphs):
    """Each graph with its slots, padding included, in another order."""
    orders = [rng.permutation(graphs.nodes.shape[1]) for _ in graphs.nodes]
    return SceneGraphs(
        np.stack([nodes[order] for nodes, order in zip(graphs.nodes, orders, strict=True)]),
        np.stack([e[order][:, order] for e, order in zip(graphs.edges, orders, strict=True)]),
    )


def random_objects(rng, scenes, slots, values=(2, 3)):
    return Objects(
        presence=rng.uniform(0, 1, (scenes, slots)),
        centres=rng.uniform(0, 20, (scenes, slots, 2)),
        boxes=np.zeros((scenes, slots, 4)),
        attributes=tuple(rng.dirichlet([0.5] * count, (scenes, slots)) for count in values),
    )


def networkx_distance(a, b, costs):
    """An edge is two arcs in networkx, so each costs half."""
    first, second = to_networkx(a, 0), to_networkx(b, 0)
    # networkx (3.6) skips branches if its first guess deletes a node while the first graph has no
    # more nodes left than the second. Spare nodes, free to delete, keep it the larger.
    first.add_nodes_from(range(-len(second) - 1, 0))

    def substitution(u, v):
        if not u:
            return 1e6
        return costs.attribute * np.not_equal(u["attributes"], v["attributes"]).sum()

    return networkx.graph_edit_distance(
        first,
        second,
        node_subst_cost=substitution,
        node_del_cost=lambda u: costs.node if u else 0,
        node_ins_cost=lambda _: costs.node,
        edge_subst_cost=lambda e, f: costs.relation / 2 * (e["relation"] != f["relation"]),
        edge_del_cost=lambda _: costs.edge / 2,
        edge_ins_cost=lambda _: costs.edge / 2,
    )


def brute_force_distance(a, b, costs):
    """Price every partial matching between two single graphs without padding."""
    (nodes_a,) = a.nodes
    (nodes_b,) = b.nodes
    (edges_a,) = a.edges.tolist()
    (edges_b,) = b.edges.tolist()
    n, m = len(nodes_a), len(nodes_b)
    edges = sum(
        max(graph[i][j], graph[j][i]) >= 0
        for graph in (edges_a, edges_b)
        for i, j in itertools.combinations(range(len(graph)), 2)
    )
    differences = (nodes_a[:, None] != nodes_b).sum(axis=-1).tolist()

    def price(matches):
        cost = costs.node * (n + m - 2 * len(matches)) + costs.edge * edges
        cost += costs.attribute * sum(differences[i][j] for i, j in matches)
        for (i, j), (p, q) in itertools.combinations(matches, 2):
            old = (edges_a[i][p], edges_a[p][i])
            new = (edges_b[j][q], edges_b[q][j])
            if max(old) >= 0 and max(new) >= 0:
                cost += min(0, costs.relation * (old != new) - 2 * costs.edge)
        return cost

    return min(
        price(list(zip(sources, targets, strict=True)))
        for kept in range(min(n, m) + 1)
        for sources in itertools.combinations(range(n), kept)
        for targets in itertools.permutations(range(m), kept)
    )
