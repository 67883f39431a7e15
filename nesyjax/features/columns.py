"""Which values of an input share a scale."""

import numpy as np

from nesyjax.core.records import Kind


def scaled_columns(shape: tuple[int, ...], kind: Kind) -> int:
    """Each column of a table and each channel of a series has a scale; anything else has one."""
    return shape[-1] if len(shape) == {"vector": 1, "series": 2}.get(kind) else 1


def is_table(shape: tuple[int, ...], kind: Kind) -> bool:
    return kind == "vector" and len(shape) == 1


def extremes(x: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """Each example's lowest and highest value in each scaled column."""
    if is_table(x.shape[1:], kind):
        return x, x
    values = x.reshape(len(x), -1, scaled_columns(x.shape[1:], kind))
    return values.min(axis=1), values.max(axis=1)
