"""Every method by name, and the settings worth searching for each."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nesyjax.core.records import Learner

# Each method is the function that has its module's name.
_MODULES = """
    cbln nesybicl symbolic
    bounds.finetune bounds.joint bounds.separate bounds.bnn
    regularisation.ewc regularisation.si regularisation.lwf replay.er replay.gem
    regularisation.imm regularisation.vcl closed_form.slda closed_form.density
    routed.cbln_routed routed.symbolic_soft routed.nesy_cbln
    closed_form.analytic closed_form.ncm closed_form.fecam closed_form.ranpac
    rules.symbolic_rules rules.nesy_rules
    replay.derpp replay.er_ace replay.agem replay.icarl regularisation.online_ewc
"""


class _Catalog(Mapping[str, Callable[..., "Learner"]]):
    """It imports a method when it is asked for, so that a command loads only its own."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._modules = {module.rpartition(".")[2]: module for module in modules}

    def __getitem__(self, name: str) -> Callable[..., "Learner"]:
        return getattr(importlib.import_module(f"{__package__}.{self._modules[name]}"), name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


METHODS = _Catalog(_MODULES.split())

# Sizes of networks and buffers are budgets, not settings, so they are not searched.
GRIDS: Mapping[str, Mapping[str, Sequence[Any]]] = MappingProxyType(
    {
        "cbln": {"prior_deviation": (0.1, 0.2, 0.4), "initial_rho": (-5.0, -4.0)},
        "finetune": {"learning_rate": (1e-4, 1e-3)},
        "ewc": {"strength": (1e1, 1e3, 1e5, 1e7, 1e9)},
        "si": {"strength": (0.1, 1.0, 10.0, 1e2, 1e3, 1e4)},
        "lwf": {"strength": (0.3, 1.0, 3.0, 10.0)},
        "er": {"learning_rate": (1e-4, 1e-3)},
        "derpp": {"alpha": (0.2, 0.5, 1.0), "beta": (0.5, 1.0)},
        "online_ewc": {"strength": (1e1, 1e3, 1e5, 1e7, 1e9), "decay": (0.8, 1.0)},
        "gem": {"margin": (0.0, 0.5, 1.0)},
        "imm": {
            "merge": ("mean", "mode"),
            "l2_transfer": (0.0, 1e-3, 1e-1),
            "drop_transfer": (0.0, 0.5),
        },
        "vcl": {"prior_deviation": (1.0, 100.0), "initial_rho": (-8.0, -7.0, -6.0)},
        "slda": {"shrinkage": (1e-4, 1e-2, 0.3)},
        "fecam": {"shrinkage": (0.1, 1.0, 10.0)},
    }
)
