"""Figures of scenes, and of the objects that a detector finds in them."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nesyjax.core.inputs import take
from nesyjax.core.percepts import Objects
from nesyjax.data.datasets.scenes.domain import Domain
from nesyjax.evaluation.reports.figures import panels
from nesyjax.scenes.graphs import compass_relations

_COMPASS = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")  # in the order of `compass_relations`


def draw_gallery(rows: Mapping[str, np.ndarray]) -> Figure:
    """Draws a row of images for each name."""
    count, height, width, _ = next(iter(rows.values())).shape
    figure, grid = panels(len(rows), count, size=(1.25 * width / height + 0.1, 1.25))
    for (name, images), row in zip(rows.items(), grid, strict=True):
        for image, axes in zip(images, row, strict=True):
            _show(axes, image)
        row[0].set_ylabel(name, fontsize="small")
    return figure


def draw_decomposition(domain: Domain, images: np.ndarray, objects: Objects) -> Figure:
    """Draws each scene's image, the boxes that were detected, and its scene graph."""
    height, width, _ = domain.image_shape
    figure, grid = panels(len(images), 3, size=(2.4 * width / height, 2.4))
    for index, (plain, boxed, graph) in enumerate(grid):
        found = take(objects, (index, objects.presence[index] >= 0.5))
        _show(plain, images[index])
        _show(boxed, images[index])
        for left, top, right, bottom in found.boxes:
            boxed.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec="w"))
        shapes, colours = (values.argmax(axis=1) for values in found.attributes)
        pairs = zip(shapes, colours, strict=True)
        names = [f"{domain.colours[colour]} {domain.shapes[shape]}" for shape, colour in pairs]
        draw_graph(graph, names, compass_relations(found.centres))
    for axes, title in zip(grid[0], ("image", "objects found", "graph"), strict=True):
        axes.set_title(title)
    return figure


def _show(axes: Any, image: np.ndarray) -> None:
    axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
    axes.set(xticks=[], yticks=[])


def draw_graph(axes: Any, names: Sequence[str], relations: np.ndarray) -> None:
    """Draws a scene graph with its nodes on a circle, in about their order around the scene."""
    axes.set(xlim=(-1.45, 1.45), ylim=(1.35, -1.35), xticks=[], yticks=[])
    if not names:
        return
    pushes = (relations >= 0) * np.exp(1j * np.pi * (relations / 4 - 0.5))
    bearings = np.angle(pushes.sum(axis=0))
    angles = bearings.min() + 2 * np.pi * bearings.argsort().argsort() / len(bearings)
    places = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    text = {"ha": "center", "va": "center", "size": 8, "parse_math": False}
    for a, b in itertools.combinations(range(len(places)), 2):
        arrow = {"arrowstyle": "->", "shrinkA": 20, "shrinkB": 20, "color": "grey"}
        axes.annotate("", places[b], places[a], arrowprops=arrow)
        if relations[a, b] >= 0:
            middle = 0.6 * places[a] + 0.4 * places[b]
            axes.text(*middle, _COMPASS[relations[a, b]], backgroundcolor="white", **text)
    for place, name in zip(places, names, strict=True):
        axes.text(*place, textwrap.fill(name, 9), bbox={"boxstyle": "round", "fc": "0.92"}, **text)
