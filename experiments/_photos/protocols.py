"""How `photo_rules` teaches and scores each method. Everything is learnt through a `Model`."""

from typing import Any

import numpy as np

import nesyjax
from experiments._photos.albums import Album
from experiments._photos.concepts import CONCEPTS, photos_of, split_rows, truth_of
from nesyjax.core.inputs import take
from nesyjax.core.percepts import Percepts
from nesyjax.scenes.rules.matching import rule_probabilities
from nesyjax.scenes.rules.parsing import parse

METHODS = {
    "nesy_rules": "rules, layouts and the encoder's features",
    "symbolic_rules": "learnt rules alone",
    "written": "the concept's true rule, which is not learnt and so measures the detector",
    "analytic": "the encoder's features alone",
    "counts": "`analytic` on the expected number of each kind of object",
    "nesybicl": "the paper's method on the same objects and features, always told the task",
}
_ON_VECTORS = ("analytic", "counts")
_TASK_CLASSES = 2
_FEWEST = 2  # photographs of a class: one to learn, and one to test


def learn_concepts(method: str, album: Album, seen: Percepts, seed: int) -> list[dict[str, Any]]:
    """Learns a concept a task, as two classes, and then scores each.

    A method that reads vectors gets a model for each, since one photograph serves many concepts.
    """
    assert album.annotated is not None
    photos, x, model = photos_of(album.annotated), _inputs(method, seen), _model(method, seed)
    tests = []
    for concept in CONCEPTS:
        truth = truth_of(concept, photos)
        if min(truth.sum(), (~truth).sum()) < _FEWEST:
            continue
        (train, test), y = split_rows(truth, seed), np.where(truth, "", "not ") + concept.name
        if method != "written":
            model = _model(method, seed) if method in _ON_VECTORS else model
            model = model.learn(take(x, train), y[train], task=concept.name)
        tests.append((concept, model, take(x, test), truth[test]))
    rows = []
    for concept, own, asked, truth in tests:
        own, row = own if method in _ON_VECTORS else model, {"name": concept.name}
        if method == "written":
            found = rule_probabilities([parse(concept.rule)], asked.objects)[:, 0] >= 0.5
        else:
            found = own.predict(asked, task=concept.name).labels == concept.name
            row |= _rule_of(own, concept.name)
        rows.append(row | {"score": float(found[truth].mean() + (~found)[~truth].mean()) / 2})
    return rows


def learn_classes(method: str, album: Album, seen: Percepts, seed: int) -> list[dict[str, Any]]:
    """Learns the classes two at a time, in an order that the seed picks, and gives each recall."""
    y, x, model = album.labels, _inputs(method, seen), _model(method, seed)
    (train, test), order = (
        split_rows(y, seed),
        np.random.default_rng(seed).permutation(np.unique(y)),
    )
    tasks = np.split(order, range(_TASK_CLASSES, len(order), _TASK_CLASSES))
    for number, classes in enumerate(tasks):
        rows = train[np.isin(y[train], classes)]
        model = model.learn(take(x, rows), y[rows], task=str(number))
    told = {name: str(n) for n, own in enumerate(tasks) for name in own if method == "nesybicl"}
    found = []
    for name in np.unique(y).tolist():
        labels = model.predict(take(x, test[y[test] == name]), task=told.get(name)).labels
        found.append(
            {"name": name, "score": float(np.mean(labels == name))} | _rule_of(model, name)
        )
    return found


def _model(method: str, seed: int) -> nesyjax.Model:
    learners = {"analytic": nesyjax.analytic(embedding=True), "counts": None, "written": None}
    kind = "table" if method in _ON_VECTORS else None
    return nesyjax.Model(learners.get(method, method), seed=seed, kind=kind, tell=lambda line: None)


def _inputs(method: str, seen: Percepts) -> Any:
    if method == "counts":
        return np.einsum("ns,nsv->nv", seen.objects.presence, seen.objects.attributes[0])
    return seen.features if method == "analytic" else seen


def _rule_of(model: nesyjax.Model, label: str) -> dict[str, Any]:
    has_rules = model.learnt and model.learnt.learner.method.symbols.rule_book
    return {"rule": model.rules[label]} if has_rules else {}
