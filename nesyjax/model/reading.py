"""From a user's data to a learner's inputs, through any encoder or detector."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nesyjax.core.inputs import as_inputs, features_of, take
from nesyjax.core.percepts import Percepts
from nesyjax.core.progress import progress_bar
from nesyjax.core.records import Inputs
from nesyjax.data.readers.any_data import source_of
from nesyjax.data.readers.scenes.files import stem_of
from nesyjax.data.readers.source import Chunk, Source, Tell
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import Encoder
from nesyjax.model.embedding import embedded, encoding_for
from nesyjax.model.encoding import Encoding, encoded, fit_encoding
from nesyjax.model.messages import telling_of_arguments
from nesyjax.model.options import ReadOptions, checked_options
from nesyjax.model.outliers import telling_of_wild_rows
from nesyjax.scenes.detectors.detector import Detector

_FEATURE_BATCH = 64  # examples in one call of a user's encoder, which bounds its memory
_ENCODER_SIDE = 224  # what networks pretrained on ImageNet take
_PIXELS_SIDE = 64  # keeps a network that reads the pixels themselves small
_PHOTOGRAPH_HINT = (
    "hint: photographs are learnt far better through a pretrained encoder; start a model with "
    "--encoder=facebook/dinov2-small"
)


@dataclasses.dataclass(frozen=True)
class Reading:
    """Its fields are those of a `Model`."""

    encoder: Encoder | None
    features: Callable[[np.ndarray], Any] | None
    perception: Detector | None
    kind: str | None
    image_side: int | None
    tell: Tell

    def source(self, encoding: Encoding | None, data: Any, y: Any, given: ReadOptions) -> Source:
        """Read in the light of the first task's `encoding`, if there was one."""
        kind = self.encoder.takes if self.encoder else "image" if self.perception else self.kind
        options = checked_options(given) | {"kind": kind}
        if encoding:
            if options.get("text_labels") and not encoding.text_labels:
                raise InputError("--text-labels must come with a model's first task")
            options |= {"kind": encoding.kind, "earlier_decimal": encoding.decimal}
            options["categories"] = encoding.categories
            if (layout := encoding.layout) and layout.inputs is not None:
                options["columns"] = [*(layout.names or ()), layout.label_name or "label"]
        return source_of(data, y, telling_of_arguments(self.tell), **options)

    def first_encoding(self, source: Source) -> Encoding:
        encoding = self._encoding(source, source.options.label)
        return dataclasses.replace(encoding, text_labels=source.options.text_labels)

    def _encoding(self, source: Source, label: str | None) -> Encoding:
        if self.perception:
            return Encoding(kind="image", shape=self.perception.image_shape)
        if self.encoder:
            return encoding_for(self.encoder, source, label)
        side = self.image_side or (_ENCODER_SIDE if self.features else _PIXELS_SIDE)
        encoding = fit_encoding(source, label, self.kind, side)
        if encoding.kind == "image" and not self.features:
            *sides, channels = encoding.shape
            if channels == 3 or max(sides) >= _PIXELS_SIDE:
                source.tell(_PHOTOGRAPH_HINT)
        return encoding

    def chunks(
        self,
        encoding: Encoding,
        source: Source,
        *,
        labelled: bool,
        name_wild_rows: bool = False,
    ) -> Iterator[Chunk]:
        """Of a learner's inputs, before scaling."""
        label = source.options.label
        if self.encoder:
            chunks = embedded(self.encoder, encoding, source, label, labelled)
        else:
            chunks = encoded(encoding, source, label, labelled)
            chunks = telling_of_wild_rows(source, chunks) if name_wild_rows else chunks
        slow = self.perception is not None and self.perception.encoder is not None
        with progress_bar(
            "perceiving", source.count, "image", shown=slow and source.count != 1
        ) as bar:
            for chunk in chunks:
                yield chunk._replace(x=self._seen(chunk.x))
                bar.update(len(chunk.places))

    def _seen(self, x: Any) -> Inputs:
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


def one_scene(source: Source, name: str | None) -> Source:
    """Its only example, or the one whose image has that name."""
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
