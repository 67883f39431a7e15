"""A detector trained on a user's own annotated scenes, with their names for what it sees."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from nesyjax.core.inputs import take
from nesyjax.core.percepts import NamedObjects, Percepts
from nesyjax.core.records import Progress
from nesyjax.data.readers.scenes.records import MAX_OBJECTS
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError, require_count, require_flag
from nesyjax.evaluation.compare import check_seeds
from nesyjax.features.pretrained.encoder import Encoder, load_encoder
from nesyjax.features.pretrained.maps import stride_of
from nesyjax.model.annotated import Annotated, ResizedImages, read_annotated
from nesyjax.model.encoder_perception import (
    CHANNELS,
    EncoderPerception,
    head_to_arrays,
    perceive_on_encoder,
    train_on_encoder,
)
from nesyjax.model.messages import naming_arguments, telling_of_arguments
from nesyjax.model.resampling import usual_image_shape
from nesyjax.nets.backbone import STRIDE
from nesyjax.scenes.detectors import (
    DetectorConfig,
    Perception,
    Pretraining,
    perceive,
    perception_to_arrays,
    pretrain,
)
from nesyjax.scenes.detectors.head import HeadConfig
from nesyjax.scenes.detectors.scores import centre_scores, detection_scores
from nesyjax.scenes.graphs.names import Names, align_names

MAX_SIDE = 640  # pixels, of an image as the small detector gets it by default
MAX_PATCHES = 96  # along an image, for an encoder; attention grows as their fourth power
MAX_BYTES = 2**33  # of all scaled images or their maps, which training holds in memory
STEPS = 3000
_OBJECT_SIDE = 20  # pixels; images with larger objects are scaled down until that is typical
_FEATURE_CELLS = 128  # about so many after pooling, whatever the size of the image
_PIXELS_A_STEP = 2**17  # sets the batch size, so that a step costs about the same at any size
_SMALL = 0.1  # the quantile of the objects' sizes that sets an encoder's input
_SMALL_PATCHES = 2.5  # along such an object
_USUAL_PATCHES = (16, 56)  # along an image, unless the user sets its side
_HEAD_BATCH = 2
_HEAD_RATE = 2e-3
_HELD_SHARE = 0.1  # of the scenes, held out to score the detector
_MOST_HELD = 500  # scenes; any more are better spent on training


class TrainedDetector(NamedTuple):
    """A perception, and the names of each attribute's values."""

    perception: Perception | EncoderPerception
    vocabulary: Mapping[str, Sequence[str]]

    @property
    def encoder(self) -> Encoder | None:
        return self.perception.encoder if isinstance(self.perception, EncoderPerception) else None

    def arrays(self) -> dict[str, np.ndarray]:
        if isinstance(self.perception, EncoderPerception):
            return head_to_arrays(self.perception)
        return perception_to_arrays(self.perception)

    def see(self, images: np.ndarray) -> Percepts:
        """Of images from 0 to 1, in the detector's size."""
        return self.see_bytes(np.rint(255 * images.clip(0, 1)).astype(np.uint8))

    def see_bytes(self, images: Any) -> Percepts:
        """Of any sequence of images in uint8, in the detector's size."""
        if isinstance(self.perception, EncoderPerception):
            features, objects = perceive_on_encoder(self.perception, images)
        else:
            features, objects = perceive(self.perception, np.stack(list(images)))
        return Percepts(features, NamedObjects(*objects, vocabulary=self.vocabulary))


def is_same(first: TrainedDetector, second: TrainedDetector) -> bool:
    ours, theirs = first.arrays(), second.arrays()
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)


@naming_arguments()
def train_perception(
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    *,
    encoder: Encoder | str | os.PathLike[str] | None = None,
    steps: int = STEPS,
    side: int | None = None,
    seed: int = 0,
    test: str | os.PathLike[str] | None = None,
    crowds: bool = False,
    tell: Tell = warnings.warn,
    progress: Progress = lambda items, description: items,
) -> tuple[TrainedDetector, dict[str, float]]:
    """Trains a detector on annotated images, for `Model(perception=...)` or `save_perception`.

    Args:
        annotations: a JSON file of COCO's or CLEVR's form, or a folder of Pascal VOC's XML files.
            Objects have boxes or centre points, and any attributes.
        images: their folder, if it is not beside the annotations.
        encoder: a pretrained network, or its name, which stays frozen. Photographs and rendered
            scenes need one. Without it, two convolutions are trained from scratch.
        steps: of training.
        side: the most pixels along an image; by default, as suits the objects' size.
        seed: for all that is random.
        test: the annotations of other images, to score on. By default a tenth is held out.
        crowds: keep the annotations that COCO marks `iscrowd`, as CVAT does all masks.
        tell: gets a line for all that reading decides or leaves out.
        progress: wraps long loops, as `progress(iterable, description)`.

    Returns:
        The detector, and its scores on the held-out images if they have objects: `precision` and
        `recall` by centres, and for boxes `average_precision` and `average_recall`.

    Example:
        >>> import nesyjax
        >>> detector, scores = nesyjax.train_perception(
        ...     "annotations.json", encoder="facebook/dinov2-small"
        ... )  # doctest: +SKIP
        >>> model = nesyjax.Model(perception=detector).learn("first-task/")  # doctest: +SKIP
    """
    require_count("steps", steps)
    if side is not None:
        require_count("side", side, minimum=16)
    require_flag("crowds", crowds)
    (seed,) = check_seeds([seed])
    tell = telling_of_arguments(tell)
    folder = None if images is None else Path(images).expanduser()
    annotated = read_annotated(Path(annotations).expanduser(), folder, crowds, tell)
    if test is None:
        order = np.random.default_rng(seed).permutation(len(annotated.paths))
        parts = np.split(order, [min(int(_HELD_SHARE * len(order)), _MOST_HELD)])
        held, annotated = (rows_of(annotated, rows) for rows in parts)
    else:
        like = annotated.objects.vocabulary
        held = read_annotated(Path(test).expanduser(), folder, crowds, tell, like)
    if not isinstance(encoder, Encoder | None):
        encoder = load_encoder(encoder)
    detector = fitted_detector(annotated, encoder, steps, side, seed, progress)
    return detector, scores_of(detector, held)


