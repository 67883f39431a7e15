"""The diagonal of a classifier's Fisher information."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from nesyjax.core.batching import resize
from nesyjax.core.readout import masked_log_softmax
from nesyjax.nets.mlp import MLP
from nesyjax.nets.network import Network, Params, Variables, whole_body
from nesyjax.training.contexts import TaskContext
from nesyjax.training.penalties import zeros_like

Fisher = Callable[..., Params]

_CHUNK_BY_LAYER = 512
_CHUNK_BY_EXAMPLE = 16  # each has a gradient of its own in memory


def make_fisher(network: Network, chunk: int | None = None) -> Fisher:
    """Compiles `(variables, x, allowed, y=None) -> F`, shaped like the parameters.

    F = mean over examples of Σ_y p(y | x) · (∇ log p(y | x))². The square is of each example's own
    gradient, and y runs over the model's labels, not the data's. Given the data's, as `y`, each
    example keeps that one term. `chunk`, the number of examples handled at once, changes only
    speed and memory.
    """
    by_layer = type(network.body) is MLP
    size = chunk or (_CHUNK_BY_LAYER if by_layer else _CHUNK_BY_EXAMPLE)
    total = jax.jit(functools.partial(_sum_by_layer if by_layer else _sum_by_example, network))
    add = jax.jit(functools.partial(jax.tree.map, jnp.add))

    def fisher(variables: Variables, x: np.ndarray, allowed: Any, y: Any = None) -> Params:
        variables = jax.device_put(variables)
        terms = np.ones((len(x), 1)) if y is None else y[:, None] == np.arange(len(allowed))
        weights = (terms / len(x)).astype(np.float32)
        result = zeros_like(variables.params)
        for start in range(0, len(x), size):
            rows = resize(x[start:], size), resize(weights[start:], size)
            result = jax.block_until_ready(add(result, total(variables, *rows, allowed)))
        return jax.device_get(result)

    return fisher


def fisher_of_task(
    fisher: Fisher,
    context: TaskContext,
    params: Params,
    examples: int | None,
    true_labels: bool = False,
) -> Params:
    """Returns the Fisher information on the task's examples, or on a random few of them."""
    x, y = context.data.x, context.data.y
    if examples is not None:
        rows = context.rng.permutation(len(x))[:examples]
        x, y = x[rows], y[rows]
    allowed = context.heads.allowed()[context.task]
    return fisher(context.variables(params), x, allowed, y if true_labels else None)


def _sum_over_outputs(allowed: Array, term: Callable[[Array], Any], like: Any) -> Any:
    """Returns Σ term(one-hot output), at a cost that grows with the allowed outputs alone."""
    first_allowed = jnp.argsort(~allowed, stable=True)

    def add(index: Array, total: Any) -> Any:
        output = jax.nn.one_hot(first_allowed[index], len(allowed), dtype=jnp.float32)
        return jax.tree.map(jnp.add, total, term(output))

    return jax.lax.fori_loop(0, allowed.sum(), add, jax.tree.map(jnp.zeros_like, like))


def _sum_by_example(
    network: Network, variables: Any, x: Array, weights: Float[Array, "n #outputs"], allowed: Array
) -> Params:
    def log_probability(params: Params, example: Array, output: Array) -> Array:
        logits = network.apply(variables._replace(params=params), example[None]).logits[0]
        return masked_log_softmax(logits, allowed) @ output

    def term(output: Array) -> Params:
        each = jax.vmap(jax.value_and_grad(log_probability), (None, 0, None))
        log_p, gradients = each(variables.params, x, output)
        shares = (weights * output).sum(axis=1) * jnp.exp(log_p)
        return jax.tree.map(lambda g: jnp.tensordot(shares, g**2, 1), gradients)

    return _sum_over_outputs(allowed, term, variables.params)


def _sum_by_layer(
    network: Network, variables: Any, x: Array, weights: Float[Array, "n #outputs"], allowed: Array
) -> Params:
    """Sums squared gradients as one product, since a dense layer's gradient is input ⊗ δ."""
    params, body = variables.params, whole_body(variables.params, variables.frozen)
    names = [f"Dense_{index}" for index in range(len(network.body.hidden))]
    layers = [(body[name]["kernel"], body[name]["bias"]) for name in names]
    layers.append((params["head"][:, :-1].T, params["head"][:, -1]))

    def forward(nudges: list[Array]) -> tuple[Array, list[Array]]:
        inputs = [x.reshape(len(x), -1).astype(jnp.float32)]
        for (kernel, bias), nudge in zip(layers, nudges, strict=True):
            outputs = inputs[-1] @ kernel + bias + nudge
            inputs.append(nn.relu(outputs))
        return outputs, inputs[:-1]

    nudges = [jnp.zeros((len(x), len(bias)), bias.dtype) for _, bias in layers]
    logits, backward, inputs = jax.vjp(forward, nudges, has_aux=True)
    p = jnp.exp(masked_log_softmax(logits, allowed))

    def term(output: Array) -> list[Array]:
        return [((weights * p) @ output)[:, None] * delta**2 for delta in backward(output - p)[0]]

    squares = zip(inputs, _sum_over_outputs(allowed, term, nudges), strict=True)
    *hidden, head = ({"kernel": (a**2).T @ d, "bias": d.sum(axis=0)} for a, d in squares)
    rows = jnp.column_stack([head["kernel"].T, head["bias"]])
    every = flatten_dict({"head": rows, "body": dict(zip(names, hidden, strict=True))})
    return unflatten_dict({path: every[path] for path in flatten_dict(params)})
