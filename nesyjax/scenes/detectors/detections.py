"""What a pretrained detection network must offer, and the record of what it finds in one image."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, UInt8

from nesyjax.storage.arrays import Arrays

Photograph = UInt8[np.ndarray, "height width 3"]


class Detections(NamedTuple):
    """One image's objects.

    Attributes:
        presence: the probability that each is there, and has one of the names.
        categories: the probability of each name, if it is there.
        boxes: (left, top, right, bottom).
        raw_scores: the network's own score for the likeliest name, which is no probability.
    """

    presence: Float[np.ndarray, " objects"]
    categories: Float[np.ndarray, "objects names"]
    boxes: Float[np.ndarray, "objects 4"]
    raw_scores: Float[np.ndarray, " objects"]


class DetectionNetwork(Protocol):
    """A network with its weights and its preprocessing.

    Attributes:
        side: the shorter side of its input, in pixels.
        category_ids: the names that it was trained on, or nothing if it takes any words.
    """

    side: int
    category_ids: Mapping[str, int]

    def run(self, image: Photograph) -> Arrays:
        """Does the slow work, which no name affects. It gives `boxes` and `features`, and more."""

    def raw_scores(self, outputs: Arrays, names: Sequence[str]) -> Float[np.ndarray, "boxes names"]:
        """Returns each box's score for each name, as `transformers` reports it."""

    def decode(self, outputs: Arrays, names: Sequence[str]) -> Detections:
        """Returns the objects in any order, with boxes as shares of the image's sides."""

    def check_name(self, name: str) -> None:
        """Refuses a name that it cannot look for."""


def box_corners(boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
    """Turns centres and sizes, as shares of the image's sides, into corners within the image."""
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves]).clip(0, 1)
