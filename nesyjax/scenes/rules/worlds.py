"""A detector's uncertainty as a few possible worlds, each of which is one bit of a machine word.

In a world every object is there or not, and has one value of each attribute. So one bitwise
operation tests all worlds, and a rule's probability is the share of them in which it holds.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, UInt

from nesyjax.core.percepts import NamedObjects, image_sizes_of
from nesyjax.errors import InputError
from nesyjax.scenes.graphs.scenes import DETECTED, FAINTEST, check_objects
from nesyjax.scenes.rules import geometry
from nesyjax.scenes.rules.formulas import (
    Among,
    Extreme,
    Has,
    Less,
    Limited,
    Overlaps,
    Related,
    Same,
    Test,
    Within,
    as_text,
)

MAX_OBJECTS = 100  # in a scene, as in COCO's scoring

Bits = UInt[np.ndarray, "*slots scenes"]


def compact_objects(objects: NamedObjects) -> NamedObjects:
    """Checks the objects, sorts them by `slot_order`, and drops the spare slots."""
    presence, centres, boxes, attributes = check_objects(objects)
    presence = np.where(presence >= FAINTEST, presence, 0)
    if (most := (presence >= DETECTED).sum(axis=1).max()) > MAX_OBJECTS:
        raise InputError(f"a scene has {most} objects; the limit is {MAX_OBJECTS}")
    order = slot_order(objects)[:, : np.clip((presence > 0).sum(axis=1).max(), 1, MAX_OBJECTS)]
    rows = np.arange(len(order))[:, None]
    shares = [each[rows, order] for each in attributes[: len(objects.attributes)]]
    return objects._replace(
        presence=presence[rows, order],
        centres=centres[rows, order],
        boxes=np.asarray(boxes, float)[rows, order],
        attributes=tuple(each / each.sum(axis=-1, keepdims=True) for each in shares),
        relations={
            name: edges[rows[..., None], order[:, :, None], order[:, None]]
            for name, edges in objects.relations.items()
        },
    )


def slot_order(objects: NamedObjects) -> np.ndarray:
    """Orders each scene's slots by falling presence and then by position."""
    return np.lexsort((objects.centres[..., 1], objects.centres[..., 0], -objects.presence))


def take_scenes(objects: NamedObjects, rows: Any) -> NamedObjects:
    return objects._replace(
        presence=objects.presence[rows],
        centres=objects.centres[rows],
        boxes=objects.boxes[rows],
        attributes=tuple(each[rows] for each in objects.attributes),
        relations={name: edges[rows] for name, edges in objects.relations.items()},
        image_sizes=image_sizes_of(objects)[rows],
    )


def sharpen_objects(objects: NamedObjects) -> NamedObjects:
    """Squares all odds, which makes the objects more certain.

    Learning counts a scene's uncertainty as part of a miss, so slight uncertainty in every test
    would add up against a long rule that is right.
    """

    def square_odds(shares: np.ndarray) -> np.ndarray:
        return shares**2 / (shares**2 + (1 - shares) ** 2)

    return objects._replace(
        presence=square_odds(objects.presence),
        attributes=tuple(each**2 / (each**2).sum(-1, keepdims=True) for each in objects.attributes),
        relations={name: square_odds(edges) for name, edges in objects.relations.items()},
    )


def round_objects(objects: NamedObjects) -> NamedObjects:
    """Rounds every probability to 0 or 1, which leaves the most likely scene."""
    return objects._replace(
        presence=np.float32(objects.presence >= DETECTED),
        attributes=tuple(
            np.float32(np.arange(each.shape[-1]) == each.argmax(axis=-1)[..., None])
            for each in objects.attributes
        ),
        relations={
            name: np.float32(edges >= DETECTED) for name, edges in objects.relations.items()
        },
    )


