"""Object detectors, which turn images into frozen features and objects."""
