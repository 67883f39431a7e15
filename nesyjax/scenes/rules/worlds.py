"""A detector's doubt as a few possible worlds, each of which is one bit of a machine word.

In a world every object is there or not, and has one value of each attribute. So one bitwise
operation tests all worlds, and a rule's probability is the share of them in which it holds.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, UInt

from nesyjax.core.percepts import NamedObjects
from nesyjax.errors import InputError
from nesyjax.scenes.graphs.scenes import checked_objects
from nesyjax.scenes.rules import geometry
from nesyjax.scenes.rules.formulas import Extreme, Has, Less, Related, Same, Test, Within

MAX_OBJECTS = 100  # in a scene, as in COCO's scoring
_FAINTEST = 0.02  # a slot with less presence is empty

Bits = UInt[np.ndarray, "*slots scenes"]


def compacted_objects(objects: NamedObjects) -> NamedObjects:
    """Checked, with the surest first, in an order that ignores the slots', and no spare slots."""
    presence, centres, boxes, attributes = checked_objects(objects)
    presence = np.where(presence >= _FAINTEST, presence, 0)
    if (most := (presence >= 0.5).sum(axis=1).max()) > MAX_OBJECTS:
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
    return np.lexsort((objects.centres[..., 1], objects.centres[..., 0], -objects.presence))


def scenes_of(objects: NamedObjects, rows: Any) -> NamedObjects:
    return objects._replace(
        presence=objects.presence[rows],
        centres=objects.centres[rows],
        boxes=objects.boxes[rows],
        attributes=tuple(each[rows] for each in objects.attributes),
        relations={name: edges[rows] for name, edges in objects.relations.items()},
    )


def sharpened(objects: NamedObjects) -> NamedObjects:
    """With all odds squared. Learning counts a scene's doubt as a share of a miss, so slight doubt
    of every test would add up against a long rule that is right.
    """

    def squared(shares: np.ndarray) -> np.ndarray:
        return shares**2 / (shares**2 + (1 - shares) ** 2)

    return objects._replace(
        presence=squared(objects.presence),
        attributes=tuple(each**2 / (each**2).sum(-1, keepdims=True) for each in objects.attributes),
        relations={name: squared(edges) for name, edges in objects.relations.items()},
    )


def likeliest(objects: NamedObjects) -> NamedObjects:
    """With no doubt left."""
    return objects._replace(
        presence=np.float32(objects.presence >= 0.5),
        attributes=tuple(
            np.float32(np.arange(each.shape[-1]) == each.argmax(axis=-1)[..., None])
            for each in objects.attributes
        ),
        relations={name: np.float32(edges >= 0.5) for name, edges in objects.relations.items()},
    )


class Worlds:
    """The truth of every test in each world of some scenes.

    Sampling is stratified: what has probability p holds in a share p of the worlds, rounded. With
    no `rng` the worlds are fixed, so that a scene's result depends on no other scene.

    Args:
        objects: from `compacted_objects`.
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
        self.layout = geometry.Layout(x, y, objects.boxes.T, objects.presence.T >= 0.5)
        self.present = self._drawn("presence", objects.presence.T[None])[0]

    def shares(self, bits: Bits) -> Float[np.ndarray, "*slots scenes"]:
        return np.bitwise_count(bits) / np.float32(self.count)

    def table(self, test: Test) -> Bits:
        """`[slots, scenes]`, or for a test of two objects `[slots, slots, scenes]`."""
        match test:
            case Has(_, attribute, value):
                if value not in (values := self.objects.vocabulary.get(attribute, ())):
                    return np.zeros_like(self.present)
                return self._values(attribute)[values.index(value)]
            case Less(_, measure, limit):
                return self._certain(getattr(self.layout, measure) < limit)
            case Within(_, limit, _):
                return self._certain(self.layout.distances <= limit)
            case Extreme(_, name):
                own = geometry.EXTREMES[name](self.layout)
                return ~np.bitwise_or.reduce(self._certain(own > own[:, None]) & self.present, 1)
            case Same(_, attribute, _):
                return self._once((Same, attribute), lambda: self._same(attribute))
        return self._once((Related, test.name), lambda: self._related(test.name))

    def _values(self, attribute: str) -> UInt[np.ndarray, "values slots scenes"]:
        def drawn() -> Bits:
            shares = self.objects.attributes[list(self.objects.vocabulary).index(attribute)]
            up_to = self._drawn(f"attribute {attribute}", shares.T.cumsum(axis=0))
            up_to[-1] = self.everywhere
            up_to[1:] ^= up_to[:-1].copy()
            return up_to

        return self._once((Has, attribute), drawn)

    def _same(self, attribute: str) -> Bits:
        same = np.zeros((self.slots, *self.present.shape), self.word)
        for value in self._values(attribute) if attribute in self.objects.vocabulary else ():
            if value.any():
                same |= value[:, None] & value
        return same

    def _related(self, name: str) -> Bits:
        """A relation of the user's takes the place of a built-in one of the same name."""
        if name in self.objects.relations:
            edges = np.moveaxis(self.objects.relations[name], 0, -1)
            rows = enumerate(edges)
            return np.stack([self._drawn(f"{name} {i}", row[None])[0] for i, row in rows])
        if name in geometry.RELATIONS:
            return self._certain(geometry.RELATIONS[name](self.layout))
        return np.zeros((self.slots, *self.present.shape), self.word)

    def _drawn(self, what: str, shares: Float[np.ndarray, "n slots scenes"]) -> Bits:
        """The first worlds of an order that each slot has, so that shares are nested."""
        offsets: Any = 0.5
        if self._rng is None:
            firsts = _fixed_firsts(what, self.word)[: self.slots, None]
        else:
            firsts = _firsts(self._rng, (self.slots, self.scenes), self.word)
            offsets = self._rng.random((self.slots, self.scenes))
        counts = (shares.astype(float) * self.count + offsets).astype(int).clip(0, self.count)
        return np.take_along_axis(firsts[None], counts[..., None], axis=-1)[..., 0]

    def _certain(self, truth: np.ndarray) -> Bits:
        return truth * self.everywhere

    def _once(self, key: Any, compute: Any) -> Bits:
        if key not in self._tables:
            self._tables[key] = np.ascontiguousarray(compute())
        return self._tables[key]


def _firsts(rng: np.random.Generator, shape: tuple[int, ...], word: type[Any]) -> np.ndarray:
    """At `[..., n]`, the first n worlds of a random order."""
    bits = word(1) << rng.random((*shape, np.iinfo(word).bits)).argsort(axis=-1).astype(word)
    return np.concatenate([np.zeros((*shape, 1), word), bits.cumsum(axis=-1, dtype=word)], axis=-1)


@functools.lru_cache(maxsize=1024)
def _fixed_firsts(what: str, word: type[Any]) -> np.ndarray:
    seed = list(what.encode(errors="replace"))
    return _firsts(np.random.default_rng(seed), (MAX_OBJECTS,), word)
