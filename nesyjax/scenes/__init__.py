"""Scenes of objects: detectors, scene graphs and rules."""
