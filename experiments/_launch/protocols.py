"""The networks and training of each MNIST protocol.

"paper" follows Li et al. "standard" follows van de Ven and Tolias, "Three scenarios for continual
learning".
"""

from typing import Any

from absl import flags

from experiments._launch.launcher import Flags
from experiments._launch.learners import Defaults
from nesyjax.core.records import Scenario

# From van de Ven's current code: for the task and domain scenarios, and then for class and batch.
_STRENGTHS = {
    "split": {"ewc": (1e5, 1e10, 1e9), "si": (10.0, 5e4, 5e3)},
    "permuted": {"ewc": (1e2, 1e2, 1e2), "si": (10.0, 10.0, 5.0)},
}
# Where the code behind his published Permuted MNIST figures differs. It averaged LwF's
# distillation loss over a head's ten classes.
_PUBLISHED_STRENGTHS = {"lwf": (0.1, 0.1, 1.0), "ewc": (1e2, 1e2, 1.0), "si": (10.0, 10.0, 0.1)}

# By benchmark and protocol: each method's network and training.
_NETWORKS: dict[tuple[str, str], Defaults] = {
    ("split", "paper"): {
        "*": {"hidden": (250, 250), "steps": 1000},
        "cbln": {"hidden": (10, 10), "steps": 2000},
        "imm": {"hidden": (800, 800)},
        "bnn": {"hidden": (25, 25), "steps": 2000},
    },
    ("permuted", "paper"): {
        "*": {"hidden": (250, 250), "steps": 5000},
        "cbln": {"hidden": (50, 50)},
        "imm": {"hidden": (800, 800)},
        "bnn": {"hidden": (50, 50)},
    },
    ("split", "standard"): {"*": {"hidden": (400, 400), "steps": 2000, "learning_rate": 1e-3}},
    ("permuted", "standard"): {"*": {"hidden": (1000, 1000), "steps": 5000, "learning_rate": 1e-4}},
}

# In either protocol, as neither has this method.
_ROUTED: Defaults = {
    "split": {"hidden": (16, 16), "steps": 2000, "learning_rate": 1e-3},
    "permuted": {"hidden": (50, 50), "steps": 3000, "learning_rate": 1e-3},
}


def protocol_flag(options: Flags, online: bool = False) -> None:
    text = (
        "The CBLN paper's networks, or the standard protocol of van de Ven and Tolias, which by "
        "default runs finetune, ewc and si in the task, domain and class scenarios."
    )
    choices = ["paper", "standard"]
    if online:
        text += " Or the online one of Buzzega et al., by default for finetune, er and derpp."
        choices.append("online")
    flags.DEFINE_enum("protocol", "paper", choices, text, options)


def strengths_flag(options: Flags) -> None:
    text = (
        "On the standard protocol, the strengths of ewc, si and lwf: those behind van de Ven and "
        "Tolias's published figures, or those of their current code."
    )
    flags.DEFINE_enum("strengths", "published", ["published", "current"], text, options)


def protocol_settings(
    benchmark: str, protocol: str, scenario: Scenario, published: bool = False
) -> Defaults:
    column = {"task": 0, "domain": 1}.get(scenario, 2)
    rows = _PUBLISHED_STRENGTHS if published else _STRENGTHS[benchmark]
    strengths = {name: {"strength": row[column]} for name, row in rows.items()}
    return {**_NETWORKS[benchmark, protocol], **strengths, "cbln_routed": _ROUTED[benchmark]}


def standard_flags(options: Flags, tasks: int) -> dict[str, Any]:
    if options.protocol != "standard":
        return {}
    return {"methods": "finetune,ewc,si", "scenarios": "task,domain,class", "tasks": str(tasks)}
