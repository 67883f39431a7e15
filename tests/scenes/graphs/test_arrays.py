import numpy as np
import pytest

from nesyjax.errors import InputError
from nesyjax.scenes.graphs import SceneGraphs, concatenate_graphs, take_graphs, to_networkx
from tests.scenes.graphs.graph_samples import random_graph, random_graphs


def test_joining_pads_to_the_widest():
    rng = np.random.default_rng(0)
    parts = [random_graph(rng, size) for size in (2, 0, 3)]
    joined = concatenate_graphs([*parts, take_graphs(parts[0], [])])
    assert joined.nodes.shape == (3, 3, 2)
    assert (joined.nodes[0, :2] == parts[0].nodes[0]).all()
    assert (joined.edges[2] == parts[2].edges[0]).all()
    assert (joined.nodes[1] == -1).all()
    assert (joined.edges[0, 2] == -1).all()


@pytest.mark.parametrize("indices", [1, -2, [1], slice(1, 2), np.array([False, True, False])])
def test_taking_keeps_the_batch_axis(indices):
    graphs = random_graphs(np.random.default_rng(1), [1, 2, 3])
    np.testing.assert_equal(take_graphs(graphs, indices), (graphs.nodes[1:2], graphs.edges[1:2]))


def test_to_networkx_leaves_out_padding():
    nodes = np.array([[[1, 2], [-1, -1], [0, 5]]])
    edges = np.array([[[3, 3, 2], [3, 3, 3], [6, 3, -1]]])
    graph = to_networkx(SceneGraphs(nodes, edges), 0)
    assert dict(graph.nodes(data="attributes")) == {0: (1, 2), 2: (0, 5)}
    assert list(graph.edges(data="relation")) == [(0, 2, 2), (2, 0, 6)]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ([[[0.5]]], [[[-1]]], "nodes must be integers"),
        ([[[-2]]], [[[-1]]], "nodes must lie between"),
        ([[[0]]], [[[40000]]], "edges must lie between"),
        ([[0]], [[[-1]]], "nodes must have shape"),
        ([[[0]]], [[-1]], "edges must have shape"),
        ([[[0, -1]]], [[[-1]]], "all its attributes"),
    ],
)
def test_bad_graphs(nodes, edges, message):
    with pytest.raises(InputError, match=message):
        take_graphs(SceneGraphs(np.array(nodes), np.array(edges)), 0)


def test_bad_arguments():
    graph = random_graph(np.random.default_rng(2), 2)
    with pytest.raises(InputError, match="at least one batch"):
        concatenate_graphs([])
    with pytest.raises(InputError, match="must be SceneGraphs"):
        concatenate_graphs(graph)
    with pytest.raises(InputError, match="cannot select from 1 graphs"):
        to_networkx(graph, 1)
