import functools

import jax
import numpy as np
import pytest

from nesyjax.nets.mlp import MLP


def plain(params, x):
    for layer in params["params"].values():
        x = jax.nn.relu(x @ layer["kernel"] + layer["bias"])
    return x


DERIVATIVES = {
    "reverse": lambda loss: jax.grad(loss, (0, 1)),
    "forward": lambda loss: lambda *given: jax.jvp(loss, given, given),
    "inputs alone": lambda loss: lambda p, x: jax.jvp(lambda x: loss(p, x), (x,), (x,)),
    "vmapped": lambda loss: (
        lambda p, x: jax.vmap(jax.grad(loss), (None, 0))(p, x.reshape(2, 20, -1))
    ),
    "second": lambda loss: lambda *given: jax.jvp(jax.grad(loss), given, given),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_layers_whose_rows_are_padded_have_the_plain_derivatives(derivative, dtype):
    x = np.random.default_rng(0).normal(size=(40, 512)).astype(dtype)
    network = MLP((256, 5))
    params = jax.jit(network.init)(jax.random.key(0), x)
    with jax.default_matmul_precision("highest"):
        ours, theirs = (
            jax.jit(DERIVATIVES[derivative](lambda *both, f=f: (f(*both) ** 2).sum()))(params, x)
            for f in (network.apply, plain)
        )
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=2e-3, atol=1e-3), ours, theirs)


def test_the_gradient_of_a_batch_that_is_sharded_explicitly():
    x = np.random.default_rng(0).normal(size=(40, 256)).astype(np.float32)
    params = jax.jit(MLP((8,)).init)(jax.random.key(0), x)
    with jax.set_mesh(jax.make_mesh((1,), ("examples",), (jax.sharding.AxisType.Explicit,))):
        given = jax.device_put(params, jax.P()), jax.device_put(x, jax.P("examples"))
        ours, theirs = (
            jax.jit(jax.grad(lambda *both, f=f: f(*both).sum()))(*given)
            for f in (MLP((8,)).apply, plain)
        )
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=2e-3, atol=1e-3), ours, theirs)
