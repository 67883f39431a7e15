"""Turns a user's data into a learner's inputs, through any encoder or detector."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from nesyjax.core.inputs import as_inputs, features_of, take
from nesyjax.core.labels import Label
from nesyjax.core.percepts import Percepts
from nesyjax.core.progress import progress_bar
from nesyjax.core.records import Inputs
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.readers.scenes.files import stem_of
from nesyjax.data.readers.source import Chunk, Source, Tell
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.model.embedding import embed_source, fit_encoder_input
from nesyjax.model.encoding import Encoding, encode_source, fit_encoding
from nesyjax.model.options import ReadOptions, check_options, reword_notices
from nesyjax.model.outliers import report_outliers
from nesyjax.scenes.detectors.detector import Detector

_FEATURE_BATCH = 64  # examples in one call of a user's encoder, which bounds its memory
_ENCODER_SIDE = 224  # what networks pretrained on ImageNet take
_PIXELS_SIDE = 64  # keeps a network that reads the pixels themselves small
_PHOTOGRAPH_HINT = (
    "hint: photographs are learnt far better through a pretrained encoder; start a model with "
    "--encoder=facebook/dinov2-small"
)
# Each block ends with a solve, which should take far less time than adding the block up.
_BLOCK_ROWS = 2**17
_BLOCK_BYTES = 2**27


@dataclasses.dataclass(frozen=True)
class Reading:
    """The settings of a `Model` that decide how it reads data."""

    encoder: Encoder | None
    features: Callable[[np.ndarray], Any] | None
    perception: Detector | None
    kind: str | None
    image_side: int | None
    tell: Tell

    def source(self, encoding: Encoding | None, data: Any, y: Any, given: ReadOptions) -> Source:
        """Opens the data, in the light of the first task's `encoding` if there was one."""
        kind = self.encoder.takes if self.encoder else "image" if self.perception else self.kind
        options = check_options(given) | {"kind": kind}
        if encoding:
            if options.get("text_labels") and not encoding.text_labels:
                raise InputError("--text-labels must come with a model's first task")
            options |= {"kind": encoding.kind, "earlier_decimal": encoding.decimal}
            options["categories"] = encoding.categories
            if (layout := encoding.layout) and layout.inputs is not None:
                options["columns"] = [*(layout.names or ()), layout.label_name or "label"]
        return open_source(data, y, reword_notices(self.tell), **options)

    def first_encoding(self, source: Source) -> Encoding:
        encoding = self._encoding(source, source.options.label)
        return dataclasses.replace(encoding, text_labels=source.options.text_labels)

    def _encoding(self, source: Source, label: str | None) -> Encoding:
        if self.perception:
            return Encoding(kind="image", shape=self.perception.image_shape)
        if self.encoder:
            return fit_encoder_input(self.encoder, source, label)
        side = self.image_side or (_ENCODER_SIDE if self.features else _PIXELS_SIDE)
        encoding = fit_encoding(source, label, self.kind, side)
        if encoding.kind == "image" and not self.features:
            *sides, channels = encoding.shape
            if channels == 3 or max(sides) >= _PIXELS_SIDE:
                source.tell(_PHOTOGRAPH_HINT)
        return encoding

    def chunks(
        self, encoding: Encoding, source: Source, *, labelled: bool, name_outliers: bool = False
    ) -> Iterator[Chunk]:
        """Yields chunks of a learner's inputs, before scaling."""
        label = source.options.label
        if self.encoder:
            chunks = embed_source(self.encoder, encoding, source, label, labelled)
        else:
            chunks = encode_source(encoding, source, label, labelled)
            chunks = report_outliers(source, chunks) if name_outliers else chunks
        slow = self.perception is not None and self.perception.encoder is not None
        shown = slow and source.count != 1
        with progress_bar("perceiving", source.count, "image", shown) as bar:
            for chunk in chunks:
                yield chunk._replace(x=self._extract_features(chunk.x))
                bar.update(len(chunk.places))

    def _extract_features(self, x: Any) -> Inputs:
        if self.perception:
            return self.perception.see(x)
        if self.features is None or isinstance(x, Percepts):
            return x
        parts = []
        for start in range(0, len(x), _FEATURE_BATCH):
            batch = x[start : start + _FEATURE_BATCH].astype(np.float32)
            found = features_of(as_inputs(self.features(batch), name="the result of features"))
            if len(found) != len(batch):
                raise InputError(f"features gave {len(found)} rows for {len(batch)} examples")
            parts.append(found.reshape(len(batch), -1))
        return np.concatenate(parts)


def select_scene(source: Source, name: str | None) -> Source:
    """Returns a source of its only example, or of the one whose image has that name."""
    if name is None:
        if source.count != 1:
            hint = "; pick one by --name" if source.form == "percepts" else ""
            raise InputError(f"explain takes one scene, and {source.name} has more{hint}")
        return source
    found = [
        Chunk(take(x, [row]), None, [place])
        for x, _, places, _ in (source.chunks() if source.form == "percepts" else ())
        for row, place in enumerate(places)
        if stem_of(str(place)) == stem_of(str(name))
    ]
    if len(found) != 1:
        raise InputError(f"{source.name} has {len(found) or 'no'} scenes called {name!r}")
    return dataclasses.replace(source, chunks=lambda: iter(found), count=1)


def join_chunks(chunks: Iterable[Chunk], bounded: bool) -> Iterator[tuple[Any, list[Label]]]:
    """Yields blocks of inputs with their labels: of limited size if `bounded`, or else just one."""
    parts: list[Any] = []
    labels: list[Label] = []
    size = 0
    for chunk in chunks:
        if bounded and (len(labels) >= _BLOCK_ROWS or size >= _BLOCK_BYTES):
            yield _concatenate_parts(parts), labels
            labels, size = [], 0
        parts.append(chunk.x)
        labels += chunk.labels or ()
        size += sum(array.nbytes for array in jax.tree.leaves(chunk.x))
    yield _concatenate_parts(parts), labels


def _concatenate_parts(parts: list[Any]) -> Any:
    """Concatenates `parts` and empties the list, so that they are not held twice."""
    joined = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    parts.clear()
    return joined