def rows_of(annotated: Annotated, rows: Any) -> Annotated:
    paths = [annotated.paths[row] for row in rows]
    return Annotated(paths, annotated.shapes[rows], take(annotated.objects, rows), annotated.points)


def fitted_detector(
    annotated: Annotated,
    encoder: Encoder | None,
    steps: int,
    side: int | None,
    seed: int,
    progress: Progress,
) -> TrainedDetector:
    if not annotated.objects.presence.any():
        raise InputError("the images to train on have no objects")
    key = jax.random.key(seed)
    config = _head_config(annotated, encoder, side) if encoder else _small_config(annotated, side)
    shape = config.image_shape
    each = 2 * CHANNELS * shape[0] * shape[1] // stride_of(encoder) ** 2 if encoder else 0
    if (size := len(annotated.paths) * (each or math.prod(shape))) > MAX_BYTES:
        raise InputError(
            f"the images take {size:,} bytes, and the limit is {MAX_BYTES:,}; --side scales them"
        )
    images = ResizedImages(annotated.paths, shape)
    objects = annotated.objects_at(shape)
    perception: Any
    if isinstance(config, HeadConfig):
        assert encoder is not None
        schedule = Pretraining(steps=steps, batch_size=_HEAD_BATCH, learning_rate=_HEAD_RATE)
        perception = train_on_encoder(key, encoder, config, images, objects, schedule, progress)
    else:
        pixels = np.fromiter(images, np.dtype((np.uint8, shape)), len(images))
        batch = int(np.clip(_PIXELS_A_STEP // math.prod(shape[:2]), 4, 16))
        schedule = Pretraining(steps=steps, batch_size=batch)
        perception = pretrain(key, config, pixels, objects, schedule, progress)
    return TrainedDetector(perception, {k: list(v) for k, v in objects.vocabulary.items()})


def scores_of(detector: TrainedDetector, annotated: Annotated) -> dict[str, float]:
    """`annotated` has the detector's attributes. Values that it never saw count as missed."""
    if not annotated.objects.presence.any():
        return {}
    shape = detector.perception.config.image_shape
    true = annotated.objects_at(shape)
    seen = detector.see_bytes(ResizedImages(annotated.paths, shape))
    found = align_names(seen.objects, Names(true.vocabulary))
    by_boxes = {} if annotated.points else detection_scores(found, true)._asdict()
    return centre_scores(found, true)._asdict() | by_boxes


def _small_config(annotated: Annotated, side: int | None) -> DetectorConfig:
    shares = annotated.shares
    side = side or int(np.clip(_OBJECT_SIDE / np.median(shares), 32, MAX_SIDE))
    height, width, channels = usual_image_shape(map(tuple, annotated.shapes.tolist()), side)
    largest = np.quantile(shares, 0.9) * max(height, width)
    pool = math.ceil(math.sqrt(height * width / STRIDE**2 / _FEATURE_CELLS))
    return DetectorConfig(
        image_shape=(max(height, STRIDE * pool), max(width, STRIDE * pool), channels),
        attribute_sizes=annotated.objects.attribute_sizes,
        slots=annotated.objects.presence.shape[1] + 2,
        window=int(np.clip(math.ceil((largest - 5) / STRIDE) | 1, 3, 9)),
        pool=pool,
    )


def _head_config(annotated: Annotated, encoder: Encoder, side: int | None) -> HeadConfig:
    """Images are scaled up as well as down, since a patch resolves little within itself."""
    stride = stride_of(encoder)
    patches = np.clip(_SMALL_PATCHES / np.quantile(annotated.shares, _SMALL), *_USUAL_PATCHES)
    if side and side > MAX_PATCHES * stride:
        raise InputError(f"--side must be at most {MAX_PATCHES * stride} for {encoder.name}")
    sides = np.array(usual_image_shape(map(tuple, annotated.shapes.tolist()), 2**16)[:2])
    grid = np.rint(sides / sides.max() * (side // stride if side else patches)).clip(2)
    return HeadConfig(
        image_shape=(stride * int(grid[0]), stride * int(grid[1]), 3),
        stride=stride,
        channels=CHANNELS,
        attribute_sizes=annotated.objects.attribute_sizes,
        slots=min(2 * annotated.objects.presence.shape[1] + 2, MAX_OBJECTS),
    )
