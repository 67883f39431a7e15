"""NeSyBiCL's neural reasoner: its loss, as a kernel and as a strategy, and its gradient step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from nesyjax.core.records import Key
from nesyjax.nets.classifier import cross_entropy
from nesyjax.nets.network import Params
from nesyjax.nets.reasoner import Reasoner, count_error, integration_loss
from nesyjax.training.contexts import Scalar, StepContext
from nesyjax.training.loop import TrainState, apply_gradients


class ReasonerBatch(NamedTuple):
    """Frozen features, the index of each right output, and each scene graph's attribute counts."""

    features: Any
    y: Any
    counts: Any


def reasoner_loss(
    key: Key,
    params: Any,
    batch: ReasonerBatch,
    *,
    model: Reasoner,
    integration_weight: float = 1.5,
    allowed: Bool[ArrayLike, "..."] = True,
) -> Float[Array, ""]:
    """Eq. 4 of Banayeeanzade and Rostami: cross-entropy + λ · integration loss.

    The paper leaves the integration loss open. Here it is the mean squared error of the predicted
    counts. `key` is for dropout, and `allowed` marks the outputs in the softmax.
    """
    outputs: Any = model.apply({"params": params}, batch.features, True, rngs={"dropout": key})
    logits, counts = outputs
    integration = count_error(counts, batch.counts)
    return cross_entropy(logits, batch.y, jnp.asarray(allowed)) + integration_weight * integration


def reasoning_loss(params: Params, step: StepContext, integration_weight: float) -> Scalar:
    """`reasoner_loss` on the shared trainer. With no "integration" head it is the cross-entropy."""
    x, y, task = step.batch
    embedding, logits, _ = step.forward(params, x)
    loss = step.cross_entropy_of(logits, y, task)
    if "integration" not in params:
        return loss
    counts = step.extras["counts"]
    return loss + integration_weight * integration_loss(params["integration"], embedding, counts)


def reasoner_step(
    key: Key,
    trainee: TrainState,
    batch: ReasonerBatch,
    *,
    optimiser: optax.GradientTransformation,
    **terms: Any,
) -> tuple[TrainState, Float[Array, ""]]:
    """One gradient step on `reasoner_loss`, which takes `terms`. Returns the loss before it."""
    loss, gradient = jax.value_and_grad(reasoner_loss, 1)(key, trainee.params, batch, **terms)
    return apply_gradients(optimiser, trainee, gradient), loss
