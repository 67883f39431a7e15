"""From pixels to frozen features and objects."""

from nesyjax.scenes.detectors.detector import DetectorConfig
from nesyjax.scenes.detectors.inference import Perception, perceive
from nesyjax.scenes.detectors.pretraining import Pretraining, pretrain
from nesyjax.scenes.detectors.storage import perception_from_arrays, perception_to_arrays

__all__ = [
    "DetectorConfig",
    "Perception",
    "Pretraining",
    "perceive",
    "perception_from_arrays",
    "perception_to_arrays",
    "pretrain",
]
