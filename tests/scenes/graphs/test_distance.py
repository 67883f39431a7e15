import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nesyjax.errors import InputError
from nesyjax.scenes.graphs import (
    EditCosts,
    SceneGraphs,
    concatenate_graphs,
    distance,
    edit_distance,
    paired_edit_distance,
    search,
    take_graphs,
)
from tests.scenes.graphs.graph_samples import (
    brute_force_distance,
    networkx_distance,
    random_graph,
    random_graphs,
    shuffled_slots,
)

UNEVEN = EditCosts(node=0.7, edge=0.3, attribute=0.45, relation=0.55)
DELETING = EditCosts(node=0.2, edge=0.1, attribute=1.3, relation=0.9)
COSTS = [
    EditCosts(),
    UNEVEN,
    DELETING,
    EditCosts(node=0, edge=1, attribute=2, relation=1),
    EditCosts(node=300, edge=0, attribute=200, relation=1),
]


def between(a, b, costs):
    return edit_distance(a, b, costs).item()


@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("missing", [0.0, 0.4])
def test_equals_networkx(costs, missing):
    rng = np.random.default_rng(0)
    for n, m in [(0, 0), (0, 3), (1, 1), (2, 1), (2, 4), (3, 3), (3, 3), (4, 4), (5, 3), (5, 5)]:
        a, b = random_graph(rng, n, missing=missing), random_graph(rng, m, missing=missing)
        assert between(a, b, costs) == pytest.approx(networkx_distance(a, b, costs))


@pytest.mark.parametrize("costs", COSTS)
def test_search_and_batch_equal_brute_force_on_one_way_relations(costs, monkeypatch):
    rng = np.random.default_rng(1)
    pairs = [
        [SceneGraphs(rng.integers(0, 2, (1, k, 3)), rng.integers(-1, 2, (1, k, k))) for k in sizes]
        for sizes in [(0, 2), (1, 3), (3, 3), (4, 4), (5, 4), (5, 5), (3, 7)]
    ]
    expected = pytest.approx([brute_force_distance(a, b, costs) for a, b in pairs])
    assert [between(a, b, costs) for a, b in pairs] == expected
    monkeypatch.setattr(distance, "_MAX_BATCHED", 0)
    monkeypatch.setattr(search, "_ENUMERATED", 4)
    assert [between(a, b, costs) for a, b in pairs] == expected


@pytest.mark.parametrize("costs", COSTS[:4])
@pytest.mark.parametrize("options", [{}, {"values": (1, 1)}, {"missing": 0.5}])
def test_search_equals_batch_on_large_graphs(costs, options, monkeypatch):
    rng = np.random.default_rng(2)
    a, b = (random_graphs(rng, sizes, **options) for sizes in ([7, 7, 6], [7, 6, 8]))
    monkeypatch.setattr(distance, "_MAX_BATCHED", 0)
    searched = paired_edit_distance(a, b, costs)
    monkeypatch.setattr(distance, "_MAX_BATCHED", 10**6)
    assert searched == pytest.approx(paired_edit_distance(a, b, costs))


def test_ten_objects():
    rng = np.random.default_rng(3)
    graph = random_graph(rng, 10, values=(1, 1))
    edited = SceneGraphs(graph.nodes.copy(), graph.edges.copy())
    edited.nodes[0, 4, 1] = 1
    edited.edges[0, 2, 7] = edited.edges[0, 7, 2] = -1
    assert between(graph, shuffled_slots(rng, edited), EditCosts()) == 2


def test_regular_graphs_of_alike_objects():
    def rings(length):
        edges = np.full((1, 10, 10), -1)
        i = np.arange(10)
        j = i - i % length + (i + 1) % length
        edges[0, i, j] = edges[0, j, i] = 0
        return SceneGraphs(np.zeros((1, 10, 1), int), edges)

    assert between(rings(10), rings(5), EditCosts()) == 4  # cut two edges and add two


def test_large_labels_and_many_attributes():
    a = SceneGraphs(np.zeros((1, 2, 300), int), np.array([[[-1, 32767], [256, -1]]]))
    b = SceneGraphs(np.full((1, 2, 300), 256), np.array([[[-1, 32767], [0, -1]]]))
    assert between(a, b, EditCosts(node=1000)) == 601


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    seed=st.integers(0, 2**32 - 1),
    sizes=st.lists(st.integers(0, 5), min_size=3, max_size=5),
    costs=st.builds(EditCosts, *[st.floats(0, 5, allow_subnormal=False)] * 4),
)
def test_is_a_metric_that_ignores_slot_order(seed, sizes, costs):
    rng = np.random.default_rng(seed)
    graphs = random_graphs(rng, sizes, missing=0.3)
    d = edit_distance(graphs, graphs, costs)
    assert (d >= 0).all()
    assert (np.diag(d) == 0).all()
    assert (d == d.T).all()
    assert (d[:, None, :] <= d[:, :, None] + d[None, :, :] + 1e-9).all()
    assert (edit_distance(shuffled_slots(rng, graphs), graphs, costs) == d).all()


@pytest.mark.parametrize("costs", [UNEVEN, DELETING])
def test_a_pair_does_not_depend_on_its_batch(costs, monkeypatch):
    rng = np.random.default_rng(4)
    graphs = take_graphs(random_graphs(rng, [0, 3, 3, 3, 6, 2, 8]), [0, 1, 2, 3, 1, 4, 5, 6])
    together = edit_distance(graphs, graphs, costs)
    i, j = np.indices(together.shape).reshape(2, -1)
    paired = paired_edit_distance(take_graphs(graphs, i), take_graphs(graphs, j), costs)
    assert (paired == together.ravel()).all()
    monkeypatch.setattr(distance, "_BLOCK", 1)
    for row in range(8):
        assert (edit_distance(take_graphs(graphs, row), graphs, costs) == together[row]).all()


def test_empty_batches():
    some = random_graphs(np.random.default_rng(5), [2, 3])
    none = take_graphs(some, [])
    assert edit_distance(none, some).shape == (0, 2)
    assert edit_distance(some, none).shape == (2, 0)
    assert paired_edit_distance(none, none).shape == (0,)


def test_only_objects_count_toward_the_limit():
    rng = np.random.default_rng(6)
    graphs = concatenate_graphs([random_graph(rng, 2), random_graph(rng, 11)])
    small = take_graphs(graphs, 0)
    assert between(small, small, EditCosts()) == 0
    with pytest.raises(InputError, match="at most 10 objects"):
        edit_distance(small, graphs)


def test_bad_pairs():
    rng = np.random.default_rng(7)
    graph = random_graph(rng, 2)
    with pytest.raises(InputError, match="same number of attributes"):
        edit_distance(graph, random_graph(rng, 2, values=(3,)))
    with pytest.raises(InputError, match="cannot pair 1 graphs with 2"):
        paired_edit_distance(graph, random_graphs(rng, [2, 2]))
    with pytest.raises(InputError, match="must be EditCosts"):
        edit_distance(graph, graph, 1.0)


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(EditCosts)])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "1"])
def test_bad_costs(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        EditCosts(**{name: value})