class Worlds:
    """The truth of every test in each world of some scenes.

    Sampling is stratified: what has probability p holds in a share p of the worlds, rounded. With
    no `rng` the worlds are fixed, so that a scene's result depends on no other scene.

    Args:
        objects: from `compact_objects`.
        word: an unsigned type, with a world for each bit.
    """

    def __init__(
        self, objects: NamedObjects, word: type[Any], rng: np.random.Generator | None = None
    ) -> None:
        self.objects = objects
        self.word: Any = word
        self.count = np.iinfo(word).bits
        self.everywhere = word(np.iinfo(word).max)
        self.scenes, self.slots = objects.presence.shape
        self._rng = rng
        self._tables: dict[Any, Bits] = {}
        x, y = objects.centres.T
        self.layout = geometry.Layout(x, y, objects.boxes.T, objects.presence.T >= DETECTED)
        self.present = self._sample("presence", objects.presence.T[None])[0]

    def shares(self, bits: Bits) -> Float[np.ndarray, "*slots scenes"]:
        return np.bitwise_count(bits) / np.float32(self.count)

    def table(self, test: Test) -> Bits:
        """Returns a test's bits: `[slots, scenes]` or for two objects `[slots, slots, scenes]`."""
        match test:
            case Has(_, attribute, value):
                if value not in (known := self.objects.vocabulary.get(attribute, ())):
                    return np.zeros_like(self.present)
                return self._values(attribute)[known.index(value)]
            case Among(variable, attribute, values):
                each = (self.table(Has(variable, attribute, value)) for value in values)
                return functools.reduce(np.bitwise_or, each)
            case Less():
                return self._in_all_worlds(self.measure(test) < test.limit)
            case Within():
                return self._in_all_worlds(self.measure(test) <= test.limit)
            case Overlaps():
                return self._in_all_worlds(self.measure(test) >= test.limit)
            case Extreme(_, name):
                own = geometry.EXTREMES[name](self.layout)
                return ~np.bitwise_or.reduce(
                    self._in_all_worlds(own > own[:, None]) & self.present, 1
                )
            case Same(_, attribute, _):
                return self._cache((Same, attribute), lambda: self._same(attribute))
        return self._cache((Related, test.name), lambda: self._relation(test.name))

    @functools.cached_property
    def has_image_sizes(self) -> bool:
        """Whether the image's size is known for every scene that has an object."""
        sized = (image_sizes_of(self.objects) > 0).all(axis=1)
        return bool((sized | ~self.objects.presence.any(axis=1)).all())

    def measure(self, test: Limited) -> Float[np.ndarray, "*slots scenes"]:
        """Returns what a test compares with its limit, for each object or each pair."""
        if isinstance(test, Overlaps):
            return self._cache(Overlaps, lambda: geometry.overlap_percents(self.layout))
        if not test.relative:
            if isinstance(test, Less):
                return geometry.MEASURES[test.measure](self.layout)
            return self.layout.distances
        if not self.has_image_sizes:
            raise InputError(
                f"the test {as_text(test)} needs the size of each image; give every scene a "
                '"width" and a "height", or give NamedObjects its image_sizes'
            )
        sizes = image_sizes_of(self.objects).T.astype(float)
        sizes = np.where(sizes > 0, sizes, 1)  # a scene with no objects needs no size
        if isinstance(test, Less):
            return geometry.percents_of_image(self.layout, test.measure, sizes)
        return self._cache(Within, lambda: geometry.percent_distances(self.layout, sizes))

    def _values(self, attribute: str) -> UInt[np.ndarray, "values slots scenes"]:
        def sample() -> Bits:
            shares = self.objects.attributes[list(self.objects.vocabulary).index(attribute)]
            up_to = self._sample(f"attribute {attribute}", shares.T.cumsum(axis=0))
            up_to[-1] = self.everywhere
            up_to[1:] ^= up_to[:-1].copy()
            return up_to

        return self._cache((Has, attribute), sample)

    def _same(self, attribute: str) -> Bits:
        same = np.zeros((self.slots, *self.present.shape), self.word)
        for value in self._values(attribute) if attribute in self.objects.vocabulary else ():
            if value.any():
                same |= value[:, None] & value
        return same

    def _relation(self, name: str) -> Bits:
        """Tabulates a relation. One of the user's replaces a built-in one of the same name."""
        if name in self.objects.relations:
            edges = np.moveaxis(self.objects.relations[name], 0, -1)
            rows = enumerate(edges)
            return np.stack([self._sample(f"{name} {i}", row[None])[0] for i, row in rows])
        if name in geometry.RELATIONS:
            return self._in_all_worlds(geometry.RELATIONS[name](self.layout))
        return np.zeros((self.slots, *self.present.shape), self.word)

    def _sample(self, what: str, shares: Float[np.ndarray, "n slots scenes"]) -> Bits:
        """Sets the first worlds of each slot's own order, so that larger shares include smaller."""
        offsets: Any = 0.5
        if self._rng is None:
            masks = _fixed_prefix_masks(what, self.word)[: self.slots, None]
        else:
            masks = _prefix_masks(self._rng, (self.slots, self.scenes), self.word)
            offsets = self._rng.random((self.slots, self.scenes))
        counts = (shares.astype(float) * self.count + offsets).astype(int).clip(0, self.count)
        return np.take_along_axis(masks[None], counts[..., None], axis=-1)[..., 0]

    def _in_all_worlds(self, truth: np.ndarray) -> Bits:
        return truth * self.everywhere

    def _cache(self, key: Any, compute: Any) -> Bits:
        if key not in self._tables:
            self._tables[key] = np.ascontiguousarray(compute())
        return self._tables[key]


def _prefix_masks(rng: np.random.Generator, shape: tuple[int, ...], word: type[Any]) -> np.ndarray:
    """Returns, at `[..., n]`, the bits of the first n worlds of a random order."""
    bits = word(1) << rng.random((*shape, np.iinfo(word).bits)).argsort(axis=-1).astype(word)
    return np.concatenate([np.zeros((*shape, 1), word), bits.cumsum(axis=-1, dtype=word)], axis=-1)


@functools.lru_cache(maxsize=1024)
def _fixed_prefix_masks(what: str, word: type[Any]) -> np.ndarray:
    seed = list(what.encode(errors="replace"))
    return _prefix_masks(np.random.default_rng(seed), (MAX_OBJECTS,), word)
