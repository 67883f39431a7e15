"""The spatial tests that every rule may use. Arrays have their slots first, and scenes last."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

PERCENT = 100
_LARGER = 1.25  # times the area; less is within a detector's error
_INSIDE = 0.9  # of a box's area
_TIED = 1.1  # distances within this ratio are as near
_GROUP_GAP = 1.25  # the least ratio of the gaps between groups to those within them
_MIRRORED = 0.05  # of the scene's extent

Pairs = Bool[np.ndarray, "slots slots scenes"]
ImageSizes = Float[np.ndarray, "2 scenes"]  # widths, and then heights


class Layout(NamedTuple):
    """Where the objects are. `likely` marks those that count in groups and in the middle."""

    x: Float[np.ndarray, "slots scenes"]
    y: Float[np.ndarray, "slots scenes"]
    boxes: Float[np.ndarray, "4 slots scenes"]
    likely: Bool[np.ndarray, "slots scenes"]

    @property
    def width(self) -> np.ndarray:
        return self.boxes[2] - self.boxes[0]

    @property
    def height(self) -> np.ndarray:
        return self.boxes[3] - self.boxes[1]

    @property
    def area(self) -> np.ndarray:
        return self.width * self.height

    @property
    def distances(self) -> Float[np.ndarray, "slots slots scenes"]:
        return np.hypot(self.x[:, None] - self.x, self.y[:, None] - self.y)


def _are_aligned(places: np.ndarray, sides: np.ndarray) -> Pairs:
    """Tells whether either object's centre lies within the other's extent."""
    return np.abs(places[:, None] - places) <= np.maximum(sides[:, None], sides) / 2


def _shared_area(layout: Layout) -> np.ndarray:
    low, high = layout.boxes[:2], layout.boxes[2:]
    sides = np.minimum(high[:, :, None], high[:, None]) - np.maximum(low[:, :, None], low[:, None])
    return sides.clip(0).prod(axis=0)


def overlap_percents(layout: Layout) -> Float[np.ndarray, "slots slots scenes"]:
    """Returns at [a, b] how much of the box of a lies in that of b. A point has no overlap."""
    shared, own = _shared_area(layout), layout.area[:, None]
    return PERCENT * np.divide(shared, own, out=np.zeros_like(shared), where=own > 0)


def percents_of_image(layout: Layout, measure: str, sizes: ImageSizes) -> np.ndarray:
    """Returns a measure in per cent of the image's width, height or area."""
    width, height = sizes
    whole = width * height if measure == "area" else width if measure in ACROSS else height
    return PERCENT * MEASURES[measure](layout) / whole


def percent_distances(layout: Layout, sizes: ImageSizes) -> Float[np.ndarray, "slots slots scenes"]:
    """Returns the distances as they would be if every image were 100 wide and 100 high."""
    x, y = (percents_of_image(layout, each, sizes) for each in "xy")
    return layout._replace(x=x, y=y).distances


def _nearest_to(layout: Layout) -> Pairs:
    distances = layout.distances
    rivals = layout.likely[:, None] & ~np.eye(len(distances), dtype=bool)[..., None]
    return distances <= _TIED * distances.min(axis=0, where=rivals, initial=np.inf)


def _are_grouped(layout: Layout) -> Pairs:
    """Clusters by single linkage, cut where the gaps grow by the largest ratio, if any does."""
    likely = layout.likely[:, None] & layout.likely
    gaps = np.where(likely, layout.distances, np.inf)
    for via in range(len(gaps)):  # the widest gap on the best path between two objects
        gaps = np.minimum(gaps, np.maximum(gaps[:, via, None], gaps[via]))
    rising = np.sort(gaps.reshape(-1, gaps.shape[-1]), axis=0)
    lower, upper = rising, np.roll(rising, -1, axis=0)
    real = (lower > 0) & np.isfinite(upper)
    ratios = np.divide(upper, lower, out=np.zeros_like(lower), where=real)
    cut = np.take_along_axis(lower, ratios.argmax(axis=0)[None], axis=0)
    return likely & (gaps <= np.where(ratios.max(axis=0) >= _GROUP_GAP, cut, np.inf))


def _are_opposite(layout: Layout) -> Pairs:
    """Tells whether two objects are mirror images through the middle of all the objects."""
    places = np.stack([layout.x, layout.y])
    counted = layout.likely | ~layout.likely.any(axis=0)
    low = places.min(axis=1, where=counted, initial=np.inf)
    high = places.max(axis=1, where=counted, initial=-np.inf)
    misses = places[:, :, None] + places[:, None] - (low + high)[:, None, None]
    return np.hypot(*misses) <= _MIRRORED * np.hypot(*(high - low))


# At [a, b], whether "a NAME b" holds.
RELATIONS: Mapping[str, Callable[[Layout], Pairs]] = MappingProxyType(
    {
        "left_of": lambda at: at.x[:, None] < at.x,
        "right_of": lambda at: at.x[:, None] > at.x,
        "above": lambda at: at.y[:, None] < at.y,
        "below": lambda at: at.y[:, None] > at.y,
        "in_row_with": lambda at: _are_aligned(at.y, at.height),
        "in_column_with": lambda at: _are_aligned(at.x, at.width),
        "overlaps": lambda at: _shared_area(at) > 0,
        "inside": lambda at: _shared_area(at) > _INSIDE * at.area[:, None],
        "larger_than": lambda at: at.area[:, None] > _LARGER * at.area,
        "nearest_to": _nearest_to,
        "grouped_with": _are_grouped,
        "opposite": _are_opposite,
    }
)
# An object is the extreme if no other outdoes it.
EXTREMES: Mapping[str, Callable[[Layout], np.ndarray]] = MappingProxyType(
    {
        "leftmost": lambda at: -at.x,
        "rightmost": lambda at: at.x,
        "topmost": lambda at: -at.y,
        "bottommost": lambda at: at.y,
        "largest": lambda at: at.area,
        "smallest": lambda at: -at.area,
    }
)
MEASURES: Mapping[str, Callable[[Layout], np.ndarray]] = MappingProxyType(
    {
        "x": lambda at: at.x,
        "y": lambda at: at.y,
        "width": lambda at: at.width,
        "height": lambda at: at.height,
        "area": lambda at: at.area,
        "left": lambda at: at.boxes[0],
        "top": lambda at: at.boxes[1],
        "right": lambda at: at.boxes[2],
        "bottom": lambda at: at.boxes[3],
    }
)
ACROSS = ("x", "width", "left", "right")  # the measures that lie along the image's width
# The tests of an object's size, which goes with its attributes in most worlds.
OF_SIZE = frozenset(("width", "height", "area", "largest", "smallest", "larger_than", "inside"))
