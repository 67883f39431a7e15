"""The commands for scenes."""

import itertools
from argparse import Namespace

from nesyjax.cli.model_files import (
    lock_model,
    new_detector,
    open_model,
    read_options,
    require_folder,
    require_picture,
)
from nesyjax.cli.output import printable, tell
from nesyjax.core.progress import progress
from nesyjax.data.readers.images import read_image
from nesyjax.errors import InputError, require_count
from nesyjax.methods.rules.rule_book import list_rules
from nesyjax.model.detector import train_perception
from nesyjax.model.explanation import weights_text
from nesyjax.model.model import Model
from nesyjax.model.storage import load_to_inspect, require_replaceable, save, save_perception
from nesyjax.scenes.rules.formulas import as_text

_SCORES = {
    "precision": "precision",
    "recall": "recall",
    "average_precision": "at an overlap of 0.5, AP",
    "average_recall": "AR",
}


def perceive(options: Namespace) -> None:
    require_count("--steps", options.steps)
    if options.side is not None:
        require_count("--side", options.side, minimum=16)
    require_folder(options.perception)
    require_replaceable(options.perception, "perception")  # before the training, which is long
    names = ("encoder", "steps", "side", "seed", "test", "crowds")
    settings = {name: getattr(options, name) for name in names}
    detector, scores = train_perception(
        options.annotations, options.images, tell=tell, progress=progress, **settings
    )
    save_perception(detector, options.perception)
    height, width, _ = detector.image_shape
    seen = ", ".join(detector.vocabulary)
    print(printable(f"The detector sees {seen}, at {width} × {height} pixels."))
    if scores:
        figures = ", ".join(f"{_SCORES[name]} {value:.1%}" for name, value in scores.items())
        print(f"On {'the test' if options.test else 'held-out'} scenes: {figures}.")


def rules(options: Namespace) -> None:
    if options.set:
        with lock_model(options.model):
            if options.detector is None or options.model.exists():
                model = open_model(options)
            else:
                model = Model(perception=new_detector(options), encoder=options.encoder, tell=tell)
            model = model.with_rule(*options.set, task=options.task)
            save(model, options.model)
    elif options.objects:
        raise InputError("--objects changes the model, so it needs --set")
    else:
        model, _ = load_to_inspect(options.model)
    learnt = model._require_learnt()
    learner, state = learnt.learner, learnt.state
    wanted = model._task_number(options.task)
    for task, own in itertools.groupby(list_rules(learner, state), key=lambda entry: entry.task):
        if wanted in (None, task):
            weights = learner.method.symbols.expert_weights(state, task)
            weighing = f", which weighs {weights_text(weights)}" if weights else ""
            print(printable(f"# task {model.tasks[task]}{weighing}"))
            for entry in own:
                print(printable(f"{model.labels[entry.label]}: {as_text(entry.rule)}"))


def explain(options: Namespace) -> None:
    if out := options.out:
        require_picture("--out", out, options.image, options.model)
    model = open_model(options)
    found = model.explain(
        options.image, task=options.task, name=options.name, **read_options(options)
    )
    if out:
        from nesyjax.cli.drawing import draw_explanation, write_picture  # Matplotlib is slow

        pixels = read_image(options.image) if model.perception else None
        size = model._require_learnt().schema.shape
        if pixels is not None and model._pipeline.detector:  # its boxes are in the image's pixels
            size = pixels.shape
        write_picture(draw_explanation(found, pixels, size), out)
    print("\n".join(map(printable, found.lines())))
