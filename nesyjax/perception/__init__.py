"""From pixels to frozen features and objects."""

from nesyjax.perception.detector import DetectorConfig
from nesyjax.perception.inference import Perception, perceive
from nesyjax.perception.pretraining import Pretraining, pretrain
from nesyjax.perception.storage import perception_from_arrays, perception_to_arrays

__all__ = [
    "DetectorConfig",
    "Perception",
    "Pretraining",
    "perceive",
    "perception_from_arrays",
    "perception_to_arrays",
    "pretrain",
]
