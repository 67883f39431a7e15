"""Streams of tasks, and splits of data into them."""
