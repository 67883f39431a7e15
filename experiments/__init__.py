"""The experiments: run one with `python -m experiments.NAME`."""
