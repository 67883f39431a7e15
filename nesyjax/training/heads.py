"""Which output of a network stands for which class, in each scenario."""

import dataclasses
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int

from nesyjax.core.batching import capacity_for
from nesyjax.core.readout import UNKNOWN, look_up
from nesyjax.core.records import HEADS, Spec, Syllabus

HeadLayout = Literal["per_task", "shared", "per_class", "per_label"]


def layout_of(spec: Spec, unseen_labels: bool = False) -> HeadLayout:
    """Chooses the network's outputs for a scenario.

    Told the task, it has outputs for each task, or one set that all tasks reuse. Not told, it
    has an output for each class seen so far or, with `unseen_labels`, for each label that it knows.
    """
    if spec.scenario == "task":
        return spec.head
    return "per_label" if unseen_labels else "per_class"


@dataclasses.dataclass(frozen=True)
class Heads:
    """The outputs of the tasks so far. Those in use always come first.

    Attributes:
        layout: see `layout_of`.
        syllabus: of the tasks so far.
        outputs: for each task, the output of each of its classes.
        used: how many outputs stand for a class.
        capacity: how many the network has.
    """

    layout: HeadLayout
    syllabus: Syllabus
    outputs: tuple[tuple[int, ...], ...]
    used: int
    capacity: int

    @property
    def needs_task(self) -> bool:
        return self.layout in HEADS

    def of_labels(self) -> Int[np.ndarray, "2 labels"]:
        """Returns each label's output in the newest task that has it, or -1; and that task."""
        table = np.zeros((2, len(self.syllabus.labels)), np.int32)
        table[0] = -1
        for task, classes in enumerate(self.syllabus.tasks):
            table[0, classes] = self.outputs[task]
            table[1, classes] = task
        return table

    def targets_and_tasks(self, classes: Any) -> tuple[Any, Any]:
        """Looks up `of_labels` for some examples, whose classes may be traced."""
        targets, tasks = self.of_labels()
        return look_up(targets, classes, UNKNOWN), look_up(tasks, classes)

    def allowed(self) -> Bool[np.ndarray, "task_capacity capacity"]:
        """Marks, for each task, the outputs among which its examples are classified in training."""
        rows = capacity_for(len(self.outputs), self.syllabus.spec.tasks)
        allowed = np.zeros((rows, self.capacity), bool)
        for task, outputs in enumerate(self.outputs):
            allowed[task, outputs if self.needs_task else slice(self.used)] = True
        return allowed

    def earlier(self) -> "Heads":
        """Returns the heads before the newest task, in a network of the same capacity."""
        syllabus = dataclasses.replace(self.syllabus, tasks=self.syllabus.tasks[:-1])
        return dataclasses.replace(heads_of(syllabus, self.layout), capacity=self.capacity)


def heads_of(syllabus: Syllabus, layout: HeadLayout) -> Heads:
    spec, output_of, outputs = syllabus.spec, dict[Any, int](), []
    if layout == "per_label" and syllabus.tasks:
        output_of = {each: each for each in range(max(len(spec.labels), syllabus.seen[-1] + 1))}
    for task, classes in enumerate(syllabus.tasks):
        names = {"per_task": [(task, each) for each in classes], "shared": range(len(classes))}
        outputs.append(
            tuple(output_of.setdefault(name, len(output_of)) for name in names.get(layout, classes))
        )
    all_classes = spec.tasks * spec.task_classes
    reserved = {"per_task": all_classes, "shared": spec.task_classes}
    capacity = capacity_for(len(output_of), reserved.get(layout, len(spec.labels) or all_classes))
    return Heads(layout, syllabus, tuple(outputs), len(output_of), capacity)
