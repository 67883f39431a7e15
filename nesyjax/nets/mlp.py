"""The default body of every network."""

from collections.abc import Sequence
from types import MappingProxyType

import flax.linen as nn
from jaxtyping import Array, Float

from nesyjax.core.errors import require_count

# The arguments of `variance_scaling`.
INIT_SCHEMES = MappingProxyType(
    {
        "lecun": (1.0, "fan_in", "truncated_normal"),
        "xavier": (1.0, "fan_avg", "uniform"),
        "torch": (1 / 3, "fan_in", "uniform"),
    }
)


class MLP(nn.Module):
    """Dense layers with ReLU, on flattened inputs. It ends at its last hidden layer."""

    hidden: Sequence[int]
    dropout: float = 0.0
    init_scheme: str = "lecun"

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch ..."], train: bool = False
    ) -> Float[Array, "batch width"]:
        x = x.reshape(len(x), -1)
        kernel_init = nn.initializers.variance_scaling(*INIT_SCHEMES[self.init_scheme])  # type: ignore[arg-type]
        for width in self.hidden:
            x = nn.relu(nn.Dense(width, kernel_init=kernel_init)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return x


def init_scheme_of(body: nn.Module) -> str:
    """For the output layer on top of it."""
    return body.init_scheme if isinstance(body, MLP) else MLP.init_scheme


def checked_widths(hidden: object) -> tuple[int, ...]:
    """Layer widths as a tuple; a lone number is one layer."""
    widths = tuple(hidden) if isinstance(hidden, tuple | list) else (hidden,)
    for width in widths:
        require_count("each width in hidden", width)
    return tuple(int(width) for width in widths)  # type: ignore[call-overload]
