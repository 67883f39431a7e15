"""The pictures that `nesyjax explain`, `evaluate` and `detect` draw."""

import io
import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nesyjax.cli.output import printable, tell
from nesyjax.evaluation.reports.figures import panels
from nesyjax.evaluation.reports.scene_pictures import draw_graph
from nesyjax.model.explanation import Explanation
from nesyjax.scenes.graphs.scenes import DETECTED
from nesyjax.storage.atomic import write_whole

_SHOWN_EDITS = 4  # as many as fit under a prototype
_PLAIN = {"parse_math": False}  # a label with two dollar signs is no formula
_MARGIN = 0.1  # around objects that come with no image
_POINT = 0.03  # the side of the mark on an object with no size, as a share of the scene's
_COLUMNS = 58  # of the text beside the scene
_MOST_NAMED, _MOST_COUNTED = 60, 20  # classes, whose names and counts still fit
_PHOTOGRAPH = 7  # inches along its longer side, at which the names of objects stay legible
_THINNEST = 2  # inches, so that a strip leaves room for them
_LETTERS = 24  # of a class's name


def write_picture(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings(record=True) as caught:
        figure.savefig(picture := io.BytesIO(), format="png")
    if any("Glyph" in str(each.message) for each in caught):
        tell("some letters are drawn as boxes; set a font.family that has them in matplotlibrc")
    write_whole(path, picture.getvalue())


def draw_confusion(scores: dict[str, Any]) -> Figure:
    """Draws the confusion matrix of `Model.evaluate`, coloured by the share of each row."""
    counts = np.array(scores["confusion"])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    side = 3.5 + 0.15 * min(len(counts), _MOST_NAMED)
    figure, ((axes,),) = panels(1, 1, size=(side + 1.2, side))
    image = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100)
    figure.colorbar(image, label="% of the true label's examples")
    title = f"accuracy {scores['accuracy']:.1%}, balanced {scores['balanced_accuracy']:.1%}"
    axes.set(xlabel="answer", ylabel="true label", title=title)
    if len(counts) <= _MOST_NAMED:
        names = [printable(label)[:_LETTERS] for label in scores["recall"]]
        axes.set_xticks(range(len(names)), names, rotation=90, **_PLAIN)
        axes.set_yticks(range(len(names)), names, **_PLAIN)
    for row, column in np.argwhere(counts * (len(counts) <= _MOST_COUNTED)):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    return figure


def draw_detections(pixels: np.ndarray, results: list[dict[str, Any]]) -> Figure:
    """Draws those of COCO's detection results that are likelier than not, coloured by category."""
    inches = np.maximum(_PHOTOGRAPH * np.divide(pixels.shape[:2], max(pixels.shape[:2])), _THINNEST)
    figure, ((axes,),) = panels(1, 1, size=(inches[1], inches[0]))
    axes.imshow(pixels, extent=(0, pixels.shape[1], pixels.shape[0], 0))
    axes.set_axis_off()
    for each in reversed(results):  # so that the surest lie on top
        if each["score"] >= DETECTED:
            left, top, width, height = each["bbox"]
            colour = f"C{each['category_id']}"
            axes.add_patch(Rectangle((left, top), width, height, fill=False, ec=colour, lw=1.5))
            words = f"{_short(each['category_name'])} {each['score']:.2f}"
            ground = {"fc": colour, "ec": "none", "pad": 1}
            axes.text(left, top, words, va="top", size=8, color="white", bbox=ground, **_PLAIN)
    return figure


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
