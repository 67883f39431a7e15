"""What each command does."""

import json
from argparse import Namespace
from typing import Any

from nesyjax.cli.model_files import lock_model, open_model, read_options
from nesyjax.cli.output import in_markdown, printable, tell
from nesyjax.cli.predictions import print_predictions
from nesyjax.data.audit import join_titles
from nesyjax.errors import InputError, require_count
from nesyjax.evaluation.reports.markup import Table, to_markdown
from nesyjax.evaluation.trial import count_bytes
from nesyjax.model.model import Model
from nesyjax.model.storage import load_perception, load_to_inspect, save


def learn(options: Namespace) -> None:
    with lock_model(options.model):
        detector = options.perception and load_perception(
            options.perception, encoder=options.encoder
        )
        if options.model.exists():
            model = open_model(options)
            _require_unchanged(options, model, detector)
        else:
            first = {"perception": detector, "seed": options.seed or 0, "kind": options.kind}
            first |= {"encoder": None if detector else options.encoder, "image_side": options.side}
            model = Model(options.method, tell=tell, **first)
        if options.half_life is not None:
            model = model._with_half_life(options.half_life)
        known = len(model.labels)
        model, summary = model._learn(options.data, None, options.task, read_options(options))  # type: ignore[arg-type]
        save(model, options.model)
    if summary:
        tell(summary)
    elif len(model.tasks) > 1 and "label" in model.columns and not options.label:
        tell(f"{options.data}: the label is column {model.columns['label'][0]}")
    classes = len(model._require_learnt().state.syllabus.tasks[-1])
    new = len(model.labels) - known
    print(printable(f"learnt task {model.tasks[-1]}: {classes} classes, {new} of them new"))


def forget(options: Namespace) -> None:
    with lock_model(options.model):
        model = open_model(options).forget(options.label)
        save(model, options.model)
    print(printable(f"forgot {options.label}; {len(model.labels)} classes are left"))


def predict(options: Namespace) -> None:
    require_count("--top", options.top)
    model = open_model(options)
    print_predictions(model, options, model._answers(options.data, **_question(options)))


def evaluate(options: Namespace) -> None:
    scores = open_model(options).evaluate(options.data, **_question(options))
    scores["scenario"] = "task" if options.task else "batch" if options.pooled else "class"
    told = {"task": "their task", "batch": "that they share a task", "class": "nothing of the task"}
    text = f"{scores['accuracy']:.2%} of {scores['examples']:,} examples, "
    text += f"told {told[scores['scenario']]}"
    if scores["unknown_labels"]:
        text += f"; {scores['unknown_labels']:,} have labels that the model has not learnt"
    print(json.dumps(scores) if options.json else text)


def inspect(options: Namespace) -> None:
    model, encoder = load_to_inspect(options.model)
    learner, state, schema, *_ = model._require_learnt()
    counts = learner.method.task_info(state)
    merged, unmerged = counts.get("parameters", 0), counts.get("unmerged_parameters")
    tasks: list[dict[str, Any]] = [
        {"name": name, "classes": [model.labels[each] for each in classes]}
        for name, classes in zip(model.tasks, state.syllabus.tasks, strict=True)
    ]
    facts = {
        "method": learner.name,
        "kind": "scenes" if state.syllabus.spec.kind == "percepts" else schema.kind,
        "shape": schema.shape or state.syllabus.spec.shape,
        "encoder": encoder,
        "half_life": getattr(learner.config, "half_life", None),
        "columns": model.columns,
        "tasks": tasks,
        "classes": model.labels,
        "bytes": count_bytes(learner, state),
        "file_bytes": options.model.stat().st_size,
        **learner.footprint(state)._asdict(),
        "merging": None if unmerged is None else {"unmerged": unmerged, "merged": merged},
    }
    if options.json:
        print(json.dumps(facts))
        return
    size = " × ".join(map(str, facts["shape"]))  # type: ignore[arg-type]
    print(f"{learner.name} knows {len(model.labels)} classes. Input: {facts['kind']}, size {size}.")
    print(f"It has learnt {facts['bytes']:,} bytes, in a file of {facts['file_bytes']:,}.")
    for role, titles in model.columns.items():
        print(printable(f"{role.capitalize()}: {join_titles(titles)}."))
    if facts["half_life"]:
        print(f"An example counts half after {facts['half_life']:,g} later ones.")
    if encoder:
        revision = f", revision {encoder['revision']}" if encoder["revision"] else ""
        print(printable(f"Its encoder is {encoder['name']}{revision}."))
    if unmerged:
        saved = 1 - merged / unmerged
        print(f"Merging saved {saved:.1%} of its networks' {unmerged:,} parameters.")
    rows = [[in_markdown(t["name"]), ", ".join(map(in_markdown, t["classes"]))] for t in tasks]
    print(f"\n{to_markdown([Table(['task', 'classes'], rows)])}")


def _question(options: Namespace) -> dict[str, Any]:
    return {"task": options.task, "pooled": options.pooled, **read_options(options)}


def _require_unchanged(options: Namespace, model: Model, detector: Any) -> None:
    learnt = model._require_learnt()
    fixed = {"method": learnt.learner.name, "seed": model.seed, "kind": learnt.schema.kind}
    fixed["kind"] = "scenes" if fixed["kind"] == "percepts" else fixed["kind"]
    if learnt.schema.kind == "image" and options.side is not None:
        side = max(learnt.schema.shape[:2])  # without an encoder, the flag is only a limit
        fixed["side"] = side if model.encoder or options.side < side else options.side
    for name, value in fixed.items():
        if getattr(options, name) not in (None, value):
            raise InputError(f"{options.model} has --{name}={value}, which its first task fixed")
    if detector and not (model.perception and detector.identity == model.perception.identity):
        raise InputError(f"{options.model} was not made with the perception {options.perception}")
