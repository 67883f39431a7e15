"""The classes of generated scenes: which objects each has, and where they belong.

A class has one object at the centre and the others in compass slots on a ring around it. An
object's *kind* is `shape * colours + colour`.
"""

import dataclasses
import enum
import itertools
import math
from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import Int

from nesyjax.core.config import Config, NonNegative, at_least, one_of
from nesyjax.data.datasets.scenes.domain import Domain
from nesyjax.errors import InputError, require_count

PRESETS = ("relational", "shared_objects", "independent", "hidden_cue")
MAX_NOISE = 14.0  # more would move centres out of the image
COMPASS_SLOTS = 8  # one for each direction that a scene graph tells apart
MAX_OBJECTS = 4  # in a class of the `independent` preset
TASKS_PER_GROUP = 5  # on `shared_objects`
PRETRAINING_CLASSES = 50  # withheld from every stream, so that perception has seen no task

# Where the two ring objects of a trio can stand.
_SLOT_PAIRS = tuple(itertools.permutations(range(COMPASS_SLOTS), 2))
_OBJECT_COUNTS = range(2, MAX_OBJECTS + 1)  # a relation needs two


class Purpose(enum.IntEnum):
    """Keeps the random draws of one seed apart."""

    TRIPLES = 0
    LAYOUTS = 1
    INDEPENDENT = 2
    SCENES = 3
    PRETRAINING_CLASSES = 4
    PRETRAINING_SCENES = 5
    DETECTOR_SCENES = 6


def generator(seed: int, purpose: Purpose, *path: int) -> np.random.Generator:
    """Returns a generator that is independent of those for any other seed, purpose or path."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *path)))


class SceneLayout(NamedTuple):
    """The objects of one class, and their places.

    Attributes:
        kinds: the centre object, then those on the ring.
        slots: the ring objects' slots, ascending; 0 is east, and they run anticlockwise.
        cue: on `hidden_cue`, whether the centre object shows the cue (on Sketch: is filled).
    """

    kinds: tuple[int, ...]
    slots: tuple[int, ...]
    cue: bool | None = None


@dataclasses.dataclass(frozen=True)
class World(Config):
    """The settings that fix every task and scene.

    Attributes:
        domain: how scenes look.
        preset: `relational`, `shared_objects`, `independent` or `hidden_cue`.
        noise: the most that an object moves along each axis, in Sketch pixels; at most 14.
        seed: chooses the classes and their scenes.
        classes: classes in each task.
    """

    domain: Domain
    preset: Annotated[str, one_of(*PRESETS)] = "relational"
    noise: NonNegative = 8.0
    seed: Annotated[int, at_least(0)] = 0
    classes: Annotated[int, at_least(2)] = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise > MAX_NOISE:
            raise InputError(
                f"noise must be at most {MAX_NOISE:g}, or objects leave the image; got {self.noise}"
            )
        most = {
            "relational": len(_SLOT_PAIRS),
            "shared_objects": len(_SLOT_PAIRS) // TASKS_PER_GROUP,
            "independent": _independent_capacity(self.domain.kinds),
            "hidden_cue": 2 * len(_SLOT_PAIRS),
        }[self.preset]
        if self.classes > most:
            raise InputError(f"{self.preset} has at most {most} classes a task; got {self.classes}")
        if self.preset == "hidden_cue" and self.classes % 2:
            raise InputError(f"hidden_cue needs an even number of classes; got {self.classes}")

    @property
    def max_tasks(self) -> int:
        """The number of distinct tasks."""
        if self.preset == "independent":
            return _independent_capacity(self.domain.kinds) // self.classes
        return math.comb(self.domain.kinds, 3) * self.tasks_per_triple

    @property
    def tasks_per_triple(self) -> int:
        return TASKS_PER_GROUP if self.preset == "shared_objects" else 1


def task_layouts(world: World, task: int) -> tuple[SceneLayout, ...]:
    """Returns the classes of a task, in label order. The cost is the same for every task."""
    require_count("task", task, minimum=0)
    if task >= world.max_tasks:
        raise InputError(f"{world.preset} has tasks 0 to {world.max_tasks - 1}; got {task}")
    classes = world.classes
    if world.preset == "independent":
        table = _independent_table(world)[task * classes : (task + 1) * classes]
        return tuple(_decode(world.domain.kinds, *row) for row in table.tolist())
    group, member = divmod(task, world.tasks_per_triple)
    layouts = _triple_layouts(world, group)
    if world.preset == "hidden_cue":
        pairs = itertools.product(layouts[: classes // 2], (True, False))
        return tuple(layout._replace(cue=cue) for layout, cue in pairs)
    return layouts[member * classes : (member + 1) * classes]


def pretraining_layouts(kinds: int) -> tuple[SceneLayout, ...]:
    """Returns the `independent` classes kept for pretraining. No task of any world has one."""
    return tuple(_decode(kinds, *row) for row in _pretraining_table(kinds).tolist())


def _triple_layouts(world: World, group: int) -> tuple[SceneLayout, ...]:
    """Returns every layout of the group's three objects around one of them, shuffled."""
    triples = list(itertools.combinations(range(world.domain.kinds), 3))
    triple = triples[generator(world.seed, Purpose.TRIPLES).permutation(len(triples))[group]]
    # Avoiding a pretraining class's centre leaves every triple and every slot pair usable.
    reserved = {
        layout.kinds[0]
        for layout in pretraining_layouts(world.domain.kinds)
        if tuple(sorted(layout.kinds)) == triple
    }
    centres = [kind for kind in triple if kind not in reserved]
    if not centres:
        raise InputError(f"{world.domain.kinds} kinds of object are too few to avoid pretraining's")
    rng = generator(world.seed, Purpose.LAYOUTS, group)
    centre = centres[rng.integers(len(centres))]
    first, second = (kind for kind in triple if kind != centre)
    pairs = (_SLOT_PAIRS[index] for index in rng.permutation(len(_SLOT_PAIRS)))
    return tuple(
        SceneLayout((centre, first, second), (a, b))
        if a < b
        else SceneLayout((centre, second, first), (b, a))
        for a, b in pairs
    )


