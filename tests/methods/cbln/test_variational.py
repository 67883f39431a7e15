import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from nesyjax import Gaussians, InputError, Variational, elbo_loss, kl_divergence
from nesyjax.methods.cbln.predictive import MEASURES
from tests.toys import KEY

means, deviations = st.floats(-3, 3), st.floats(0.05, 3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(means, deviations, means, deviations)
def test_kl_has_its_closed_form(mq, sq, mp, sp):
    expected = np.log(sp / sq) + (sq**2 + (mq - mp) ** 2) / (2 * sp**2) - 0.5
    found = kl_divergence(Gaussians(*np.float32([mq, sq])), Gaussians(*np.float32([mp, sp])))
    assert float(found) == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_kl_equals_its_integral():
    q, p = stats.norm(0.4, 0.3), stats.norm(-0.2, 1.5)
    expected = integrate.quad(lambda w: q.pdf(w) * (q.logpdf(w) - p.logpdf(w)), -4, 4)[0]
    assert kl_divergence(Gaussians(0.4, 0.3), Gaussians(-0.2, 1.5)) == pytest.approx(expected, 1e-5)


def dense(rho):
    model, x = Variational(nn.Dense(3), rho), np.float32([[1, 2], [0, -1]])
    return model, model.init(KEY, x)["params"], x


def test_a_variational_layer_has_the_moments_of_its_gaussians():
    model, params, x = dense(-1.0)
    draw = jax.vmap(lambda key: model.apply({"params": params}, x, rngs={"weights": key}))
    outputs = draw(jax.random.split(KEY, 20_000))
    variance = np.log1p(np.exp(-1.0)) ** 2 * ((x**2).sum(axis=1, keepdims=True) + 1)
    np.testing.assert_allclose(outputs.mean(axis=0), x @ params["mean"]["kernel"], atol=0.03)
    np.testing.assert_allclose(outputs.var(axis=0), np.tile(variance, 3), rtol=0.05)


def test_the_loss_is_the_negated_evidence_bound():
    model, params, x = dense(-12.0)  # so narrow that a draw is the mean
    kernel, deviation = np.float64(params["mean"]["kernel"]), np.log1p(np.exp(-12.0)) + 1e-8
    likelihood = special.log_softmax(x @ kernel, axis=1)[[0, 1], [2, 0]].mean()
    kl = 9 * (np.log(0.5 / deviation) - 0.5) + (kernel**2).sum() / (2 * 0.5**2)
    terms = {"model": model, "prior": Gaussians(0.0, 0.5), "kl_scale": 0.01}
    loss = elbo_loss(KEY, params, x, np.array([2, 0]), **terms)
    assert loss == pytest.approx(0.01 * kl - likelihood, rel=1e-4)


def test_other_likelihoods_are_their_log_densities():
    model, params, x = dense(-12.0)
    y, outputs = np.float32([[0.5, 1, 2], [-1, 0.25, 0]]), x @ params["mean"]["kernel"]
    terms = {"model": model, "prior": Gaussians(0.0, 0.5), "kl_scale": 0.0}

    def laplace(outputs, y):
        return jax.scipy.stats.laplace.logpdf(y, outputs).sum(axis=1)

    for likelihood, reference in (("gaussian", stats.norm), (laplace, stats.laplace)):
        expected = -reference(outputs).logpdf(y).sum(axis=1).mean()
        found = elbo_loss(KEY, params, x, y, likelihood=likelihood, **terms)
        assert found == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match='for fractional targets pass likelihood="gaussian"'):
        elbo_loss(KEY, params, x, y[:, 0], **terms)
    with pytest.raises(InputError, match="does not suit outputs of shape"):
        elbo_loss(KEY, params, x, y[:, 0], likelihood="gaussian", **terms)


@pytest.mark.parametrize(("rho", "mean"), [(-100, 0), (100, 0), (-3, 1e6), (-100, -1e6)])
def test_extreme_weights_give_finite_losses_and_gradients(rho, mean):
    model, params, x = dense(float(rho))
    params["mean"] = jax.tree.map(lambda value: value + mean, params["mean"])
    terms = {"model": model, "prior": Gaussians(0.0, 0.1), "kl_scale": 1e-3}
    result = jax.value_and_grad(elbo_loss, 1)(KEY, params, x, np.array([2, 0]), **terms)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


def test_uncertainty_measures_match_scipy():
    p = np.random.default_rng(0).dirichlet([0.3] * 4, size=(50, 7))
    entropy = stats.entropy(p.mean(axis=0), axis=-1)
    expected = {
        "variance": [p[:, i, p[:, i].mean(axis=0).argmax()].var() for i in range(7)],
        "entropy": entropy,
        "mutual_information": entropy - stats.entropy(p, axis=-1).mean(axis=0),
    }
    for name, measure in MEASURES.items():
        np.testing.assert_allclose(measure(p), expected[name], rtol=1e-4)


def test_draws_that_agree_hold_no_mutual_information():
    agreeing, opposed = np.full((2, 1, 2), 0.5), np.eye(2)[:, None]
    assert MEASURES["mutual_information"](agreeing)[0] == pytest.approx(0, abs=1e-6)
    assert MEASURES["mutual_information"](opposed)[0] == pytest.approx(np.log(2))
