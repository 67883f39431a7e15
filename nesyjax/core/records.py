"""The records that every method, stream and experiment shares."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from nesyjax.core.labels import Label, as_labels, distinct_labels, label_indices, sorted_labels
from nesyjax.core.percepts import NamedObjects, Percepts
from nesyjax.errors import InputError, require_choice, require_count

Scenario = Literal["task", "domain", "batch", "class"]
Head = Literal["per_task", "shared"]
Kind = Literal["vector", "series", "image", "percepts"]
SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
HEADS: tuple[Head, ...] = get_args(Head)

Key = PRNGKeyArray
Inputs = np.ndarray | Percepts
Progress = Callable[[Iterable[Any], str], Iterable[Any]]  # such as tqdm
Info = Mapping[str, Any]
Probabilities = Float[np.ndarray, "examples labels"]
TaskScores = Float[np.ndarray, "tasks examples"]

# The log of a probability of 0. It is finite, since -inf times a zero probability is NaN.
EXCLUDED = -1e30

# Here and not beside the class, which code without JAX uses too.
jax.tree_util.register_pytree_node(
    NamedObjects,
    lambda objects: ((*objects, objects.relations), tuple(objects.vocabulary.items())),
    lambda names, parts: NamedObjects(*parts[:-1], vocabulary=dict(names), relations=parts[-1]),
)


class Examples(NamedTuple):
    """Inputs and their labels, one example to a row."""

    x: Any
    y: Any


class Task(NamedTuple):
    """The examples to learn one task from, and those to score it on."""

    train: Examples
    test: Examples


class Outputs(NamedTuple):
    """What one forward pass gives.

    Attributes:
        log_probs: `[examples, labels]`. A label that is no candidate has about -1e30.
        task_scores: `[tasks, examples]`, unnormalised log-weights. `None` if the task was given,
            or if the learner must be told it.
        novelty: `[examples]`, above 0 for novel input. `None` if the method cannot tell.
    """

    log_probs: Any
    task_scores: Any = None
    novelty: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """What a learner is told before its first task.

    Attributes:
        shape: of one example; for percepts, of its features.
        kind: "vector", "series", "image" or "percepts".
        scenario: what the learner will be told at test time.
        head: in the `task` scenario, whether a network has outputs "per_task" or "shared" ones.
        labels: those known in advance. Tasks may bring others.
        tasks: how many tasks to reserve room for. Room doubles when it runs out.
        task_classes: how many classes of one task to reserve room for.
        attribute_sizes: for percepts, how many values each attribute of an object has.
    """

    shape: tuple[int, ...]
    kind: Kind = "vector"
    scenario: Scenario = "task"
    head: Head = "per_task"
    labels: tuple[Label, ...] = ()
    tasks: int = 8
    task_classes: int = 2
    attribute_sizes: tuple[int, ...] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, get_args(Kind))
        require_choice("scenario", self.scenario, SCENARIOS)
        require_choice("head", self.head, HEADS)
        require_count("tasks", self.tasks)
        require_count("task_classes", self.task_classes)
        for size in self.shape:
            require_count("each size in shape", size)
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "labels", distinct_labels(self.labels))
        if self.attribute_sizes is not None:
            object.__setattr__(self, "attribute_sizes", tuple(map(int, self.attribute_sizes)))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Syllabus:
    """What a learner has been taught. Methods know a class by its index in `labels`.

    Attributes:
        spec: as given to `init`.
        labels: the spec's labels, then those that tasks brought.
        tasks: for each task so far, its classes in rising order.
        in_task: the last of them has begun, and not ended.
    """

    spec: Spec
    labels: tuple[Label, ...]
    tasks: tuple[tuple[int, ...], ...] = ()
    in_task: bool = False

    def with_task(self, y: np.ndarray) -> "Syllabus":
        """With one more task, whose examples have these labels."""
        present = sorted_labels(y)
        labels = tuple(dict.fromkeys(self.labels + present))
        wanted = set(present)
        classes = tuple(index for index, label in enumerate(labels) if label in wanted)
        return Syllabus(self.spec, labels, (*self.tasks, classes))

    def indices(self, y: Any) -> np.ndarray:
        """The place of each label in `labels`, as `step` takes it; -1 for an unknown one."""
        return label_indices(as_labels(y), self.labels)

    @property
    def seen(self) -> tuple[int, ...]:
        """The classes of all tasks so far, in rising order."""
        return tuple(sorted(set().union(*self.tasks)))

    def rows_of(self, task: int) -> slice:
        """A task's rows, in a table that has one for each class of each task in order."""
        first = sum(map(len, self.tasks[:task]))
        return slice(first, first + len(self.tasks[task]))

    def check_task(self, task: int) -> None:
        require_count("task", task, minimum=0)
        if task >= len(self.tasks):
            raise InputError(
                f"task {task} has not been learnt; {len(self.tasks)} have, counted from 0"
            )

    def spread(self, probabilities: np.ndarray, classes: tuple[int, ...]) -> Probabilities:
        """Widens probabilities of `classes` to all labels, with zeros for the others."""
        wide = np.zeros((len(probabilities), len(self.labels)), probabilities.dtype)
        wide[:, classes] = probabilities
        return wide


class State(NamedTuple):
    """All that a learner remembers, as a pytree. The layout of `memory` is the method's own."""

    syllabus: Syllabus
    memory: Any


class Footprint(NamedTuple):
    """The size of what a method keeps; `None` where a count does not apply."""

    parameters: int | None = None
    stored_examples: int | None = 0


