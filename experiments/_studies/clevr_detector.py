"""The detector for CLEVR-Hans, whose images come with no objects: given, or trained on CLEVR."""

import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

from experiments._launch.launcher import Flags, notifier
from nesyjax.core.progress import progress
from nesyjax.errors import InputError, require_count
from nesyjax.evaluation.reports.markup import literal
from nesyjax.features.pretrained.encoder import load_encoder
from nesyjax.features.pretrained.maps import whole_width
from nesyjax.model.annotated import read_annotated
from nesyjax.model.detector import STEPS, fit_detector, score_detector
from nesyjax.model.storage import load_perception
from nesyjax.scenes.detectors.detector import Detector
from nesyjax.scenes.detectors.encoder_detector import EncoderDetector
from nesyjax.storage.cache import cached_arrays, entry_name

_SEED = 0  # fixed, so that one detector serves every run
_REVISION = 1  # raise it when a change to the code alters the trained weights


class DetectorSource(NamedTuple):
    """A detector's vocabulary and feature count, and functions that train and score it lazily."""

    vocabulary: Mapping[str, Sequence[str]]
    features: int
    detector: Callable[[], Detector]
    scores: Callable[[], dict[str, float]]
    about: Callable[[], str]


def detector_flags(options: Flags) -> None:
    flags.DEFINE_string("perception", None, "A detector from `nesyjax perceive`.", options)
    scenes = "In its place: CLEVR's scene JSON, to train one on. It is kept in the cache."
    flags.DEFINE_string("clevr_scenes", None, scenes, options)
    flags.DEFINE_string("clevr_images", None, "The folder of any of those scenes' images.", options)
    held = "The last so many of those images by name are held out to score the detector."
    flags.DEFINE_integer("clevr_held_out", 50, held, flag_values=options)
    flags.DEFINE_string("encoder", "facebook/dinov2-small", "The detector's backbone.", options)
    flags.DEFINE_integer("detector_steps", STEPS, "Of its training.", flag_values=options)


def select_detector(options: Flags) -> DetectorSource:
    if bool(options.perception) == bool(options.clevr_scenes):
        raise InputError(
            "give either --perception, from `nesyjax perceive`, or --clevr_scenes and "
            "--clevr_images, to train a detector on a few hundred images of CLEVR: "
            "https://cs.stanford.edu/people/jcjohns/clevr/"
        )
    return _load_detector(options.perception) if options.perception else _prepare_detector(options)


def _load_detector(path: str) -> DetectorSource:
    detector = load_perception(path)
    blank = np.zeros((1, *detector.image_shape), np.uint8)
    features = detector.perceive(blank).features.shape[1]
    about = f"Objects and features come from {literal(path)}."
    return DetectorSource(detector.vocabulary, features, lambda: detector, dict, lambda: about)


def _prepare_detector(options: Flags) -> DetectorSource:
    require_count("--clevr_held_out", options.clevr_held_out, minimum=0)
    require_count("--detector_steps", options.detector_steps)
    images = Path(options.clevr_images).expanduser() if options.clevr_images else None
    annotated = read_annotated(Path(options.clevr_scenes).expanduser(), images, False, notifier())
    order = np.argsort([path.name for path in annotated.paths])
    if len(order) <= options.clevr_held_out:
        raise InputError(f"--clevr_held_out leaves none of the {len(order)} images to train on")
    parts = np.split(order, [len(order) - options.clevr_held_out])
    train, held = map(annotated.select, parts)
    encoder = load_encoder(options.encoder)
    vocabulary = annotated.objects.vocabulary

    @functools.cache
    def detector() -> Detector:
        content = [zlib.crc32(path.read_bytes()) for path in train.paths]
        content += [
            zlib.crc32(each.data) for each in (train.objects.boxes, *train.objects.attributes)
        ]
        steps = options.detector_steps
        key = {"encoder": encoder.digest, "steps": steps, "content": content}
        arrays = cached_arrays(
            entry_name("clevr-head", revision=_REVISION, **key),
            lambda: fit_detector(train, encoder, steps, None, _SEED, progress).arrays(),
        )
        return EncoderDetector.from_arrays(arrays, vocabulary=vocabulary, encoder=encoder)

    scores = functools.cache(lambda: score_detector(detector(), held))

    def about() -> str:
        text = (
            f"Objects and features come from {literal(encoder.name)}, with a head that was "
            f"trained on {len(train.paths)} images of CLEVR."
        )
        if found := scores():
            text += (
                f" On {len(held.paths)} others, with all attributes right, its precision is "
                f"{found['precision']:.1%} and its recall {found['recall']:.1%}."
            )
        return text

    return DetectorSource(vocabulary, whole_width(encoder), detector, scores, about)
