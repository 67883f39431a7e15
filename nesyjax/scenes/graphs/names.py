"""The names of attributes, values and relations, which grow as tasks bring more."""

from typing import NamedTuple

import numpy as np

from nesyjax.core.percepts import (
    UNSTATED,
    NamedObjects,
    Objects,
    Vocabulary,
    image_sizes_of,
    relations_of,
)
from nesyjax.errors import InputError


class Names(NamedTuple):
    """The attributes, values and relations that rules may use, beside the built-in relations."""

    vocabulary: Vocabulary
    relations: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: list) -> "Names":
        vocabulary, relations = stored
        return cls({name: tuple(own) for name, own in vocabulary.items()}, tuple(relations))


def extend_names(known: Names | None, objects: Objects) -> Names:
    """Appends the objects' new names. Unnamed objects take the known names, or else numbers."""
    unstated = dict.fromkeys(known.vocabulary if known else (), (UNSTATED,))
    stated = unstated | _vocabulary_of(objects, known)
    return join_names(known, Names(stated, tuple(relations_of(objects))))


def join_names(known: Names | None, more: Names) -> Names:
    """Appends the names that are new, so that the known ones keep their places."""
    vocabulary = dict(known.vocabulary) if known else {}
    for name, values in more.vocabulary.items():
        vocabulary[name] = tuple(dict.fromkeys((*vocabulary.get(name, ()), *values)))
    relations = (*(known.relations if known else ()), *more.relations)
    return Names(vocabulary, tuple(dict.fromkeys(relations)))


def align_names(objects: Objects, known: Names | None) -> NamedObjects:
    """Orders the objects' values as `extend_names` does. An attribute they lack is `UNSTATED`."""
    names = extend_names(known, objects)
    own = _vocabulary_of(objects, known)
    given = dict(zip(own, objects.attributes, strict=True))
    slots = objects.presence.shape

    def shares(name: str, values: tuple[str, ...]) -> np.ndarray:
        if name not in own:
            return np.tile(np.float16(np.equal(values, UNSTATED)), (*slots, 1))
        if own[name] == values:
            return given[name]
        wide = np.zeros((*slots, len(values)), given[name].dtype)
        wide[..., list(map(values.index, own[name]))] = given[name]
        return wide

    unrelated = np.broadcast_to(np.float16(0), (*slots, slots[1]))
    return NamedObjects(
        *objects[:3],
        tuple(shares(*each) for each in names.vocabulary.items()),  # type: ignore[call-arg]
        vocabulary=names.vocabulary,
        relations={name: relations_of(objects).get(name, unrelated) for name in names.relations},
        image_sizes=image_sizes_of(objects),
    )


def _vocabulary_of(objects: Objects, known: Names | None) -> Vocabulary:
    if isinstance(objects, NamedObjects) and (objects.vocabulary or not objects.attributes):
        return objects.vocabulary
    sizes = list(objects.attribute_sizes)
    if known is None:
        return {f"attribute{i}": tuple(map(str, range(size))) for i, size in enumerate(sizes)}
    if sizes != (first := list(map(len, known.vocabulary.values()))):
        raise InputError(
            f"the objects' attributes have {sizes} values; the first task's had {first}"
        )
    return known.vocabulary
