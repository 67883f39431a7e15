"""The interface of every object detector: images go in, and `Percepts` come out."""

import abc
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Float, UInt8

from nesyjax.core.percepts import NamedObjects, Objects, Percepts
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.storage.arrays import named_arrays, tree_from_arrays
from nesyjax.storage.cache import cached_arrays

Images = Iterable[UInt8[np.ndarray, "height width colours"]]  # an array, or read one at a time


@dataclasses.dataclass(frozen=True, eq=False)
class Detector(abc.ABC):
    """A frozen object detector. A subclass gives `config_type`, `weight_shapes` and `detect`.

    Attributes:
        config: a dataclass of plain settings, among them `image_shape`.
        weights: the pytree of arrays that a file holds. It is empty if nothing was trained.
        vocabulary: the names of each attribute's values. If it is empty, objects have no names.
        encoder: the pretrained network that the detector runs, if any. A file only names it.
    """

    config: Any
    weights: Any = dataclasses.field(repr=False)
    vocabulary: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    encoder: Encoder | None = None
    config_type: ClassVar[type]

    @staticmethod
    @abc.abstractmethod
    def weight_shapes(config: Any, arrays: Mapping[str, np.ndarray]) -> Any:
        """Returns a pytree with the structure and the shapes that stored weights must have."""

    @abc.abstractmethod
    def detect(self, images: Images) -> Percepts:
        """Returns each image's features in float16, and its unnamed objects, the surest first."""

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the images that it takes."""
        return self.config.image_shape

    @property
    def identity(self) -> tuple[str | None, str]:
        """The digests of its encoder and of its own arrays, which together fix what it detects."""
        return self.encoder.digest if self.encoder else None, digest_arrays(self.arrays().values())

    def perceive(self, images: Images) -> Percepts:
        """Returns the percepts of uint8 images of `image_shape`, with the vocabulary's names.

        An object counts as found at a presence of 0.5 or more. Weaker detections follow, with their
        probabilities. An image's result does not depend on the other images, beyond rounding.
        """
        features, objects = self.detect(images)
        if not self.vocabulary:
            return Percepts(features, objects)
        sizes = np.tile(np.array(self.image_shape[1::-1], np.float32), (len(features), 1))
        named = NamedObjects(*objects, vocabulary=self.vocabulary, image_sizes=sizes)
        return Percepts(features, named)

    def see(self, images: Float[np.ndarray, "images height width colours"]) -> Percepts:
        """Runs `perceive` on images whose values lie between 0 and 1."""
        return self.perceive(np.rint(255 * images.clip(0, 1)).astype(np.uint8))

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the settings and the weights as named arrays, which need no pickle."""
        config = np.array(json.dumps(dataclasses.asdict(self.config)))
        return {"config": config, **named_arrays(self.weights, separator=".")}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], **fields: Any) -> Self:
        """Rebuilds a detector from its `arrays()`. `fields` may give its vocabulary and encoder."""
        try:
            settings = json.loads(str(arrays["config"])).items()
            config = cls.config_type(**{k: tuple(v) if type(v) is list else v for k, v in settings})
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"the stored detector has no valid configuration: {error}") from error
        template = cls.weight_shapes(config, arrays)
        weights = tree_from_arrays(template, arrays, separator=".", same_shapes=True)
        return cls(config, weights, **fields)


def digest_arrays(arrays: Iterable[Any]) -> str:
    """Returns the SHA-256 of the arrays' bytes."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def concatenate_percepts(parts: Sequence[Percepts]) -> Percepts:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def cached_percepts(name: str, detect: Callable[[], Percepts]) -> Percepts:
    """Returns the percepts that the cache holds as `name`, and calls `detect` if it has none."""

    def unnamed_leaves() -> dict[str, np.ndarray]:
        features, objects = detect()
        return {str(i): leaf for i, leaf in enumerate(jax.tree.leaves((features, *objects)))}

    stored = cached_arrays(name, unnamed_leaves)
    features, presence, centres, boxes, *attributes = (stored[str(i)] for i in range(len(stored)))
    return Percepts(features, Objects(presence, centres, boxes, tuple(attributes)))
