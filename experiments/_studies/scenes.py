"""What the experiments on scenes share: flags, streams, settings and the note on perception."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments._launch.benchmark import Benchmark
from experiments._launch.findings import Findings
from experiments._launch.launcher import Flags
from experiments._launch.learners import Defaults
from nesyjax.core.progress import progress
from nesyjax.data.datasets.scenes.domain import Domain
from nesyjax.data.datasets.scenes.layouts import PRESETS, World
from nesyjax.data.datasets.scenes.placement import sample_scenes
from nesyjax.data.datasets.scenes.pretrained import pretrained_detector
from nesyjax.data.datasets.scenes.streams import DOMAINS, perceive_scenes, perceived, scene_stream
from nesyjax.data.streams.stream import Stream
from nesyjax.errors import InputError, require_choice, require_count
from nesyjax.scenes.detectors.scores import exact_graph_rate

# The same for every method, so that they compare.
NETWORK: dict[str, Any] = {"hidden": (128, 128), "epochs": 10}
# These keep many networks, and so keep their own small ones.
MERGED: Defaults = {
    "cbln_routed": {"hidden": (16, 16), "epochs": None, "batch_size": 128, "network": None},
    "nesy_cbln": {"hidden": (16,), "epochs": None, "batch_size": 128, "network": None},
    "nesy_rules": {"hidden": (16,), "epochs": None, "batch_size": 128, "network": None},
}
# Buffers are budgets: a twentieth of the training scenes. The rest won on validation data.
BASELINES: Defaults = {
    "finetune": {"learning_rate": 1e-5},
    "ewc": {"strength": 100.0},
    "si": {"strength": 100.0},
    "lwf": {"strength": 0.3},
    "er": {"buffer_per_class": 10},
    "gem": {"memories": 100, "margin": 1.0},
}
_CHECKED_TASKS = 10  # whose scenes are perceived a second time, to score the detector


def preset_flag(options: Flags) -> None:
    text = "How a task's classes differ."
    flags.DEFINE_enum("preset", "relational", PRESETS, text, flag_values=options)


def noise_flag(options: Flags) -> None:
    text = "The most that an object moves on each axis, in Sketch's pixels."
    flags.DEFINE_float("noise", 8.0, text, flag_values=options)


def perception_flag(options: Flags) -> None:
    source = "Objects are found in the pixels, or handed over by the generator."
    flags.DEFINE_enum("perception", "detector", ["detector", "oracle"], source, flag_values=options)


def samples_flag(options: Flags) -> None:
    flags.DEFINE_integer("samples", 200, "Training scenes of each class.", flag_values=options)


def domains_flag(options: Flags) -> None:
    flags.DEFINE_list("domain", ",".join(DOMAINS), "Which kinds of scene.", options)


SCENE_FLAGS = (preset_flag, noise_flag, perception_flag, samples_flag)


def domains_in(options: Flags) -> list[Domain]:
    if not options.domain:
        raise InputError(f"--domain needs some of {', '.join(DOMAINS)}")
    for name in options.domain:
        require_choice("--domain", name, DOMAINS)
    return [DOMAINS[name] for name in dict.fromkeys(options.domain)]


def world_of(options: Flags, domain: Domain, seed: int, classes: int = 10) -> World:
    return World(domain, options.preset, options.noise, seed, classes)


def percept_stream(options: Flags, world: World, tasks: int, keep: bool = False) -> Stream:
    require_count("--samples", options.samples)
    features = not set(options.methods) <= {"symbolic", "symbolic_soft", "symbolic_rules"}
    view = perceived(world, options.perception, features, progress)
    return scene_stream(world, tasks, view, options.samples, keep=keep)


def with_perception(options: Flags, findings: Findings, world: World) -> Findings:
    """Says where the objects came from and, for the detector, how good they were."""
    exact = None
    tasks = min(*map(int, options.tasks), _CHECKED_TASKS)
    note = "Perception: oracle. Objects come from the generator, not from pixels."
    if options.perception == "detector":
        domain = world.domain
        rates = []
        perception = pretrained_detector(domain)
        split = "validation" if options.validation else "test"
        for seed, task in np.ndindex(options.seeds, tasks):
            own = dataclasses.replace(world, seed=options.seed + seed)
            scenes = sample_scenes(own, task, split, 50)
            found = perceive_scenes(domain, perception, scenes).objects
            rates.append(exact_graph_rate(found, domain.true_objects(scenes)))
        exact = float(np.mean(rates))
        note = f"Perception: detector. In the first {tasks} tasks, it got {exact:.2%} of {split} "
        note += "graphs exactly right."
    scenes_text = (
        f"{world.domain.name.title()}, preset {options.preset}, noise {options.noise:g}, "
        f"{options.samples} training scenes a class."
    )
    return dataclasses.replace(
        findings,
        text=[*findings.text, f"{scenes_text} {note}"],
        data={**findings.data, "perception": {"source": options.perception, "exact_graphs": exact}},
        rows=[{**row, "perception": options.perception} for row in findings.rows],
    )


def long_episode(
    description: str | None, domain: Domain, classes: int, methods: Sequence[str]
) -> Benchmark:
    """Makes a benchmark of fifty tasks, with the baselines on the frozen backbone."""
    baselines = ("ewc", "si", "lwf", "er")

    def baselines_flag(options: Flags) -> None:
        text = f"Add {', '.join(baselines)}, and give baselines the settings of `scenes`."
        flags.DEFINE_bool("baselines", False, text, options)

    def stream(options: Flags, tasks: int, seed: int) -> Stream:
        return percept_stream(options, world_of(options, domain, seed, classes), tasks)

    return Benchmark(
        name=f"{domain.name}_long",
        description=description,
        stream=stream,
        tasks=50,
        methods=",".join(methods),
        scenarios="task",
        defaults=lambda options, scenario: {
            "*": NETWORK,
            **MERGED,
            **(BASELINES if options.baselines else {}),
        },
        own_flags=[*SCENE_FLAGS, baselines_flag],
        flag_defaults=lambda options: (
            {"methods": ",".join([*methods, *baselines])} if options.baselines else {}
        ),
        annotate=lambda options, findings: with_perception(
            options, findings, world_of(options, domain, options.seed, classes)
        ),
    )
