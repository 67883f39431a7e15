import functools
import subprocess
import sys

import jax
import numpy as np
import pytest

from nesyjax.nets.backbone import Backbone, ConvNet
from nesyjax.nets.resnet import ResNet
from tests.nets.portability import assert_exports_and_traces_in_x64


@pytest.mark.parametrize("size", [(13, 10, 3), (9, 11, 1), (8, 13, 4), (4, 1, 2), (8, 8, 6)])
def test_the_backbone_is_two_plain_strided_convolutions(size):
    x = np.random.default_rng(0).random((2, *size), np.float32)
    params = jax.jit(Backbone().init)(jax.random.key(0), x)
    found = jax.jit(Backbone().apply)(params, x)
    for layer, before in zip(params["params"].values(), (1, 2), strict=True):
        padded = np.pad(x, [(0, 0), (before, 4 - before), (before, 4 - before), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))[:, ::2, ::2]
        x = np.maximum(np.einsum("nyxcij,ijco->nyxo", windows, layer["kernel"]) + layer["bias"], 0)
    np.testing.assert_allclose(found, x, atol=5e-3)


def test_its_gradient_is_that_of_the_plain_convolution():
    x = np.random.default_rng(0).random((2, 13, 10, 3), np.float32)
    params = jax.jit(Backbone().init)(jax.random.key(0), x)

    def plain(params, x):
        for layer, before in zip(params["params"].values(), (1, 2), strict=True):
            layout, padding = ("NHWC", "HWIO", "NHWC"), [(before, 4 - before)] * 2
            x = jax.lax.conv_general_dilated(
                x, layer["kernel"], (2, 2), padding, None, None, layout
            )
            x = jax.nn.relu(x + layer["bias"])
        return x

    ours, theirs = (
        jax.jit(jax.grad(lambda *both, f=f: f(*both).sum(), (0, 1)))(params, x)
        for f in (Backbone().apply, plain)
    )
    np.testing.assert_allclose(ours[1], theirs[1], atol=5e-3)
    close = functools.partial(np.testing.assert_allclose, rtol=5e-3, atol=5e-3)
    jax.tree.map(close, ours[0], theirs[0])  # the weights' gradients are sums over all pixels


@pytest.mark.parametrize("size", [(64, 64), (120, 160), (17, 18), (19, 21)])
def test_backbone_has_one_output_for_each_cell(size):
    images = np.zeros((1, *size, 3), np.float32)
    maps, _ = jax.eval_shape(Backbone().init_with_output, jax.random.key(0), images)
    assert maps.shape == (1, -(-size[0] // 4), -(-size[1] // 4), 32)


@pytest.mark.parametrize("module", [ConvNet((4,)), ResNet((2, 2, 2), 1)])
def test_image_networks_export_for_any_batch_size_and_trace_in_x64(module):
    shapes = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 8, 7, 3), np.float32))
    assert_exports_and_traces_in_x64(module, shapes, (8, 7, 3))


ON_A_MESH = """
import jax, numpy as np
from nesyjax.nets.backbone import Backbone

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
x = np.random.default_rng(0).random((4, 9, 8, 3), np.float32)
params = jax.device_get(jax.jit(Backbone().init)(jax.random.key(0), x))
run = jax.jit(jax.value_and_grad(lambda *both: Backbone().apply(*both).sum(), (0, 1)))
expected = jax.tree.leaves(run(params, x))
with jax.set_mesh(jax.make_mesh((2,), ("d",))):
    for spec in (jax.P(), jax.P("d")):
        found = jax.tree.leaves(run(params, jax.device_put(x, spec)))
        assert found[-1].sharding.is_fully_replicated == (spec == jax.P())
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
"""


@pytest.mark.slow
def test_a_mesh_changes_neither_the_value_nor_the_gradient():
    result = subprocess.run([sys.executable, "-c", ON_A_MESH], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
