"""The pretrained detectors, against `transformers`."""

from typing import Any

import numpy as np

from experiments._timing.encoders import Encoding, Work, compare_network, sample_images, time_passes
from experiments._timing.measure import Row
from nesyjax.features.pretrained.images import rgb_bytes
from nesyjax.features.pretrained.repository import Repository
from nesyjax.scenes.detectors.owl_vit import PROMPT
from nesyjax.scenes.detectors.pretrained_detector import load_detector, needs_objects

DETECTORS = ("facebook/detr-resnet-50", "google/owlvit-base-patch32")
TOLERANCE = 1e-3  # of a score, and of a box as a share of the image's sides
# Some are in scikit-learn's photographs, and some try the tokenizer.
_OBJECTS = ("person", "flower", "tower", "tree", "Teddy bear", "child's café-table no. 12")


def compare_detector(run: Encoding, peer_python: str | None) -> Row:
    return compare_network("detector", detect_ours, _check_outputs, run, peer_python)


def detect_ours(run: Encoding) -> Work:
    """Runs the network with no cache, for every box and its raw score for every name."""
    words = _OBJECTS if needs_objects(Repository(run.name, None, role="a detector")) else None
    detector = load_detector(run.name, objects=words, side=run.side)
    network, images = detector.network, sample_images(run)

    def detect(image: np.ndarray) -> np.ndarray:
        outputs = network.run(rgb_bytes(image))
        network.decode(outputs, detector.objects)  # only so that its time counts
        return np.hstack([outputs["boxes"], network.raw_scores(outputs, detector.objects)])

    results = time_passes(lambda: np.stack([detect(image) for image in images]))
    results["columns"] = [*network.category_ids.values()] or [*range(len(detector.objects))]
    settings = {"side": network.side, "prompts": [PROMPT.format(each) for each in words or ()]}
    return Work(images, settings, results | {"side": network.side})


def _check_outputs(ours: dict[str, Any], theirs: np.ndarray) -> tuple[bool, Row]:
    our_boxes, our_scores = np.split(ours["features"], [4], axis=-1)
    boxes = float(np.abs(our_boxes - theirs[..., :4]).max())
    scores = float(np.abs(our_scores - theirs[..., 4:][..., ours["columns"]]).max())
    check = f"boxes within {boxes:.1e}, scores within {scores:.1e}"
    return max(boxes, scores) <= TOLERANCE, {"check": check, "boxes": boxes, "scores": scores}
