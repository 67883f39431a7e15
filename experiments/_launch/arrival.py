"""`--online`, `--task_order` and `--boundaries`: how examples arrive, and who marks the tasks."""

import dataclasses

from absl import flags

from experiments._launch.launcher import Flags
from nesyjax.core.learner import Learner
from nesyjax.data.streams.online import TRANSITIONS, online_stream
from nesyjax.data.streams.stream import Stream
from nesyjax.errors import InputError
from nesyjax.methods.task_free.detect_tasks import detect_tasks


def arrival_flags(options: Flags) -> None:
    online = "Learn in one pass of small batches, with these transitions between the tasks."
    flags.DEFINE_enum("online", None, TRANSITIONS, online, options)
    flags.DEFINE_integer("online_batch", 10, "Examples in each of those.", flag_values=options)
    order = "The tasks by number, from 0. One that is listed again returns."
    flags.DEFINE_list("task_order", None, order, options)
    told = "Whether learners are told where tasks begin, or `detect_tasks` finds that out."
    flags.DEFINE_enum("boundaries", "given", ["given", "detected"], told, options)


def apply_arrival_flags(options: Flags, stream: Stream, seed: int, shuffle: bool = False) -> Stream:
    """Returns the stream in the order and the batches that the flags ask for.

    Detecting boundaries needs each task shuffled, since files are often sorted.
    """
    order = options.task_order
    if options["online_batch"].present and not options.online:
        raise InputError("--online_batch is for --online")
    if options.online and options.boundaries == "given" and options["epochs"].present:
        raise InputError("--online takes one pass, so it has no --epochs")
    if not (shuffle or options.online or order is not None or options.boundaries == "detected"):
        return stream
    if order is not None and not all(map(str.isdecimal, order)):
        raise InputError(f"--task_order must list numbers of tasks; got {','.join(order)}")
    return online_stream(
        stream,
        transitions=options.online or "sharp",
        order=order and list(map(int, order)),
        batch_size=options.online_batch if options.online else None,
        seed=seed,
    )


def apply_boundaries_flag(options: Flags, learner: Learner) -> Learner:
    """Returns the learner, inside `detect_tasks` unless task boundaries are given.

    It keeps its name, so that runs with given and with detected boundaries line up.
    """
    if options.boundaries == "given":
        return learner
    return dataclasses.replace(detect_tasks(learner), name=learner.name)


def describe_arrival(options: Flags) -> str:
    sentences = []
    if options.task_order:
        sentences.append(f" The tasks come in the order {', '.join(options.task_order)}.")
    if options.boundaries == "detected":
        sentences.append(" No learner is told where a task begins: `detect_tasks` finds out.")
    if options.online:
        sentences.append(f" Transitions are {options.online}.")
    if options.online and options.boundaries == "given":
        sentences.append(
            f" Learners take one pass in batches of {options.online_batch}, and are told where "
            "each task begins and which labels it has."
        )
    return "".join(sentences)
