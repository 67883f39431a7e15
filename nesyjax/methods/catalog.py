"""Every method by name."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from nesyjax.base import Learner
from nesyjax.methods.cbln import cbln
from nesyjax.methods.finetune import finetune
from nesyjax.methods.nesybicl import nesybicl
from nesyjax.methods.symbolic import symbolic

METHODS: Mapping[str, Callable[..., Learner]] = MappingProxyType(
    {
        "cbln": cbln,
        "nesybicl": nesybicl,
        "symbolic": symbolic,
        "finetune": finetune,
    }
)
