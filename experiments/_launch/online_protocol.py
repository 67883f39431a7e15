"""Sequential MNIST of Buzzega et al., "Dark Experience for General Continual Learning"."""

import math
from typing import Any

from experiments._launch.learners import Defaults

USUAL_BUFFER = 200
FLAG_DEFAULTS = {
    "methods": "finetune,er,derpp",
    "scenarios": "class",
    "online": "sharp",
    "buffer": USUAL_BUFFER,
}

_COMMON = {
    "hidden": (100, 100),
    "init_scheme": "xavier",
    "unseen_labels": True,  # their network has all ten outputs from the start
    "optimiser": "sgd",
    "learning_rate": 0.03,
    "epochs": 1,
    "batch_size": 10,
}
# The settings that they chose for each size of buffer.
_BUFFERS = (200, 500, 5120)
_BY_BUFFER: dict[str, dict[str, tuple[Any, ...]]] = {
    "er": {"learning_rate": (0.01, 0.1, 0.1)},
    "derpp": {
        "learning_rate": (0.03, 0.03, 0.1),
        "replay_batch": (128, 10, 64),
        "alpha": (0.2, 1.0, 0.2),
        "beta": (1.0, 0.5, 0.5),
    },
}
_AT_ANY_SIZE: Defaults = {
    "er": {"reservoir": True},
    "agem": {"learning_rate": 0.1, "replay_batch": 128},
    "icarl": {"learning_rate": 0.1, "unseen_labels": False},
    "online_ewc": {"strength": 180.0, "true_labels": True},  # their λ of 90 has no factor of ½
}


def online_settings(buffer: int) -> Defaults:
    """Returns the methods' settings for the published buffer size that is nearest to `buffer`."""
    column = min(range(len(_BUFFERS)), key=lambda at: abs(math.log(_BUFFERS[at] / buffer)))
    settings = {name: dict(own) for name, own in _AT_ANY_SIZE.items()}
    for name, rows in _BY_BUFFER.items():
        settings.setdefault(name, {}).update({field: row[column] for field, row in rows.items()})
    return {"*": _COMMON | {"buffer_total": buffer}, **settings}
