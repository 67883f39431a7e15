"""Scene graphs, their exact edit distance, and class prototypes, in NumPy."""

from nesyjax.scenes.graphs.arrays import SceneGraphs, concatenate_graphs, take_graphs, to_networkx
from nesyjax.scenes.graphs.costs import EditCosts
from nesyjax.scenes.graphs.distance import edit_distance, paired_edit_distance
from nesyjax.scenes.graphs.likely import likely_graphs
from nesyjax.scenes.graphs.prototypes import class_probabilities, medoid
from nesyjax.scenes.graphs.scenes import compass_relations, scene_graphs

__all__ = [
    "EditCosts",
    "SceneGraphs",
    "class_probabilities",
    "compass_relations",
    "concatenate_graphs",
    "edit_distance",
    "likely_graphs",
    "medoid",
    "paired_edit_distance",
    "scene_graphs",
    "take_graphs",
    "to_networkx",
]
