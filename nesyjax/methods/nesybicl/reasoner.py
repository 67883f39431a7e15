"""NeSyBiCL's neural reasoner, and the loss that trains it (Eq. 4 of Banayeeanzade and Rostami)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from nesyjax.core.percepts import Objects
from nesyjax.core.records import Key
from nesyjax.core.tracing import array_namespace
from nesyjax.nets.classifier import Classifier, cross_entropy, mean_over_examples
from nesyjax.nets.network import Params
from nesyjax.training.contexts import Scalar, StepContext
from nesyjax.training.loop import TrainState, apply_gradients

_HEAD_WIDTH = 32  # small, so that the embedding and not the head must hold the counts
_PRESENT = 0.5  # an object with this probability or more is in the scene's most likely graph

Reasoning = tuple[Float[Array, "batch outputs"], Float[Array, "batch counts"]]


class ReasonerBatch(NamedTuple):
    """Frozen features, the index of each right output, and each scene graph's attribute counts."""

    features: Any
    y: Any
    counts: Any


class IntegrationHead(nn.Module):
    """Predicts a scene graph's attribute counts from an embedding."""

    counts: int

    @nn.compact
    def __call__(self, embedding: Float[Array, "batch width"]) -> Float[Array, "batch counts"]:
        return _predict_counts(embedding, self.counts)


class Reasoner(nn.Module):
    """A classifier, and a small MLP on its embedding that predicts `counts` numbers."""

    classifier: Classifier
    counts: int

    @nn.compact
    def __call__(self, features: Float[Array, "batch ..."], train: bool = False) -> Reasoning:
        embedding, logits = self.classifier.embed_and_score(features, train)
        return logits, _predict_counts(embedding, self.counts)


def reasoner_loss(
    key: Key,
    params: Params,
    batch: ReasonerBatch,
    *,
    model: Reasoner | Callable[[Params, Array], Reasoning],
    integration_weight: float = 1.5,
    allowed: Bool[ArrayLike, "..."] = True,
) -> Scalar:
    """Returns cross-entropy + λ · integration loss, which is Eq. 4 of Banayeeanzade and Rostami.

    The paper leaves the integration loss open. Here it is the mean squared error of the predicted
    counts. Rows whose `y` is -1 are left out of both means.

    Args:
        key: for a `Reasoner`'s dropout.
        params: of the model.
        batch: the features, their right outputs and their counts.
        model: a `Reasoner`, or any function `(params, features) -> (logits, counts)`.
        integration_weight: λ.
        allowed: the outputs that take part in the softmax.
    """
    outputs: Any
    if isinstance(model, nn.Module):
        outputs = model.apply({"params": params}, batch.features, True, rngs={"dropout": key})
    else:
        outputs = model(params, batch.features)
    logits, counts = outputs
    errors = ((counts - batch.counts) ** 2).sum(axis=1) / max(batch.counts.shape[1], 1)
    integration = mean_over_examples(errors, batch.y)
    return cross_entropy(logits, batch.y, jnp.asarray(allowed)) + integration_weight * integration


def reasoner_step(
    key: Key,
    train_state: TrainState,
    batch: ReasonerBatch,
    *,
    optimiser: optax.GradientTransformation,
    **terms: Any,
) -> tuple[TrainState, Scalar]:
    """Takes a gradient step on `reasoner_loss`, which gets `terms`. Returns the loss before it."""
    loss, gradient = jax.value_and_grad(reasoner_loss, 1)(key, train_state.params, batch, **terms)
    return apply_gradients(optimiser, train_state, gradient), loss


def reasoner_loss_of_step(params: Params, step: StepContext, integration_weight: float) -> Scalar:
    """Returns `reasoner_loss` on a step's batch, whose extras must have the "counts"."""
    (x, y, task), counts = step.batch, step.extras["counts"]

    def model(params: Params, x: Array) -> Reasoning:
        embedding, logits, _ = step.forward(params, x)
        head = IntegrationHead(counts.shape[1])
        return logits, head.apply({"params": params["integration"]}, embedding)  # type: ignore[return-value]

    batch, allowed = ReasonerBatch(x, y, counts), step.allowed[task]
    return reasoner_loss(
        step.key, params, batch, model=model, integration_weight=integration_weight, allowed=allowed
    )


def attribute_counts(objects: Objects) -> Float[np.ndarray, "scenes values"]:
    """Counts the objects of each scene's most likely graph that have each value of an attribute."""
    present = (objects.presence >= _PRESENT)[..., None]
    counts = [
        (present & (values.argmax(axis=-1)[..., None] == np.arange(values.shape[-1]))).sum(axis=1)
        for values in objects.attributes
    ]
    xp = array_namespace(objects)
    return xp.concatenate(counts or [present.sum(axis=1)], axis=1).astype(np.float32)


def _predict_counts(embedding: Array, counts: int) -> Array:
    return nn.Dense(counts)(nn.relu(nn.Dense(_HEAD_WIDTH)(embedding)))
