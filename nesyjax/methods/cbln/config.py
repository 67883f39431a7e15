"""The settings of a mean-field Bayesian neural network."""

import dataclasses

from nesyjax.errors import (
    require_count,
    require_finite,
    require_non_negative,
    require_positive,
)
from nesyjax.nets.network import Architecture
from nesyjax.training.config import GradientConfig, TrainingConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class BayesianSettings(TrainingConfig, Architecture):
    """Settings of a mean-field network, beside those of `TrainingConfig` and `Architecture`.

    Attributes:
        prior_deviation: of the zero-mean Gaussian prior.
        kl_weight: λ in the loss, mean negative log-likelihood + (λ/2) · KL / examples.
        initial_rho: deviations start at softplus of this.
        draws: weight samples for each prediction.
    """

    prior_deviation: float = 0.2
    kl_weight: float = 1.0
    initial_rho: float = -4.0
    draws: int = 200

    def __post_init__(self) -> None:
        TrainingConfig.__post_init__(self)
        Architecture.__post_init__(self)
        require_positive("prior_deviation", self.prior_deviation)
        require_non_negative("kl_weight", self.kl_weight)
        require_finite("initial_rho", self.initial_rho)
        require_count("draws", self.draws, minimum=2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VariationalConfig(BayesianSettings, GradientConfig):
    """The settings of `BayesianSettings` and `GradientConfig` together."""

    def __post_init__(self) -> None:
        BayesianSettings.__post_init__(self)
        GradientConfig.__post_init__(self)
