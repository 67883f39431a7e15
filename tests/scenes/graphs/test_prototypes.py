import numpy as np
import pytest

from nesyjax.errors import InputError
from nesyjax.scenes.graphs import (
    EditCosts,
    SceneGraphs,
    class_probabilities,
    edit_distance,
    medoid,
    take_graphs,
)
from tests.scenes.graphs.graph_samples import (
    brute_force_distance,
    random_graph,
    random_graphs,
    shuffled_slots,
)

COSTS = [EditCosts(), EditCosts(node=0.3, edge=0.1, attribute=0.7, relation=0.15)]


@pytest.mark.parametrize("costs", COSTS)
def test_medoid_equals_brute_force(costs):
    rng = np.random.default_rng(0)
    singles = [random_graph(rng, size) for size in rng.integers(0, 4, 50)]
    rng = np.random.default_rng(0)
    graphs = random_graphs(rng, rng.integers(0, 4, 50))
    examples = rng.integers(0, 50, 120)  # repeats must count each time
    distances = np.array([[brute_force_distance(a, b, costs) for b in singles] for a in singles])
    least = distances[examples][:, examples].sum(axis=1).min()
    graphs = take_graphs(graphs, examples)
    found = edit_distance(medoid(graphs, costs), graphs, costs)
    assert found.sum() == pytest.approx(least)
    assert found.min() == 0


@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("sizes", [[3, 3], [0, 0], [0, 2], [5, 5], [2, 3, 3, 4] * 10])
@pytest.mark.parametrize("options", [{}, {"values": (1,), "missing": 0.6}])
def test_medoid_ignores_the_order_of_examples_and_slots(costs, sizes, options):
    rng = np.random.default_rng(1)
    graphs = random_graphs(rng, sizes, **options)
    expected = medoid(graphs, costs)
    for _ in range(4):
        shuffled = shuffled_slots(rng, take_graphs(graphs, rng.permutation(len(sizes))))
        np.testing.assert_equal(medoid(shuffled, costs), expected)


@pytest.mark.parametrize("clique", [1, 2, 5, 10])
def test_medoid_of_a_very_symmetric_graph(clique):
    groups = np.arange(10) // clique
    graph = SceneGraphs(np.zeros((1, 10, 1), int), (groups[:, None] == groups)[None] - 1)
    np.testing.assert_equal(medoid(shuffled_slots(np.random.default_rng(2), graph)), medoid(graph))


def test_medoid_of_nothing():
    with pytest.raises(InputError, match="at least one graph"):
        medoid(take_graphs(random_graph(np.random.default_rng(3), 2), []))


def test_class_probabilities():
    odds = np.exp([1, 1 / 2, 1 / 4])
    found = class_probabilities(np.array([[[0, 1, 3], [2, 2, 2]]]))
    np.testing.assert_allclose(found, [[odds / odds.sum(), [1 / 3] * 3]])


@pytest.mark.parametrize("distances", [1.0, [], [-1.0], [np.nan], [np.inf], ["1"]])
def test_bad_distances(distances):
    with pytest.raises(InputError, match="distances"):
        class_probabilities(np.array(distances))
