"""What `detect_tasks` remembers, and its form as plain arrays."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from nesyjax.core.inputs import take
from nesyjax.core.learner import Learner
from nesyjax.core.packing import pack_state, unpack_syllabus
from nesyjax.core.percepts import NamedObjects, Objects, Percepts, image_sizes_of
from nesyjax.core.records import Examples, State
from nesyjax.errors import InputError
from nesyjax.methods.task_free.monitor import Monitor
from nesyjax.statistics.two_sample import Sample, join_samples
from nesyjax.storage.arrays import Arrays, arrays_under, decode_json, encode_json
from nesyjax.storage.migrations import migrate_detection

_PLAIN = ("learnt_tasks", "watched", "found", "placed", "tasks")


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["learnt", "key", "held", "waiting", "monitor", "references"],
    meta_fields=_PLAIN,
    drop_fields=["settled"],
)
@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectionMemory:
    """The memory of `detect_tasks`. Its examples have indices into the outer syllabus's labels.

    Attributes:
        learnt: the state of the learner within.
        learnt_tasks: the found task behind each task that it has learnt.
        key: the data of the key from which all randomness follows.
        held: the open task's examples that the monitor has seen, in parts.
        waiting: later ones, which do not fill a block yet.
        watched: how many examples the monitor has seen in all.
        monitor: of the open task.
        references: a sample of each found task that has ended once.
        found: the position of each alarm, in examples.
        placed: of the boundary that it led to.
        tasks: the found task before the first boundary, and after each.
        settled: once an answer has needed it, this memory with its examples learnt.
    """

    learnt: State
    learnt_tasks: tuple[int, ...] = ()
    key: Any
    held: tuple[Examples, ...] = ()
    waiting: tuple[Examples, ...] = ()
    watched: int = 0
    monitor: Monitor = Monitor()  # noqa: RUF009 (it is immutable)
    references: tuple[Sample, ...] = ()
    found: tuple[int, ...] = ()
    placed: tuple[int, ...] = ()
    tasks: tuple[int, ...] = (0,)
    settled: list["DetectionMemory"] = dataclasses.field(
        default_factory=list, init=False, compare=False, repr=False
    )

    @property
    def unlearnt(self) -> tuple[Examples, ...]:
        return self.held + self.waiting


def join_examples(parts: Sequence[Examples]) -> Examples:
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)


def pack_detection(learner: Learner, state: State) -> Arrays:
    memory, monitor = state.memory, state.memory.monitor
    plain = {name: getattr(memory, name) for name in _PLAIN}
    plain |= {name: getattr(monitor, name) for name in Monitor._fields[1:]}
    held = join_examples(memory.unlearnt) if memory.unlearnt else None
    image_sizes = []  # apart from the other leaves, since earlier files have none
    if held and isinstance(held.x, Percepts) and isinstance(held.x.objects, NamedObjects):
        plain |= {"vocabulary": held.x.objects.vocabulary, "relations": [*held.x.objects.relations]}
        image_sizes = [image_sizes_of(held.x.objects)]
        held = held._replace(x=held.x._replace(objects=held.x.objects._replace(image_sizes=None)))
    parts = {
        "plain": encode_json(plain),
        "key": memory.key,
        "held": jax.tree.leaves(held),
        "image_sizes": image_sizes,
        "sketches": list(join_samples(*monitor.blocks)) if monitor.blocks else [],
        "references": jax.tree.leaves(memory.references),
        "learnt": learner.pack(memory.learnt),
    }
    return pack_state(state.syllabus, parts)


def unpack_detection(learner: Learner, arrays: Mapping[str, np.ndarray]) -> State:
    def read_list(name: str) -> list[np.ndarray]:
        numbered = arrays_under(f"memory/{name}/", arrays)
        return [numbered[str(place)] for place in range(len(numbered))]

    if "memory/plain" not in arrays:
        raise InputError(f"these arrays were not packed by detect_tasks around {learner.name}")
    syllabus, arrays = unpack_syllabus(arrays), migrate_detection(arrays)
    plain, sketches = decode_json(arrays["memory/plain"]), read_list("sketches")
    blocks = (Sample(*sketches),) if sketches else ()
    monitor = Monitor(blocks, *(plain[name] for name in Monitor._fields[1:]))
    examples = _examples_of(read_list("held"), read_list("image_sizes"), plain)
    references = read_list("references")
    watched = monitor.size - monitor.learnt
    held, waiting = (
        tuple(part for each in examples if len((part := take(each, rows)).y))
        for rows in (slice(watched), slice(watched, None))
    )
    fields: Any = {n: plain[n] if n == "watched" else tuple(plain[n]) for n in _PLAIN}
    memory = DetectionMemory(
        learnt=learner.unpack(arrays_under("memory/learnt/", arrays)),
        key=arrays["memory/key"],
        held=held,
        waiting=waiting,
        monitor=monitor,
        references=tuple(map(Sample, references[::2], references[1::2])),
        **fields,
    )
    return State(syllabus, memory)


def _examples_of(
    leaves: list[np.ndarray], image_sizes: list[np.ndarray], plain: Mapping[str, Any]
) -> list[Examples]:
    if len(leaves) <= len(Examples._fields):
        return [Examples(*leaves)] if leaves else []
    features, presence, centres, boxes, *rest, y = leaves
    names = sorted(plain.get("relations", ()))  # as a pytree orders them
    attributes, edges = rest[: len(rest) - len(names)], rest[len(rest) - len(names) :]
    objects = Objects(presence, centres, boxes, tuple(attributes))
    if "vocabulary" in plain:
        relations = dict(zip(names, edges, strict=True))
        sizes = image_sizes[0] if image_sizes else image_sizes_of(objects)
        objects = NamedObjects(
            *objects, vocabulary=plain["vocabulary"], relations=relations, image_sizes=sizes
        )
    return [Examples(Percepts(features, objects), y)]
