"""Batching, compiling, devices and the process."""
