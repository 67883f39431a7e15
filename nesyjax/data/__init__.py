"""Readers of files, streams of tasks, and the benchmarks' data sets."""
