"""What each edit of a scene graph costs."""

import dataclasses

from numpy import ndarray

from nesyjax.errors import require_non_negative


@dataclasses.dataclass(frozen=True)
class EditCosts:
    """The costs of the edit distance: any finite numbers from 0 up. The paper gives none.

    Attributes:
        node: inserting or deleting an object. Its edges are charged separately.
        edge: inserting or deleting the one edge between a pair of objects.
        attribute: changing one attribute of an object.
        relation: changing the relation on an edge.

    Example:
        >>> import nesyjax
        >>> nesyjax.EditCosts(relation=0.5)
        EditCosts(node=1.0, edge=1.0, attribute=1.0, relation=0.5)
    """

    node: float = 1.0
    edge: float = 1.0
    attribute: float = 1.0
    relation: float = 1.0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            require_non_negative(f"the {field.name} cost", value)
            # An int cost would make NumPy multiply in the 8 bits of the edit counts.
            object.__setattr__(self, field.name, float(value))


DEFAULT_COSTS = EditCosts()


def relation_cost(costs: EditCosts) -> float:
    """A relation can also be changed by deleting the edge and inserting another."""
    return min(costs.relation, 2 * costs.edge)


def deleting_can_pay(costs: EditCosts, attributes: int) -> bool:
    """Whether deleting an object and inserting another can be cheaper than changing it.

    Matching two more objects never raises the cost of the edges. So if this is false, some best
    edit path matches every object of the smaller graph.
    """
    return attributes * costs.attribute > 2 * costs.node


def total_cost(
    costs: EditCosts, nodes: ndarray, edges: ndarray, attributes: ndarray, relations: ndarray
) -> ndarray:
    """The cost of so many edits of each kind.

    Counting in integers and pricing once keeps rounding independent of batch and slot order.
    """
    return (
        costs.node * nodes
        + costs.edge * edges
        + costs.attribute * attributes
        + relation_cost(costs) * relations
    )
