"""Streams of tasks, file readers and scene generators."""
