"""How a scene differs from the nearest prototypes."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from nesyjax.core.evidence import entries_of
from nesyjax.core.inputs import take
from nesyjax.core.labels import Label
from nesyjax.core.percepts import UNSTATED, Percepts, Vocabulary
from nesyjax.methods.nesybicl.symbolic import reason
from nesyjax.methods.routed.symbolic_soft import SoftMemory, widened
from nesyjax.model.learnt import Learnt
from nesyjax.scenes.graphs import SceneGraphs, compass_relations, scene_graphs, take_graphs
from nesyjax.scenes.graphs.arrays import compacted
from nesyjax.scenes.graphs.search import best_matching
from nesyjax.scenes.graphs.soft_matching import UNFILLED, detections_of, match
from nesyjax.scenes.rules.words import description

# In the order of `compass_relations`.
COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
_NEAREST = 3  # prototypes in an explanation: the answer and its closest rivals


class Rival(NamedTuple):
    """A prototype: its class, its graph, and the edits that turn it into the scene's."""

    label: Label
    probability: float
    names: list[str]
    edges: np.ndarray
    edits: list[str]


def has_prototypes(learnt: Learnt) -> bool:
    memory = _symbolic_memory(learnt)
    return isinstance(memory, SoftMemory) or hasattr(memory, "knowledge")


def nearest_prototypes(learnt: Learnt, x: Percepts, task: int | None) -> list[Rival]:
    """Of one scene, whose objects are named and have the surest first."""
    memory = _symbolic_memory(learnt)
    state = learnt.state
    config = learnt.learner.config
    vocabulary = x.objects.vocabulary  # type: ignore[attr-defined]
    classes = sum(state.syllabus.tasks, ())
    scene = compacted(scene_graphs(x.objects))
    entries = np.arange(len(classes))[entries_of(state.syllabus, task)]
    if isinstance(memory, SoftMemory):
        memory = widened(memory, x.objects)
        shares = softmax(soft_assessment(state._replace(memory=memory), x, task)[0][0])
    else:
        shares = np.exp(reason(config, state, x, task).log_probs[0, np.take(classes, entries)])

    def rival(entry: int, share: float) -> Rival:
        if isinstance(memory, SoftMemory):
            prototype, slots = _soft_matching(memory, entry, x, scene)
        else:
            prototype = compacted(take_graphs(memory.knowledge, entry))
            slots = _cheapest_matching(prototype, scene, config.costs)
        names = object_names(vocabulary, prototype.nodes[0])
        edits = _edits(vocabulary, prototype, scene, slots)
        return Rival(learnt.labels[classes[entry]], share, names, prototype.edges[0], edits)

    best = np.argsort(-shares, kind="stable")[:_NEAREST]
    return list(map(rival, entries[best].tolist(), shares[best].tolist()))


def object_names(vocabulary: Vocabulary, nodes: np.ndarray) -> list[str]:
    """Such as "red metal cube". Alike objects are numbered."""
    pairs = (zip(vocabulary.items(), values, strict=False) for values in nodes)
    stated = ({name: own[at] for (name, own), at in each if own[at] != UNSTATED} for each in pairs)
    names = list(map(description, stated))
    return [
        name if names.count(name) == 1 else f"{name} #{names[: index + 1].count(name)}"
        for index, name in enumerate(names)
    ]


def _symbolic_memory(learnt: Learnt) -> Any:
    memory = getattr(learnt.state.memory, "generative", learnt.state.memory)
    return getattr(memory, "layouts", memory)


def _soft_matching(
    memory: SoftMemory, entry: int, x: Percepts, scene: SceneGraphs
) -> tuple[SceneGraphs, np.ndarray]:
    """The prototype's likeliest scene, and the slots of the likeliest matching."""
    prototype = take(memory.prototypes, entry)
    matchings = match(prototype, detections_of(x.objects, float(memory.unit)))
    slots = matchings.slots[matchings.log_weight.argmax()]
    slots = np.where(slots < scene.nodes.shape[1], slots, UNFILLED)
    roles = np.flatnonzero((prototype.presence[: len(slots)] >= 0.5) | (slots != UNFILLED))
    attributes = np.split(prototype.attributes[roles], np.cumsum(memory.sizes)[:-1], axis=1)
    nodes = np.stack([each.argmax(axis=1) for each in attributes], axis=1)
    edges = compass_relations(prototype.mean.reshape(-1, 2)[roles])
    return SceneGraphs(nodes[None], edges[None]), slots[roles]


def _cheapest_matching(prototype: SceneGraphs, scene: SceneGraphs, costs: Any) -> np.ndarray:
    roles = prototype.nodes.shape[1]
    objects = scene.nodes.shape[1]
    if not roles or not objects:
        return np.full(roles, UNFILLED)
    if roles <= objects:
        slots = best_matching(prototype, scene, costs)
        return np.where(slots < objects, slots, UNFILLED)
    slots = np.full(roles + 1, UNFILLED)
    slots[best_matching(scene, prototype, costs)] = np.arange(objects)
    return slots[:roles]


def _edits(
    vocabulary: Vocabulary, prototype: SceneGraphs, scene: SceneGraphs, slots: np.ndarray
) -> list[str]:
    expected = object_names(vocabulary, prototype.nodes[0])
    found = object_names(vocabulary, scene.nodes[0])
    edits = []
    for role, slot in enumerate(slots):
        if slot == UNFILLED:
            edits.append(f"the {expected[role]} is missing")
        elif (prototype.nodes[0, role] != scene.nodes[0, slot]).any():
            edits.append(f"the {found[slot]} stands in for the {expected[role]}")
    edits += [f"the {name} is extra" for slot, name in enumerate(found) if slot not in slots]
    for a, b in itertools.combinations(np.flatnonzero(slots != UNFILLED), 2):
        usual, seen = prototype.edges[0, a, b], scene.edges[0, slots[a], slots[b]]
        if usual != seen and min(usual, seen) >= 0:
            edits.append(
                f"the {found[slots[b]]} is {COMPASS[seen]} of the {found[slots[a]]}, "
                f"not {COMPASS[usual]}"
            )
    return edits
