"""Continual learning in JAX."""
