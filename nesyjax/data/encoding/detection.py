"""Runs a pretrained detector on images at their own sizes, beside any encoder."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nesyjax.core.percepts import Percepts
from nesyjax.data.encoding.embedding import embed_chunks, identify
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.scenes.detectors.detector import concatenate_percepts
from nesyjax.scenes.detectors.pretrained_detector import (
    PretrainedDetector,
    check_photograph,
    detection_bar,
)


def detect_chunks(
    detector: PretrainedDetector,
    encoder: Encoder | None,
    source: Source,
    pairs: Iterable[tuple[Chunk, Sequence[Any]]],
) -> Iterator[Chunk]:
    """Yields chunks of `Percepts`, whose features are the encoder's if there is one."""
    waiting: collections.deque[Percepts] = collections.deque()  # the encoder reads ahead

    def detected() -> Iterator[tuple[Chunk, Sequence[Any]]]:
        with detection_bar(source.count) as bar:
            for chunk, (images,) in pairs:
                parts, identities = [], []
                for image, place in zip(images, chunk.places, strict=True):
                    photograph = check_photograph(image, source.at(place))
                    parts.append(detector.perceive_one(photograph))
                    identities.append(identify([photograph]))
                    bar.update()
                waiting.append(concatenate_percepts(parts))
                yield chunk._replace(identities=np.array(identities)), [images]

    if encoder is None:
        return (chunk._replace(x=waiting.popleft()) for chunk, _ in detected())
    embedded = embed_chunks(encoder, source, detected())
    return (chunk._replace(x=waiting.popleft()._replace(features=chunk.x)) for chunk in embedded)
