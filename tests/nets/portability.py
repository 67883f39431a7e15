import jax
import numpy as np


def assert_exports_and_traces_in_x64(module, variables, shape):
    """Symbolic sizes and clashing dtypes both fail in tracing, so nothing is compiled."""
    apply = jax.jit(module.apply)
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *shape), np.float32)
    assert jax.export.export(apply)(variables, batch).out_avals[0].shape[0] == batch.shape[0]
    with jax.enable_x64():
        gradient = jax.grad(lambda x, variables: apply(variables, x).sum())
        assert jax.eval_shape(gradient, np.zeros((2, *shape)), variables).dtype == np.float64