# An `independent` class is a row (number of objects, code). Codes number all the layouts with
# that many objects, so drawing codes without replacement makes classes distinct.


def _code_count(kinds: int, objects: int) -> int:
    return math.comb(COMPASS_SLOTS, objects - 1) * kinds**objects


def _independent_capacity(kinds: int) -> int:
    """Returns how many classes have distinct codes even if all draw the fewest objects."""
    return _code_count(kinds, _OBJECT_COUNTS[0]) - PRETRAINING_CLASSES


def _decode(kinds: int, objects: int, code: int) -> SceneLayout:
    slot_sets = list(itertools.combinations(range(COMPASS_SLOTS), objects - 1))
    digits = tuple(code // kinds**place % kinds for place in range(objects))
    return SceneLayout(digits, slot_sets[code // kinds**objects])


def _draw_table(
    rng: np.random.Generator, kinds: int, classes: int, reserved: Int[np.ndarray, "reserved 2"]
) -> Int[np.ndarray, "classes 2"]:
    counts = rng.choice(_OBJECT_COUNTS, classes)
    codes = np.zeros(classes, np.int64)
    for objects in _OBJECT_COUNTS:
        taken = reserved[reserved[:, 0] == objects, 1]
        rows = np.flatnonzero(counts == objects)
        drawn = rng.choice(_code_count(kinds, objects), len(rows) + len(taken), replace=False)
        codes[rows] = drawn[~np.isin(drawn, taken)][: len(rows)]
    return np.stack([counts, codes], axis=1)


def _pretraining_table(kinds: int) -> Int[np.ndarray, "classes 2"]:
    rng = generator(0, Purpose.PRETRAINING_CLASSES)
    return _draw_table(rng, kinds, PRETRAINING_CLASSES, np.zeros((0, 2), np.int64))


def _independent_table(world: World) -> Int[np.ndarray, "classes 2"]:
    rng = generator(world.seed, Purpose.INDEPENDENT)
    kinds = world.domain.kinds
    return _draw_table(rng, kinds, _independent_capacity(kinds), _pretraining_table(kinds))
