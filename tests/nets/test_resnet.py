import flax.linen as nn
import jax
import numpy as np
import pytest

from nesyjax.nets.resnet import _conv


@pytest.mark.parametrize(
    ("shape", "side", "stride"),
    [
        ((1, 1), 3, 1),
        ((2, 2), 3, 2),
        ((1, 5), 3, 2),
        ((3, 2), 1, 2),
        ((4, 4), 3, 1),
        ((4, 4), 7, 2),
    ],
)
def test_maps_smaller_than_the_kernel_are_convolved_as_flax_does(shape, side, stride):
    x = np.random.default_rng(0).normal(size=(2, *shape, 3)).astype(np.float32)
    plain = nn.Conv(5, (side, side), stride, side // 2, use_bias=False)
    with jax.default_matmul_precision("highest"):
        expected, variables = jax.jit(plain.init_with_output)(jax.random.key(0), x)
        found = jax.jit(_conv(5, side, stride).apply)(variables, x)
    np.testing.assert_allclose(found, expected, atol=1e-5)
