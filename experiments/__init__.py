"""The experiments: run one with `python -m experiments.NAME`."""

from nesyjax.core.process import let_blas_threads_sleep

let_blas_threads_sleep()  # here, since every experiment begins by importing NumPy
