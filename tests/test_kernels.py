"""Each public kernel under the transformations that docs/api.md claims for it."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nesyjax as nj
from tests.toys import KEY

X = np.float32(np.random.default_rng(0).normal(size=(6, 4)))
Y = np.arange(6) % 3
OPTIMISER = optax.sgd(0.1)
CLASSIFIER = nj.Classifier(nj.MLP((5,)), 3)
ELBO = {"model": nj.Variational(CLASSIFIER), "prior": nj.Gaussians(0.0, 0.3), "kl_scale": 0.01}
REASONER = nj.Reasoner(CLASSIFIER, 2)


@functools.cache
def train_state(model):
    with jax.ensure_compile_time_eval():
        params = model.init(KEY, X)["params"]
        return nj.TrainState(params, OPTIMISER.init(params))


def batch(x):
    return nj.ReasonerBatch(x, Y, np.ones((6, 2), np.float32))


def draws(x):
    return jax.nn.softmax(x.reshape(4, 2, 3))


# Each as a function of one array shaped like X.
KERNELS = {
    "kl_divergence": lambda x: nj.kl_divergence(nj.Gaussians(x, 1 + x**2), nj.Gaussians(0.0, 1.0)),
    "elbo_loss": lambda x: nj.elbo_loss(KEY, train_state(ELBO["model"]).params, x, Y, **ELBO),
    "elbo_step": lambda x: nj.elbo_step(
        KEY, train_state(ELBO["model"]), x, Y, optimiser=OPTIMISER, **ELBO
    ),
    "reasoner_loss": lambda x: nj.reasoner_loss(
        KEY, train_state(REASONER).params, batch(x), model=REASONER
    ),
    "reasoner_step": lambda x: nj.reasoner_step(
        KEY, train_state(REASONER), batch(x), optimiser=OPTIMISER, model=REASONER
    ),
    "predictive_variance": lambda x: nj.predictive_variance(draws(x)),
    "predictive_entropy": lambda x: nj.predictive_entropy(draws(x)),
    "mutual_information": lambda x: nj.mutual_information(draws(x)),
    "fit_mixture": lambda x: nj.fit_mixture(
        x.ravel(), nj.Components(*np.float32([[0.5, 0.5], [-1, 1], [1, 1]])), iterations=5
    ),
    "merge_weight": lambda x: nj.merge_weight(
        KEY, nj.Gaussians(x[0], 0.3 + x[1] ** 2), jnp.ones(4)
    ),
}


def documented(transformation):
    """The kernels that the table in docs/api.md marks for a transformation."""
    text = (Path(__file__).parents[1] / "docs/api.md").read_text().split("## Kernels")[1]
    table = [line.split("|")[1:-1] for line in text.split("\n## ")[0].splitlines() if "|" in line]
    column = [cell.strip(" `") for cell in table[0]].index(transformation)
    return [row[0].strip(" `").split("(")[0] for row in table[2:] if row[column].strip() == "yes"]


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def assert_close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-5), a, b)


def test_the_docs_list_every_kernel():
    assert sorted(documented("jit")) == sorted(KERNELS)


@pytest.mark.parametrize("name", documented("jit"))
@pytest.mark.slow
def test_jit_changes_nothing(name):
    assert_close(jax.jit(KERNELS[name])(X), KERNELS[name](jnp.asarray(X)))


@pytest.mark.parametrize("name", documented("vmap"))
def test_vmap_equals_a_loop(name):
    inputs, kernel = np.stack([X, X[::-1] / 2]), jax.jit(KERNELS[name])
    looped = jax.tree.map(lambda *parts: np.stack(parts), *map(kernel, inputs))
    assert_close(jax.jit(jax.vmap(kernel))(inputs), looped)


@pytest.mark.parametrize("name", documented("grad"))
@pytest.mark.slow
def test_grad_equals_finite_differences(name):
    total = jax.jit(lambda x: sum(leaf.sum() for leaf in jax.tree.leaves(KERNELS[name](x))))
    steps = 2e-3 * np.eye(X.size, dtype=np.float32).reshape(-1, *X.shape)
    numeric = [(total(X + step) - total(X - step)) / 4e-3 for step in steps]
    np.testing.assert_allclose(jax.jit(jax.grad(total))(X).ravel(), numeric, rtol=0.05, atol=5e-3)


@pytest.mark.parametrize("name", KERNELS)
def test_lowers_for_accelerators(name):
    flat = jax.jit(lambda x: jax.tree.leaves(KERNELS[name](x)))
    exported = jax.export.export(flat, platforms=["cuda", "tpu"])(X)
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()
