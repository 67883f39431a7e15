"""Which objects each class has, and where they belong. Nothing here knows how scenes are drawn.

A class has one object at the centre and the others in compass slots on a ring around it. An
object's *kind* is `shape * colours + colour`.
"""

import dataclasses
import enum
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from nesyjax.errors import InputError, require_choice, require_count, require_non_negative

PRESETS = ("relational", "shared_objects", "independent", "hidden_cue")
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
    """A generator that is independent of those for any other seed, purpose or path."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *path)))


class SceneLayout(NamedTuple):
    """One class.

    Attributes:
        kinds: the centre object, then those on the ring.
        slots: the ring objects' slots, ascending; 0 is east, and they run anticlockwise.
        cue: on `hidden_cue`, whether the centre object shows the cue (on Sketch: is filled).
    """

    kinds: tuple[int, ...]
    slots: tuple[int, ...]
    cue: bool | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curriculum:
    """The tasks of a scene domain that has `shapes` shapes and `colours` colours."""

    preset: str
    noise: float
    seed: int
    classes: int
    shapes: int
    colours: int

    def __post_init__(self) -> None:
        require_choice("preset", self.preset, PRESETS)
        require_non_negative("noise", self.noise)
        require_count("seed", self.seed, minimum=0)
        require_count("classes", self.classes, minimum=2)
        require_count("shapes", self.shapes, minimum=2)
        require_count("colours", self.colours, minimum=2)
        most = {
            "relational": len(_SLOT_PAIRS),
            "shared_objects": len(_SLOT_PAIRS) // TASKS_PER_GROUP,
            "independent": _independent_capacity(self.kinds),
            "hidden_cue": 2 * len(_SLOT_PAIRS),
        }[self.preset]
        if self.classes > most:
            raise InputError(f"{self.preset} has at most {most} classes a task; got {self.classes}")
        if self.preset == "hidden_cue" and self.classes % 2:
            raise InputError(f"hidden_cue needs an even number of classes; got {self.classes}")

    @property
    def kinds(self) -> int:
        return self.shapes * self.colours

    @property
    def max_tasks(self) -> int:
        """How many distinct tasks there are."""
        if self.preset == "independent":
            return _independent_capacity(self.kinds) // self.classes
        return math.comb(self.kinds, 3) * self.tasks_per_triple

    @property
    def tasks_per_triple(self) -> int:
        return TASKS_PER_GROUP if self.preset == "shared_objects" else 1


def task_layouts(curriculum: Curriculum, task: int) -> tuple[SceneLayout, ...]:
    """The classes of a task, in label order. The cost is the same for every task."""
    require_count("task", task, minimum=0)
    if task >= curriculum.max_tasks:
        raise InputError(
            f"{curriculum.preset} has tasks 0 to {curriculum.max_tasks - 1}; got {task}"
        )
    classes = curriculum.classes
    if curriculum.preset == "independent":
        table = _independent_table(curriculum)[task * classes : (task + 1) * classes]
        return tuple(_decode(curriculum.kinds, *row) for row in table.tolist())
    group, member = divmod(task, curriculum.tasks_per_triple)
    layouts = _triple_layouts(curriculum, group)
    if curriculum.preset == "hidden_cue":
        pairs = itertools.product(layouts[: classes // 2], (True, False))
        return tuple(layout._replace(cue=cue) for layout, cue in pairs)
    return layouts[member * classes : (member + 1) * classes]


def pretraining_layouts(kinds: int) -> tuple[SceneLayout, ...]:
    """The `independent` classes kept for pretraining. No task of any seed or preset has one."""
    return tuple(_decode(kinds, *row) for row in _pretraining_table(kinds).tolist())


def _triple_layouts(curriculum: Curriculum, group: int) -> tuple[SceneLayout, ...]:
    """Every layout of the group's three objects around one of them, shuffled."""
    triples = list(itertools.combinations(range(curriculum.kinds), 3))
    triple = triples[generator(curriculum.seed, Purpose.TRIPLES).permutation(len(triples))[group]]
    # Avoiding a pretraining class's centre leaves every triple and every slot pair usable.
    reserved = {
        layout.kinds[0]
        for layout in pretraining_layouts(curriculum.kinds)
        if tuple(sorted(layout.kinds)) == triple
    }
    centres = [kind for kind in triple if kind not in reserved]
    if not centres:
        raise InputError(f"{curriculum.kinds} kinds of object are too few to avoid pretraining's")
    rng = generator(curriculum.seed, Purpose.LAYOUTS, group)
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
    """There are enough codes for this many classes even if all draw the fewest objects."""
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


def _independent_table(curriculum: Curriculum) -> Int[np.ndarray, "classes 2"]:
    rng = generator(curriculum.seed, Purpose.INDEPENDENT)
    kinds = curriculum.kinds
    return _draw_table(rng, kinds, _independent_capacity(kinds), _pretraining_table(kinds))