class OnePass(NamedTuple):
    """`outputs(key, state, x, task or None)` on the host, and the functions that it stands for.

    A copy of the learner in which one of those was replaced does not use it. `label_outputs` is
    the same with no task scores, whose cost grows with the tasks.
    """

    outputs: Callable[[Key, State, Any, int | None], Outputs]
    stands_for: tuple[Any, ...]
    label_outputs: Callable[[Key, State, Any, int | None], Outputs] | None = None


class ManySteps(NamedTuple):
    """`run(key, state, examples, batch_size) -> (state, info)` is one compiled pass of `step`.

    A copy of the learner with another `step` than the one that it stands for does not use it.
    """

    run: Callable[[Key, State, Examples, int], tuple[State, Info]]
    stands_for: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """A continual-learning method, as a record of pure functions. See `make_learner`.

    `init`, `begin_task`, `step` and `apply` are the traceable layer: `jit`, `vmap`, `scan` and
    `grad` work on them, and they check only shapes. The rest is the host layer, which checks
    values too. A learner that lives on the host has `None` from `begin_task` to `batches`.

    Attributes:
        name: how results call it.
        config: its settings.
        init: `(key, spec) -> state`.
        begin_task: `(key, state, labels, size=None) -> state`. The task's labels, and its number
            of examples if that is known, are static. It ends any task in progress.
        step: `(key, state, batch) -> (state, info)`. The batch's `y` indexes
            `state.syllabus.labels`. The state keeps its tree structure and shapes.
        apply: `(key, state, x, task=None) -> Outputs`, in or between tasks. A learner that must be
            told the task takes the newest by default.
        end_task: `(key, state, examples=None) -> state`, with examples as `learn` takes them. It
            runs on the host, unless the method needs no examples there.
        batches: `(key, state, examples)` yields the key and the batch of each step of `learn`.
        learn: `(key, state, examples) -> (state, info)` learns one more task: it is `begin_task`,
            a `step` for each of `batches`, and `end_task`, all with its own key.
        predict: `(key, state, x, task) -> [examples, labels]`, the class probabilities under one
            task. Columns follow `state.syllabus.labels`.
        task_scores: `(key, state, x) -> [tasks, examples]`, an unnormalised log-weight for each
            task. `None` for a method that must be told the task.
        routing: with no task given, answer by the "best" task, or by a sum over tasks "weighted"
            by the softmax of their scores.
        marginal: `(key, state, x) -> [examples, labels]`, for a method that has its class
            probabilities over all tasks directly. It takes the place of `routing`.
        novelty: `(key, state, x) -> [examples]`, higher for input less like any learnt task, and
            above 0 for input that counts as novel. `None` for a method that cannot tell.
        refusal: `(spec) -> reason`, or `None` if the method is defined for that spec.
        training_group: `(spec) -> anything hashable`. Scenarios of one group share one training.
        footprint: `(state) -> Footprint`.
        pack: `(state) -> {name: array}`, with no unused capacity. Its size is a result's `bytes`.
        unpack: the inverse of `pack`.
        forget: `(state, label) -> state` without that class. `None` if the method cannot.
        unlearn: `(state, examples) -> state` as if it had never learnt them, or `None` likewise.
            A class or a task that is left empty goes, so later ones move up.
        boundaries: `(state) -> {name: positions}`, for a learner that finds its own tasks.
        one_pass: private.
        many_steps: private.
    """

    name: str
    config: Any = None
    init: Callable[[Key, Spec], State]
    begin_task: Callable[..., State] | None = None
    step: Callable[[Key, State, Any], tuple[State, Info]] | None = None
    apply: Callable[..., Outputs] | None = None
    end_task: Callable[..., State] | None = None
    batches: Callable[[Key, State, Examples], Iterator[tuple[Key, Examples]]] | None = None
    learn: Callable[[Key, State, Examples], tuple[State, Info]]
    predict: Callable[[Key, State, Any, int], Probabilities]
    task_scores: Callable[[Key, State, Any], TaskScores] | None = None
    routing: Literal["best", "weighted"] = "best"
    marginal: Callable[[Key, State, Any], Probabilities] | None = None
    novelty: Callable[[Key, State, Any], Float[np.ndarray, " examples"]] | None = None
    refusal: Callable[[Spec], str | None] = lambda spec: None
    training_group: Callable[[Spec], Hashable] = lambda spec: None
    footprint: Callable[[State], Footprint] = lambda state: Footprint()
    pack: Callable[[State], dict[str, np.ndarray]] | None = None
    unpack: Callable[[Mapping[str, np.ndarray]], State] | None = None
    forget: Callable[[State, Label], State] | None = None
    unlearn: Callable[[State, Examples], State] | None = None
    boundaries: Callable[[State], dict[str, list[int]]] | None = None
    one_pass: OnePass | None = None
    many_steps: ManySteps | None = None

    def __post_init__(self) -> None:
        require_choice("routing", self.routing, ("best", "weighted"))

    def __repr__(self) -> str:
        return f"Learner(name={self.name!r}, config={self.config!r})"

    @property
    def inference(self) -> tuple[Any, ...]:
        """All that decides how it answers."""
        return self.predict, self.task_scores, self.routing, self.marginal, self.novelty

    def why_undefined(self, spec: Spec) -> str | None:
        """The reason that this method cannot run in the spec's scenario, if there is one."""
        reason = self.refusal(spec)
        if reason is None and spec.scenario != "task" and self.task_scores is None:
            reason = "it must be told the task"
        return reason and f"{self.name} cannot run in the {spec.scenario} scenario: {reason}"
