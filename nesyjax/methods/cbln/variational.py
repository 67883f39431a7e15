"""Variational layers and the step that trains them."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from nesyjax.core.records import Key
from nesyjax.errors import InputError
from nesyjax.methods.cbln.gaussians import Gaussians, deviation_of, kl_divergence, sample
from nesyjax.nets.classifier import cross_entropy
from nesyjax.training.loop import TrainState, apply_gradients


class Variational(nn.Module):
    """Any flax layer or network, with an independent Gaussian for each weight and bias.

    Its parameters are "mean" and "rho", each shaped like the layer's own, and a deviation is
    softplus(rho). Each call draws one set of weights from the "weights" random stream.
    """

    layer: nn.Module
    initial_rho: float = -4.0

    @nn.compact
    def __call__(self, x: Array, **options: Any) -> Any:
        layer = self.layer.clone(parent=None, _deep_clone=True, _reset_names=True)
        mean = self.param("mean", lambda key: _only_params(layer.init(key, x)))
        rho = self.param(
            "rho", lambda _: jax.tree.map(lambda m: jnp.full_like(m, self.initial_rho), mean)
        )
        noise_key, dropout_key = jax.random.split(self.make_rng("weights"))
        flat_weights = sample(noise_key, posterior_of({"mean": mean, "rho": rho}))
        weights = ravel_pytree(mean)[1](flat_weights)
        return layer.apply({"params": weights}, x, rngs={"dropout": dropout_key}, **options)


def _only_params(variables: Any) -> Any:
    if running := sorted(set(variables) - {"params"}):
        raise InputError(
            f"a Variational layer keeps no {running[0]}; use GroupNorm or LayerNorm in it, or give "
            "the network to a learner such as cbln, which does"
        )
    return variables["params"]


class _FirstKey(nn.Module):
    def __call__(self) -> Key:
        return self.make_rng("any")


def layer_key(key: Key) -> Any:
    """The key that a `Variational` layer takes from a random stream that starts at `key`."""
    return _FirstKey().apply({}, rngs={"any": key})


def posterior_of(params: Any) -> Gaussians:
    """The Gaussians of a `Variational` layer, as flat vectors."""
    return Gaussians(ravel_pytree(params["mean"])[0], deviation_of(ravel_pytree(params["rho"])[0]))


def elbo_loss(
    key: Key,
    params: Any,
    x: Float[Array, "batch ..."],
    y: Int[Array, " batch"],
    *,
    model: Variational,
    prior: Gaussians,
    kl_scale: Float[ArrayLike, "..."],
    allowed: Bool[ArrayLike, "..."] = True,
    **options: Any,
) -> Float[Array, ""]:
    """The negated evidence bound for one draw of the weights.

    loss = mean(−log p(y | x, w)) + Σ kl_scale · KL(q ‖ prior), with w drawn from q.

    Eq. 1 of Li et al. has the opposite sign, as a bound to maximise; its scale is λ / (2N).

    Args:
        key: for the draw.
        params: of `model`.
        x: inputs.
        y: for each input, the index of the right output.
        model: gives logits.
        prior: scalars, or one Gaussian for each weight.
        kl_scale: a scalar, or one for each weight.
        allowed: the outputs that take part in the softmax.
        **options: for the model's layer, such as `train=True`.
    """
    logits: Any = model.apply({"params": params}, x, rngs={"weights": key}, **options)
    complexity = jnp.sum(kl_scale * kl_divergence(posterior_of(params), prior))
    return cross_entropy(logits, y, jnp.asarray(allowed)) + complexity


def elbo_step(
    key: Key,
    trainee: TrainState,
    x: Float[Array, "batch ..."],
    y: Int[Array, " batch"],
    *,
    optimiser: optax.GradientTransformation,
    **terms: Any,
) -> tuple[TrainState, Float[Array, ""]]:
    """One gradient step on `elbo_loss`, which takes `terms`. Returns the loss before the step."""
    loss, gradient = jax.value_and_grad(elbo_loss, 1)(key, trainee.params, x, y, **terms)
    return apply_gradients(optimiser, trainee, gradient), loss
