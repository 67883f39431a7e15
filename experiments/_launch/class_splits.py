"""`--class_order` and `--first_task_classes`: which classes come in which task."""

from collections.abc import Sequence

import numpy as np
from absl import flags

from experiments._launch.launcher import Flags
from nesyjax.core.labels import Label
from nesyjax.data.schema.labels import class_numbers
from nesyjax.errors import InputError, require_count
from nesyjax.evaluation.compare import check_seeds

Split = list[list[int]]  # for each task, the places of its classes among the sorted labels


def split_flags(options: Flags) -> None:
    order = (
        "A seed to shuffle the classes by, every label between commas, or `sorted`. By default "
        "each run's own seed shuffles them."
    )
    flags.DEFINE_list("class_order", None, order, options)
    first = "Classes in the first task; by default as many as in the others."
    flags.DEFINE_integer("first_task_classes", None, first, flag_values=options)


def describe_order(options: Flags) -> str:
    order = options.class_order
    if order is None:
        return "classes shuffled by each seed"
    if order == ["sorted"]:
        return "classes in sorted order"
    return f"classes shuffled by seed {order[0]}" if _is_seed(order) else "classes in a given order"


def split_by_size(options: Flags, labels: Sequence[Label], seed: int, size: int) -> Split:
    """Splits the classes into tasks of `size`. The last task has those that are left."""
    order = _order(options, labels, seed)
    first = _first(options, len(labels)) or size
    return [order[:first], *(order[at : at + size] for at in range(first, len(order), size))]


def split_by_count(options: Flags, labels: Sequence[Label], seed: int, tasks: int) -> Split:
    """Splits the classes into `tasks` tasks, as evenly as possible."""
    order = _order(options, labels, seed)
    first = _first(options, len(labels))
    head = [order[:first]] if first else []
    rest = order[first:]
    later = tasks - len(head)
    if later > len(rest) or (rest and not later):
        with_first = f", with {first} in the first" if first else ""
        raise InputError(f"{len(labels)} classes cannot be split into --tasks={tasks}{with_first}")
    return head + [part.tolist() for part in np.array_split(rest, later or 1) if len(part)]


def _first(options: Flags, classes: int) -> int:
    if (first := options.first_task_classes) is None:
        return 0
    require_count("--first_task_classes", first)
    if first > classes:
        raise InputError(f"--first_task_classes={first}, but there are {classes} classes")
    return first


def _order(options: Flags, labels: Sequence[Label], seed: int) -> list[int]:
    given = options.class_order
    if given == ["sorted"]:
        return list(range(len(labels)))
    if given is None or _is_seed(given):
        (seed,) = check_seeds([int(given[0]) if given else seed])
        # The legacy generator, with which 1993 gives the order of iCaRL and its successors.
        return np.random.RandomState(seed).permutation(len(labels)).tolist()
    order = class_numbers(labels, given).tolist()
    if -1 in order:
        places = class_numbers(range(len(labels)), given).tolist()
        if -1 in places or max(order) >= 0:
            raise InputError(f"--class_order names {given[order.index(-1)]!r}, which is no label")
        order = places  # papers list the numbers of classes that have names here
    if sorted(order) != list(range(len(labels))):
        raise InputError(
            f"--class_order must be a seed, or list each of the {len(labels)} labels once"
        )
    return order


def _is_seed(order: Sequence[str]) -> bool:
    return len(order) == 1 and order[0].isdecimal()
