"""Branch and bound, for a pair of graphs with too many matchings to try them all.

The search maximises the saving over deleting all of one graph and inserting all of the other. Each
matched object saves something, and so does each edge that lands on an edge.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nesyjax.scenes.graphs.arrays import ABSENT, SceneGraphs, edge_codes
from nesyjax.scenes.graphs.costs import (
    EditCosts,
    all_matchings,
    count_matchings,
    deleting_can_pay,
    relation_cost,
)

# A branch this small is quicker to enumerate than to split. That also caps the size of the tree
# when the bounds are weak, as they are for regular graphs of alike objects.
_ENUMERATED = 1600
_ROUNDING = 1e-14  # relative slack in a bound, for the rounding of float64 sums


class _Problem(NamedTuple):
    """A pair of graphs. The second has an extra object, m, that stands for deletion."""

    edge_savings: Float[np.ndarray, "n targets n targets"]  # of edge (i, k) landing on (j, l)
    kinds_a: Bool[np.ndarray, "n n kinds"]  # kind 0 is any edge; the others are relations
    kinds_b: Bool[np.ndarray, "targets targets kinds"]
    kind_savings: Float[np.ndarray, " kinds"]
    deletions: bool


class _Branch(NamedTuple):
    """The matchings that start with the given targets."""

    targets: tuple[int, ...]
    free: Int[np.ndarray, " _free"]  # the targets left, with m last
    saved: float
    savings: Float[np.ndarray, "_left targets"]  # of each next match, with its edges to the start


def match_objects(a: SceneGraphs, b: SceneGraphs, costs: EditCosts) -> Int[np.ndarray, " n"]:
    """Returns the object of `b` that each object of `a` becomes at least cost, or `ABSENT`.

    Both are single graphs without padding, and either may be the larger.
    """
    n, m = a.nodes.shape[1], b.nodes.shape[1]
    if 0 < n <= m:
        targets = best_matching(a, b, costs)
        return np.where(targets < m, targets, ABSENT)
    targets = np.full(n + 1, ABSENT)  # the last place collects the deleted objects of `b`
    if n and m:
        targets[best_matching(b, a, costs)] = np.arange(m)
    return targets[:n]


def best_matching(a: SceneGraphs, b: SceneGraphs, costs: EditCosts) -> Int[np.ndarray, " n"]:
    """Returns a cheapest matching of two single unpadded graphs, of which `a` is not larger."""
    problem, root = _prepare_search(a, b, costs)
    n = a.nodes.shape[1]
    best: tuple[int, ...] = ()
    best_saved = -np.inf
    slack = _ROUNDING * (n * np.abs(root.savings).max(initial=0) + n * n * costs.edge)
    stack = [(np.inf, root)]
    while stack:
        bound, branch = stack.pop()
        if bound <= best_saved + slack:
            continue
        left = len(branch.savings)
        free = len(branch.free) - 1
        if count_matchings(left, free, problem.deletions) <= _ENUMERATED:
            targets, saved = _enumerate_branch(problem, branch)
            if saved > best_saved:
                best, best_saved = targets, saved
        else:
            children = [(_bound(problem, child), child) for child in _children(problem, branch)]
            stack += sorted(children, key=lambda child: child[0])  # the most promising on top
    return np.array(best, np.intp)


def _prepare_search(a: SceneGraphs, b: SceneGraphs, costs: EditCosts) -> tuple[_Problem, _Branch]:
    codes_a = edge_codes(a.edges[0])
    codes_b = np.pad(edge_codes(b.edges[0]), (0, 1))
    shared = np.setdiff1d(np.intersect1d(codes_a, codes_b), [0])
    kinds_a, kinds_b = (
        np.dstack([codes != 0, codes[..., None] == shared]) for codes in (codes_a, codes_b)
    )
    change = relation_cost(costs)
    kind_savings = np.array([2 * costs.edge - change] + [change] * len(shared))
    edge_savings = np.einsum("ikc,jlc->ijkl", kinds_a * kind_savings, kinds_b)
    deletions = deleting_can_pay(costs, a.nodes.shape[2])
    differences = (a.nodes[0, :, None] != b.nodes[0, None]).sum(axis=-1)
    savings = np.pad(2 * costs.node - costs.attribute * differences, ((0, 0), (0, 1)))
    problem = _Problem(edge_savings, kinds_a, kinds_b, kind_savings, deletions)
    return problem, _Branch((), np.arange(len(codes_b)), 0.0, savings)


def _children(problem: _Problem, branch: _Branch) -> list[_Branch]:
    """Returns one branch for each target that the next object can take."""
    i = len(branch.targets)
    deleted = branch.free[-1]
    return [
        _Branch(
            (*branch.targets, j),
            branch.free if j == deleted else branch.free[branch.free != j],
            branch.saved + branch.savings[0, j],
            branch.savings[1:] + problem.edge_savings[i, j, i + 1 :],
        )
        for j in (branch.free if problem.deletions else branch.free[:-1]).tolist()
    ]


def _bound(problem: _Problem, branch: _Branch) -> float:
    """Returns an upper bound on the saving of any matching in the branch.

    Among the unmatched objects, a match keeps at most as many edges of each kind as both of its
    objects have. Crediting half of each edge to either end leaves a linear assignment problem.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import; small graphs never need it

    i = len(branch.targets)
    free = branch.free[:-1]
    counts_a = problem.kinds_a[i:, i:].sum(axis=1)
    counts_b = problem.kinds_b[free[:, None], free].sum(axis=1)
    hoped = np.minimum(counts_a[:, None], counts_b) @ problem.kind_savings / 2
    savings = np.maximum(branch.savings[:, free] + hoped, 0)  # a deletion saves 0
    return branch.saved + savings[linear_sum_assignment(savings, maximize=True)].sum()


def _enumerate_branch(problem: _Problem, branch: _Branch) -> tuple[tuple[int, ...], float]:
    """Returns the best matching of a branch, and its saving, by trying all of them."""
    i = len(branch.targets)
    free = branch.free
    sizes = (len(branch.savings), len(free) - 1, problem.deletions)
    edge_savings = problem.edge_savings[i:, free, i:][..., free]
    table = np.concatenate([branch.savings[:, free].ravel(), edge_savings.ravel()])
    saved = table.take(_terms(*sizes)).sum(axis=0)
    best = saved.argmax()
    return (*branch.targets, *free[all_matchings(*sizes)[best]]), branch.saved + saved[best]


@functools.cache
def _terms(n: int, m: int, deletions: bool) -> Int[np.ndarray, "terms matchings"]:
    """Returns where each matching's savings lie in a flat table of objects, then edges."""
    cells = n * (m + 1)
    matches = (np.arange(n) * (m + 1) + all_matchings(n, m, deletions)).T
    first, second = np.triu_indices(n, 1)
    return np.concatenate([matches, cells + matches[first] * cells + matches[second]])
