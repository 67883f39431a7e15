"""The best accuracy that any classifier of generated scenes can have."""

import itertools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from nesyjax.data.datasets.scenes.domain import Scenes
from nesyjax.data.datasets.scenes.layouts import SceneLayout, World, task_layouts
from nesyjax.data.datasets.scenes.placement import acceptance, anchors
from nesyjax.errors import InputError

_TOLERANCE = 1e-9  # without noise a box is a point, which rounding would miss


def bayes_correct(
    world: World,
    scenes: Scenes,
    task: int,
    candidate_tasks: Iterable[int],
    shared_labels: bool = False,
) -> Float[np.ndarray, " scenes"]:
    """Returns the probability that the Bayes classifier is right on each scene of `task`.

    The classifier knows the generator and each object's kind, position and cue, but not its role.
    It picks the likeliest class of `candidate_tasks`; k classes that tie get 1/k each. The mean
    over scenes estimates the Bayes limit. With `shared_labels`, the i-th classes of all tasks
    are one class.
    """
    others = set(candidate_tasks)
    if task not in others:
        raise InputError(f"candidate_tasks must include the scenes' own task, {task}")
    tasks = [task, *(others - {task})]
    layouts = [layout for each in tasks for layout in task_layouts(world, each)]
    kinds = scenes.shapes * len(world.domain.colours) + scenes.colours
    scores = np.stack([_likelihood(layout, world.noise, scenes, kinds) for layout in layouts], 1)
    if shared_labels:
        scores = scores.reshape(len(scores), len(tasks), -1).sum(axis=1)
    labels = scenes.labels
    own = scores[np.arange(len(labels)), np.minimum(labels, world.classes - 1)]
    if not own.all() or (labels >= world.classes).any():
        raise InputError(f"these scenes were not drawn from task {task} with these settings")
    best = scores.max(axis=1)
    return (own == best) / (scores == best[:, None]).sum(axis=1)


def _likelihood(
    layout: SceneLayout, noise: float, scenes: Scenes, kinds: np.ndarray
) -> Float[np.ndarray, " scenes"]:
    """Returns p(scene | class) = matchings / acceptance, up to a factor that all classes share.

    A matching pairs the scene's objects with the class's, each with one of its own kind whose box
    of noise holds it. There can be several if a class repeats a kind.
    """
    count = len(layout.kinds)
    likelihood = np.zeros(len(scenes.labels))
    # Most candidate classes have other objects, so this leaves few scenes to look at.
    rows = np.flatnonzero(np.isin(kinds[:, 0], layout.kinds))
    rows = rows[scenes.present[rows].sum(axis=1) == count]
    rows = rows[(np.sort(kinds[rows, :count]) == sorted(layout.kinds)).all(axis=1)]
    if not len(rows):
        return likelihood
    offsets = scenes.positions[rows, :count, None] - anchors(layout.slots)
    fits = np.abs(offsets).max(axis=-1) <= noise + _TOLERANCE  # [scenes, objects, roles]
    fits &= kinds[rows, :count, None] == np.asarray(layout.kinds)
    if layout.cue is not None:
        fits[:, :, 0] &= scenes.cues[rows, :count] == layout.cue
    orders = np.array(list(itertools.permutations(range(count))))
    matchings = fits[:, orders, np.arange(count)].all(axis=-1).sum(axis=-1)
    likelihood[rows] = matchings / acceptance(layout.slots, noise)
    return likelihood
