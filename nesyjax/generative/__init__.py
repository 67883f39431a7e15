"""Compact generative models of classes, and the fixed features that they describe."""
