"""Merges the Gaussians of one weight by EM. `mixture.py` runs it over all weights."""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from nesyjax.core.config import Config, Count, NonNegative, at_least, one_of
from nesyjax.core.records import Key
from nesyjax.methods.cbln.elbo import Gaussians

VARIANCE_FLOOR = 1e-10


class Components(NamedTuple):
    """A mixture of Gaussians in one dimension. A component with no share is absent."""

    share: Float[Array, " components"]
    mean: Float[Array, " components"]
    variance: Float[Array, " components"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MergeSettings(Config):
    """How CBLN merges.

    Attributes:
        samples: that the merge draws from each Gaussian.
        iterations: the most EM iterations of the merge.
        tolerance: EM stops when the mean log-likelihood changes by less.
        keep: tasks that merge share the "moments" of their Gaussians, or the "fitted" component.
    """

    samples: Annotated[int, at_least(2)] = 40
    iterations: Count = 30
    tolerance: NonNegative = 1e-4
    keep: Annotated[str, one_of("moments", "fitted")] = "fitted"

    def merge_settings(self) -> "MergeSettings":
        """Returns these fields alone, since a config that extends them may not be hashable."""
        names = [field.name for field in dataclasses.fields(MergeSettings)]
        return MergeSettings(**{name: getattr(self, name) for name in names})


def log_joint(x: Float[Array, " points"], mixture: Components) -> Float[Array, "components points"]:
    """Returns log(share · N(x | mean, variance))."""
    offset = jnp.log(mixture.share) - 0.5 * jnp.log(2 * jnp.pi * mixture.variance)
    squares = (x - mixture.mean[:, None]) ** 2
    return offset[:, None] - squares * (0.5 / mixture.variance)[:, None]


def fit_mixture(
    x: Float[Array, " points"],
    start: Components,
    weights: Float[Array, " points"] | None = None,
    *,
    iterations: int = 30,
    tolerance: float = 1e-4,
) -> Components:
    """Fits a mixture of Gaussians to weighted points by EM (Eq. 3 and 4 of Li et al.).

    It stops after `iterations`, or when the mean log-likelihood changes by less than `tolerance`.
    """
    mass = jnp.full(x.shape, 1 / len(x)) if weights is None else weights / weights.sum()

    def unfinished(carry: tuple[Components, Array, Array, Array]) -> Array:
        _, done, before, now = carry
        return (done < iterations) & ~(jnp.abs(now - before) < tolerance)

    def iterate(carry: tuple[Components, Array, Array, Array]) -> tuple:
        mixture, done, _, before = carry
        mixture, now = _em_iteration(x, mass, mixture)
        return mixture, done + 1, before, now

    unknown = jnp.array(-jnp.inf, x.dtype)
    return jax.lax.while_loop(unfinished, iterate, (start, jnp.array(0), unknown, unknown))[0]


def _em_iteration(x: Array, mass: Array, mixture: Components) -> tuple[Components, Array]:
    joint = log_joint(x, mixture)
    peak = joint.max(axis=0)
    scaled = jnp.exp(joint - peak)
    total = scaled.sum(axis=0)
    responsibility = scaled * (mass / total)
    share = responsibility.sum(axis=1)
    divisor = jnp.maximum(share, 1e-30)
    # Moments about the old mean, as raw ones cancel in float32 when the deviation is small.
    centred = x - mixture.mean[:, None]
    shift = (responsibility * centred).sum(axis=1) / divisor
    variance = (responsibility * centred**2).sum(axis=1) / divisor - shift**2
    fitted = Components(share, mixture.mean + shift, jnp.maximum(variance, VARIANCE_FLOOR))
    return fitted, jnp.sum(mass * (peak + jnp.log(total)))


def merge_weight(
    key: Key,
    gaussians: Gaussians,
    tasks: Float[Array, " components"],
    settings: MergeSettings = MergeSettings(),
) -> tuple[Gaussians, Int[Array, " components"]]:
    """Merges the Gaussians of one weight.

    It fits a mixture to samples of them, drops components with a share below 1/(2K) for K tasks,
    and groups the Gaussians by the survivor most responsible for their means. Li et al. weight
    all Gaussians equally; here each counts for the tasks that share it.

    Args:
        key: for the samples.
        gaussians: `[components]`.
        tasks: how many tasks share each Gaussian; 0 for an empty slot.
        settings: static under `jit`.

    Returns:
        Each slot's Gaussian after merging, and its group. One left alone is unchanged.
    """
    slots = jnp.arange(len(tasks))
    share = tasks / jnp.maximum(tasks.sum(), 1)
    variance = jnp.maximum(gaussians.deviation**2, VARIANCE_FLOOR)
    noise = jax.random.normal(key, (len(tasks), settings.samples), gaussians.mean.dtype)
    fitted = fit_mixture(
        (gaussians.mean[:, None] + gaussians.deviation[:, None] * noise).ravel(),
        Components(share, gaussians.mean, variance),
        jnp.repeat(share, settings.samples),
        iterations=settings.iterations,
        tolerance=settings.tolerance,
    )
    survives = fitted.share >= 0.5 / tasks.sum()
    joint = jnp.where(survives[:, None], log_joint(gaussians.mean, fitted), -jnp.inf)
    group = jnp.where(tasks > 0, joint.argmax(axis=0), -1)

    members = (group == slots[:, None]) * tasks
    if settings.keep == "fitted":
        group_mean, group_variance = fitted.mean, fitted.variance
    else:
        parts = members / jnp.maximum(members.sum(axis=1, keepdims=True), 1)
        group_mean = (parts * gaussians.mean).sum(axis=1)
        spread = (gaussians.mean - group_mean[:, None]) ** 2
        group_variance = (parts * (variance + spread)).sum(axis=1)
    merged = (tasks > 0) & ((members > 0).sum(axis=1)[group] > 1)
    mean = jnp.where(merged, group_mean[group], gaussians.mean)
    deviation = jnp.where(merged, jnp.sqrt(group_variance[group]), gaussians.deviation)
    return Gaussians(mean, deviation), group
