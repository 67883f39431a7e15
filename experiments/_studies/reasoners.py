"""What the studies of NeSyBiCL's two reasoners share.

The neural reasoner starts afresh on each task and prototypes never change, so every task of a
stream is one independent trial of both.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from experiments._launch.folder import CHECKPOINTS
from experiments._launch.launcher import Flags
from experiments._launch.learners import MethodRecipe, parse_assignments, recipes_for
from nesyjax.core.learner import Learner
from nesyjax.data.streams.stream import Stream
from nesyjax.evaluation.compare import compare
from nesyjax.storage.checkpoint import file_name


def tasks_flag(default: int) -> Callable[[Flags], Any]:
    text = "Tasks for each seed; each is a trial of its own."
    return lambda options: flags.DEFINE_integer("tasks", default, text, flag_values=options)


def reasoner_recipes(options: Flags, neural: Mapping[str, Any]) -> list[MethodRecipe]:
    """Returns the recipes of `nesybicl`, with the study's own defaults, and of `symbolic`."""
    chosen = parse_assignments(options.set, ["nesybicl", "symbolic"])
    defaults: Any = {"task": {"nesybicl": neural}}
    return [recipes_for(name, defaults, options.epochs, own)[0] for name, own in chosen.items()]


def study_rows(
    options: Flags,
    folder: Path,
    learners: Mapping[str, Learner],
    stream: Stream,
    seed: int,
    **case: Any,
) -> list[dict[str, Any]]:
    """Runs each learner and marks its row with `case`. Each diagonal accuracy is one trial."""
    runs = compare(
        learners,
        stream.validation() if options.validation else stream,
        seeds=[seed],
        evaluate="final",
        checkpoints=folder / CHECKPOINTS / file_name(*case.values()),
    )
    return [run.as_dict() | case for run in runs]
