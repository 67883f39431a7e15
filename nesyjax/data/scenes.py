"""Streams of generated scenes, perceived one task at a time."""

import functools
from collections.abc import Callable

import numpy as np

from nesyjax.base import Examples, Progress, Scenario, Spec, Task
from nesyjax.data.bayes_limit import bayes_correct
from nesyjax.data.sketch import Sketch, render, sample_scenes, true_objects
from nesyjax.data.sketch_perception import FEATURES, sketch_perception
from nesyjax.data.stream import Stream
from nesyjax.errors import InputError, require_choice, require_count
from nesyjax.perception import perceive
from nesyjax.percepts import Percepts


def sketch_stream(
    tasks: int = 10,
    *,
    preset: str = "relational",
    noise: float = 8.0,
    seed: int = 0,
    perception: str = "detector",
    features: bool = True,
    train_per_class: int = 200,
    test_per_class: int = 50,
    progress: Progress | None = None,
) -> Stream:
    """Tasks of ten Sketch classes each, as `Percepts`. Task t has labels 10t to 10t + 9.

    Perception is pretrained when the first task is loaded, unless it is in the cache.

    Args:
        tasks: how many. A task does not depend on how many follow it.
        preset: "relational", "shared_objects", "independent" or "hidden_cue".
        noise: the most that an object moves along each axis, in pixels.
        seed: chooses the classes and their scenes.
        perception: objects come from the "detector", which reads pixels, or from the generator
            ("oracle"). Features come from the frozen backbone either way.
        features: `False` leaves a single zero for them, so that the oracle draws no pixels.
        train_per_class: training scenes of each class.
        test_per_class: test scenes of each class, and as many validation scenes.
        progress: wraps the steps of pretraining, as `progress(iterable, description)`.
    """
    sketch = Sketch(preset, noise, seed)
    require_count("tasks", tasks)
    require_count("train_per_class", train_per_class)
    require_count("test_per_class", test_per_class)
    require_choice("perception", perception, ("detector", "oracle"))
    if tasks > sketch.max_tasks:
        raise InputError(f"the {preset} preset has at most {sketch.max_tasks} tasks; got {tasks}")
    pretrained = functools.cache(lambda: sketch_perception(progress))

    def examples(task: int, split: str, per_class: int) -> Examples:
        scenes = sample_scenes(sketch, task, split, per_class)
        x = Percepts(np.zeros((len(scenes.labels), 1), np.float16), true_objects(scenes))
        if features or perception == "detector":
            seen = perceive(pretrained(), render(scenes))
            x = x._replace(features=seen.features) if features else x
            x = x._replace(objects=seen.objects) if perception == "detector" else x
        return Examples(x, task * sketch.classes + scenes.labels)

    def loader(split: str) -> Callable[[int], Task]:
        return lambda task: Task(
            examples(task, "train", train_per_class), examples(task, split, test_per_class)
        )

    def bayes_limit(scenario: Scenario) -> float:
        def correct(task: int) -> np.ndarray:
            # A pool gives its task away, so `batch` has the limit of `task`.
            rivals = [task] if scenario in ("task", "batch") else range(tasks)
            scenes = sample_scenes(sketch, task, "test", test_per_class)
            return bayes_correct(sketch, scenes, task, rivals, shared_labels=scenario == "domain")

        return float(np.mean([correct(task) for task in range(tasks)]))

    labels = np.arange(tasks * sketch.classes).reshape(tasks, -1)
    return Stream(
        spec=Spec(
            shape=(FEATURES if features else 1,),
            kind="percepts",
            head="shared",
            labels=tuple(labels.ravel().tolist()),
            tasks=tasks,
            task_classes=sketch.classes,
        ),
        classes=tuple(map(tuple, labels.tolist())),
        load=loader("test"),
        load_validation=loader("validation"),
        generated=True,
        bayes_limit=bayes_limit,
    )
