"""How well perception serves the symbolic reasoner."""

from nesyjax.core.percepts import Objects
from nesyjax.errors import InputError
from nesyjax.scenes.graphs import paired_edit_distance, scene_graphs


def exact_graph_rate(found: Objects, true: Objects) -> float:
    """The share of scenes whose graph is exactly right, whatever the order of the slots.

    One missing or extra object, wrong attribute or wrong compass direction fails a scene.
    """
    if not len(true.presence):
        raise InputError("exact_graph_rate needs at least one scene")
    return float((paired_edit_distance(scene_graphs(found), scene_graphs(true)) == 0).mean())
