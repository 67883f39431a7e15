"""Learners whose classes are rules over scenes."""
