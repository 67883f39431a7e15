"""The feature map that suits each kind of data."""

import math

from nesyjax.core.records import Kind
from nesyjax.features.convolutions import series_features
from nesyjax.features.feature_map import FeatureMap
from nesyjax.features.fourier import table_features
from nesyjax.features.patches import image_features
from nesyjax.features.vectors import embedding_features

_USUAL_WIDTH = 4096  # the most whose sums stay under 50 MB
_WIDTH_PER_COLUMN = 256  # few columns leave less to resolve
_LEAST_WIDTH = 1024
_EMBEDDING_WIDTH = 11_264  # accuracy still grows, but solving would soon take over 4 GB
_WIDTH_PER_DIMENSION = 64


def feature_map_for(
    shape: tuple[int, ...], kind: Kind, width: int | None, embedding: bool = False
) -> FeatureMap:
    """Returns the map for examples of this shape and kind, with `width` features or its usual."""
    if embedding:
        by_dimensions = _WIDTH_PER_DIMENSION * math.prod(shape)
        return embedding_features(shape, width or min(by_dimensions, _EMBEDDING_WIDTH))
    if kind == "series" and len(shape) in (1, 2):
        return series_features(shape, width or _USUAL_WIDTH)
    if kind == "image" and len(shape) in (2, 3):
        return image_features(shape, width or _USUAL_WIDTH)
    by_columns = max(_WIDTH_PER_COLUMN * math.prod(shape), _LEAST_WIDTH)
    return table_features(shape, width or min(by_columns, _USUAL_WIDTH))
