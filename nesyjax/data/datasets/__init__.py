"""The benchmarks, as streams."""
