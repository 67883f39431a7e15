import jax
import numpy as np


def assert_exports_and_runs_in_x64(module, variables, x):
    """Both give the plain result. The gradient in x64 is only traced, where dtypes would clash."""
    apply = jax.jit(lambda x: module.apply(variables, x))
    expected = apply(x)
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *x.shape[1:]), x.dtype)
    exported = jax.export.export(apply)(batch)
    np.testing.assert_allclose(exported.call(x[:2]), expected[:2], rtol=1e-3, atol=1e-4)
    with jax.enable_x64():
        np.testing.assert_allclose(apply(x.astype(np.float64)), expected, rtol=1e-3, atol=1e-4)
        for given in (x, x.astype(np.float64)):
            assert jax.eval_shape(jax.grad(lambda x: apply(x).sum()), given).dtype == given.dtype
