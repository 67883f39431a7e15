"""Cuts crowded scenes down to their surest objects, for methods that can match only a few."""

import numpy as np

from nesyjax.core.percepts import Objects
from nesyjax.scenes.graphs.scenes import DETECTED


def keep_surest(objects: Objects, most: int) -> Objects:
    """Keeps the `most` surest objects of each scene that has more.

    Objects that are as sure as the last of those stay too, so no annotation is dropped by chance.
    """
    presence = np.asarray(objects.presence)
    crowded = (presence >= DETECTED).sum(axis=1, keepdims=True) > most
    if not crowded.any():
        return objects
    least = np.sort(presence, axis=1)[:, -most, None]
    return objects._replace(presence=np.where(crowded & (presence < least), 0, presence))
