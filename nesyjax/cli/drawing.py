"""The picture that `nesyjax explain` draws."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nesyjax.cli.output import printable
from nesyjax.evaluation.reports.figures import panels
from nesyjax.evaluation.reports.scene_pictures import draw_graph
from nesyjax.model.explanation import Explanation

_SHOWN_EDITS = 4  # as many as fit under a prototype
_PLAIN = {"parse_math": False}  # a label with two dollar signs is no formula
_MARGIN = 0.1  # around objects that come with no image
_POINT = 0.03  # the side of the mark on an object with no size, as a share of the scene's
_COLUMNS = 58  # of the text beside the scene


def draw_explanation(
    found: Explanation, pixels: np.ndarray | None, size: tuple[int, ...] | None
) -> Figure:
    """Draws a scene and its explanation. `size` is the height and width that boxes refer to."""
    if found.rivals:
        figure, ((photo, graph, *others),) = panels(1, 2 + len(found.rivals), size=(3.4, 4.4))
        _draw_prototypes(found, graph, others)
    else:
        figure, ((photo, text),) = panels(1, 2, size=(5.2, 3.8))
        _draw_verdicts(found, text)
    if pixels is not None and size is not None:
        extent = (0, size[1], size[0], 0)
        photo.imshow(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), extent=extent)
        photo.set_aspect(pixels.shape[0] / pixels.shape[1] * size[1] / size[0])
    else:
        photo.plot(*found.boxes.reshape(-1, 2).T, alpha=0)
        photo.margins(_MARGIN)
        photo.invert_yaxis()
    photo.set(xticks=[], yticks=[])
    photo.set_title(_short(f"answer: {found.label}"), **_PLAIN)
    _draw_objects(found, photo, named=pixels is None)
    return figure


def _draw_objects(found: Explanation, axes: Any, named: bool) -> None:
    """Draws the objects' boxes. Those that meet the answer's rule stand out, with its variables."""
    meeting = {slot: variable for each in found.verdicts[:1] for variable, slot in each.objects}
    least = _POINT * np.ptp(axes.get_xlim())
    for slot, name, box in zip(found.slots, found.names, found.boxes, strict=True):
        sides = np.maximum(box[2:] - box[:2], least)
        corner = (box[:2] + box[2:] - sides) / 2
        marked = slot in meeting or not found.verdicts
        style: Any = {"ec": "lime", "lw": 2} if marked else {"ec": "0.75", "lw": 0.8}
        axes.add_patch(Rectangle(tuple(corner), *sides, fill=False, **style))
        if words := printable(" ".join(filter(None, [meeting.get(slot), name if named else ""]))):
            ground = {"fc": "lime" if marked else "0.9", "ec": "none", "pad": 1}
            axes.text(*corner, words, va="bottom", size=8, bbox=ground, **_PLAIN)


def _draw_verdicts(found: Explanation, axes: Any) -> None:
    paragraphs = []
    for each in found.verdicts:
        lines = [
            f"{each.label} ({each.confidence:.2f}): its rule {'holds' if each.met else 'fails'}"
        ]
        lines += [each.rule, f"In words: {each.words}.", *(f"• {one}" for one in each.failures[:2])]
        filled = (textwrap.fill(printable(line), _COLUMNS, max_lines=5) for line in lines)
        paragraphs.append("\n".join(filled))
    axes.set_axis_off()
    axes.text(0, 0.5, "\n\n".join(paragraphs), va="center", size=10, **_PLAIN)


def _draw_prototypes(found: Explanation, graph: Any, others: list[Any]) -> None:
    draw_graph(graph, list(map(printable, found.names)), found.edges)
    graph.set_title("objects found")
    for axes, rival in zip(others, found.rivals, strict=True):
        draw_graph(axes, list(map(printable, rival.names)), rival.edges)
        axes.set_title(f"{_short(rival.label)} ({rival.probability:.2f})", **_PLAIN)
        edits = rival.edits[:_SHOWN_EDITS]
        if len(rival.edits) > _SHOWN_EDITS:
            edits.append(f"and {len(rival.edits) - _SHOWN_EDITS} more")
        lines = [textwrap.fill(f"• {printable(edit)}", 48) for edit in edits or ["no edits"]]
        axes.set_xlabel("\n".join(lines), size=8, loc="left", ma="left", **_PLAIN)


def _short(text: object) -> str:
    return text if len(text := printable(text)) <= 28 else f"{text[:27]}…"
