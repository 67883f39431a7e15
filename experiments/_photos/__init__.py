"""Concepts about the objects in photographs, for `photo_rules`."""
