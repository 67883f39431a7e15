"""A long episode of Sketch scenes, ten classes a task, learnt from pixels."""

import dataclasses
import sys

import numpy as np
from absl import flags

from experiments.benchmark import Benchmark
from experiments.launcher import Flags, launch, progress
from nesyjax.data.layouts import PRESETS
from nesyjax.data.perception_quality import exact_graph_rate
from nesyjax.data.scenes import sketch_stream
from nesyjax.data.sketch import Sketch, render, sample_scenes, true_objects
from nesyjax.data.sketch_perception import sketch_perception
from nesyjax.data.stream import Stream
from nesyjax.perception import perceive
from nesyjax.report.files import Findings

_CHECKED_TASKS = 10  # whose scenes are perceived a second time, to score the detector


def scene_flags(options: Flags) -> None:
    flags.DEFINE_enum(
        "preset", "relational", PRESETS, "How a task's classes differ.", flag_values=options
    )
    flags.DEFINE_float(
        "noise", 8.0, "The most that an object moves on each axis, in px.", flag_values=options
    )
    source = "Objects are found in the pixels, or handed over by the generator."
    flags.DEFINE_enum("perception", "detector", ["detector", "oracle"], source, flag_values=options)


def stream(options: Flags, tasks: int, seed: int) -> Stream:
    return sketch_stream(
        tasks,
        preset=options.preset,
        noise=options.noise,
        seed=seed,
        perception=options.perception,
        features=options.methods != ["symbolic"],
        progress=progress,
    )


def with_perception(options: Flags, findings: Findings) -> Findings:
    """Says where the objects came from and, for the detector, how good they were."""
    exact, tasks = None, min(*map(int, options.tasks), _CHECKED_TASKS)
    note = "Perception: oracle. Objects come from the generator, not from pixels."
    if options.perception == "detector":
        perception, rates = sketch_perception(), []
        split = "validation" if options.validation else "test"
        for seed, task in np.ndindex(options.seeds, tasks):
            sketch = Sketch(options.preset, options.noise, options.seed + seed)
            scenes = sample_scenes(sketch, task, split, 50)
            found = perceive(perception, render(scenes)).objects
            rates.append(exact_graph_rate(found, true_objects(scenes)))
        exact = float(np.mean(rates))
        note = f"Perception: detector. In the first {tasks} tasks, it got {exact:.2%} of {split} "
        note += "graphs exactly right."
    return dataclasses.replace(
        findings,
        text=f"{findings.text}\n\nPreset {options.preset}, noise {options.noise:g} px. {note}",
        data={**findings.data, "perception": {"source": options.perception, "exact_graphs": exact}},
        rows=[{**row, "perception": options.perception} for row in findings.rows],
    )


SKETCH_LONG = Benchmark(
    name="sketch_long",
    description=__doc__,
    stream=stream,
    tasks=50,
    methods="nesybicl,symbolic,finetune",
    scenarios="task",
    defaults=lambda options, scenario: {"*": {"hidden": (128, 128), "epochs": 10}},
    own_flags=[scene_flags],
    annotate=with_perception,
)

if __name__ == "__main__":
    sys.exit(launch(SKETCH_LONG.experiment))
