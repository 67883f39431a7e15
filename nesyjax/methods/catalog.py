"""Every method by name, and the settings worth searching for each."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from nesyjax.core.records import Learner
from nesyjax.methods.bounds.bnn import bnn
from nesyjax.methods.bounds.finetune import finetune
from nesyjax.methods.bounds.joint import joint
from nesyjax.methods.bounds.separate import separate
from nesyjax.methods.cbln import cbln
from nesyjax.methods.closed_form.analytic import analytic
from nesyjax.methods.closed_form.density import density
from nesyjax.methods.closed_form.fecam import fecam
from nesyjax.methods.closed_form.ncm import ncm
from nesyjax.methods.closed_form.ranpac import ranpac
from nesyjax.methods.closed_form.slda import slda
from nesyjax.methods.nesybicl import nesybicl
from nesyjax.methods.regularisation.ewc import ewc
from nesyjax.methods.regularisation.imm import imm
from nesyjax.methods.regularisation.lwf import lwf
from nesyjax.methods.regularisation.online_ewc import online_ewc
from nesyjax.methods.regularisation.si import si
from nesyjax.methods.regularisation.vcl import vcl
from nesyjax.methods.replay.agem import agem
from nesyjax.methods.replay.derpp import derpp
from nesyjax.methods.replay.er import er
from nesyjax.methods.replay.er_ace import er_ace
from nesyjax.methods.replay.gem import gem
from nesyjax.methods.replay.icarl import icarl
from nesyjax.methods.routed.cbln_routed import cbln_routed
from nesyjax.methods.routed.nesy_cbln import nesy_cbln
from nesyjax.methods.routed.symbolic_soft import symbolic_soft
from nesyjax.methods.rules.nesy_rules import nesy_rules
from nesyjax.methods.rules.symbolic_rules import symbolic_rules
from nesyjax.methods.symbolic import symbolic

_FACTORIES: Sequence[Callable[..., Learner]] = (
    cbln,
    nesybicl,
    symbolic,
    finetune,
    joint,
    separate,
    bnn,
    ewc,
    si,
    lwf,
    er,
    gem,
    imm,
    vcl,
    slda,
    density,
    cbln_routed,
    symbolic_soft,
    nesy_cbln,
    analytic,
    ncm,
    fecam,
    ranpac,
    symbolic_rules,
    nesy_rules,
    derpp,
    er_ace,
    agem,
    icarl,
    online_ewc,
)
METHODS: Mapping[str, Callable[..., Learner]] = MappingProxyType(
    {factory.__name__: factory for factory in _FACTORIES}
)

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
