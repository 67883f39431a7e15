"""The three experts of `nesy_rules`, and what their product says of a scene."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from nesyjax.core.evidence import LogWeights, entries_of, two_level
from nesyjax.core.inputs import take
from nesyjax.core.percepts import Percepts
from nesyjax.core.records import State, Syllabus
from nesyjax.methods.routed.symbolic_soft import SoftMemory, match_prototypes, score_prototypes
from nesyjax.methods.rules.appearance import Appearance, appearance_scores
from nesyjax.methods.rules.rule_book import RuleBook, rule_novelty, rule_scores
from nesyjax.scenes.graphs.names import align_names
from nesyjax.scenes.graphs.soft_prototypes import MAX_OBJECTS
from nesyjax.scenes.rules.worlds import compact_objects

EXPERTS = ("rules", "layout", "appearance")
# Layout and appearance treat correlated evidence as independent, so their weights go far below 1.
_LEVELS = ((0, 0.5, 1), (0, 0.03, 0.1, 0.25, 0.5, 1), (0, 0.003, 0.01, 0.03, 0.1, 0.3))
GRID = np.array([each for each in itertools.product(*_LEVELS) if any(each)])
# Under the prior, each expert is as likely to take part as not.
_LOG_PRIOR = -((GRID > 0) * np.log([len(each) - 1 for each in _LEVELS])).sum(axis=1)
_DECIMALS = 3  # a weight is rounded, so that an expert with no support gets exactly 0
_RELIABLE = 0.85  # the recall of the answer's rule, from which a scene that meets none is novel


class Ensemble(NamedTuple):
    """The three experts, and their weights in the product.

    Attributes:
        weights: each expert's weight within each task. Later tasks do not change it.
        losses: the loss between tasks of each candidate triple of weights, summed over the tasks.
        written: the tasks that have only written rules, and so neither layouts nor appearance.
    """

    book: RuleBook
    layouts: SoftMemory
    appearance: Appearance
    weights: Float[np.ndarray, "tasks experts"]
    losses: Float[np.ndarray, " grid"]
    written: Bool[np.ndarray, " tasks"]


def posterior_mean(losses: Float[np.ndarray, " grid"]) -> Float[np.ndarray, " experts"]:
    """Returns the posterior mean of the experts' weights, given each candidate's loss."""
    return (softmax(_LOG_PRIOR - losses) @ GRID).round(_DECIMALS)


def score_ensemble(state: State, x: Any, task: int | None) -> tuple[LogWeights, Any]:
    """Returns log p(class | x) = Σ_e w_e · score_e(class, x) + constant, and the novelty."""
    syllabus, ensemble = state
    within, between, novelty = _weigh_experts(state, x, task)
    evidence = _multiply(state, task, within, between)
    if task is not None:
        return evidence, None
    unmet, best = rule_novelty(ensemble.book, syllabus, x.objects, None), evidence.argmax(axis=1)
    if novelty is None:
        return evidence, unmet
    ruled = (ensemble.book.trust.recall[best] >= _RELIABLE) & (unmet > 0) & (novelty <= 0)
    return evidence, np.where(ensemble.written[_owners(syllabus)[best]] | ruled, unmet, novelty)


def find_decider(state: State, x: Any, task: int | None) -> str | None:
    """Names the expert with the largest share in one scene's margin over the runner-up."""
    within, between, _ = _weigh_experts(state, x, task)
    entries = entries_of(state.syllabus, task)
    labels, owners = np.concatenate(state.syllabus.tasks)[entries], _owners(state.syllabus)[entries]
    best, *others = np.argsort(-_multiply(state, task, within, between)[0], kind="stable")
    if (rival := next((each for each in others if labels[each] != labels[best]), None)) is None:
        return None
    scores = within if owners[best] == owners[rival] else between
    return EXPERTS[np.argmax(scores[:, 0, best] - scores[:, 0, rival])]


def layout_scores(state: State, x: Percepts, task: int | None) -> tuple[LogWeights, Any]:
    """Returns the log-likelihoods under the soft prototypes, and any novelty."""
    ensemble, novelty = state.memory, []

    def score(syllabus: Syllabus, task: int | None) -> LogWeights:
        seen = limit_objects(ensemble.book, x)
        evidence, found = score_prototypes(State(syllabus, ensemble.layouts), seen, task)
        novelty.append(found)
        return evidence - np.log(ensemble.layouts.counts[entries_of(syllabus, task)])

    return _with_written(state, x, task, score), next(iter(novelty), None)


def look_scores(state: State, x: Percepts, task: int | None) -> LogWeights:
    """Returns the scores of the appearance."""
    appearance, features = state.memory.appearance, flat_features(x)
    return _with_written(state, x, task, lambda s, t: appearance_scores(appearance, s, features, t))


def match_layouts(state: State, x: Any, task: int | None) -> tuple[Any, Callable[[int], Any]]:
    """Compares one scene with the prototypes, as `Symbols.prototypes` says. Some have none."""
    learnt = ~state.memory.written[_owners(state.syllabus)]
    own = State(learnt_syllabus(state), state.memory.layouts)
    found, match = match_prototypes(own, x, _learnt_number(state, task))
    asked = learnt[entries_of(state.syllabus, task)]
    probabilities = np.full(len(asked), np.nan)
    probabilities[asked] = found
    return probabilities, lambda entry: match(int(learnt[:entry].sum()))


def learnt_syllabus(state: State) -> Syllabus:
    """Returns the syllabus that layouts and appearance know, which lacks the written tasks."""
    tasks = itertools.compress(state.syllabus.tasks, ~state.memory.written)
    return dataclasses.replace(state.syllabus, tasks=tuple(tasks))


def limit_objects(book: RuleBook, x: Percepts) -> Percepts:
    """Keeps the most probable objects, as many as a prototype can match."""
    objects = compact_objects(align_names(x.objects, book.names)._replace(relations={}))
    return x._replace(objects=take(objects, np.s_[:, :MAX_OBJECTS]))


def flat_features(x: Percepts) -> np.ndarray:
    return x.features.reshape(len(x.features), -1).astype(np.float32)


def _weigh_experts(state: State, x: Any, task: int | None) -> tuple[Any, Any, Any]:
    """Returns each expert's weighted scores within the tasks and between them, and any novelty."""
    syllabus, ensemble = state
    rules_within, rules_between = rule_scores(ensemble.book, syllabus, x.objects, task)
    layout, novelty = layout_scores(state, x, task)
    tasks = range(len(syllabus.tasks)) if task is None else [task]
    looks = np.hstack([look_scores(state, x, each) for each in tasks])
    weights = ensemble.weights[_owners(syllabus)[entries_of(syllabus, task)]]
    within = weights.T[:, None] * np.stack([rules_within, layout, looks])
    if task is not None:
        return within, None, novelty
    rules_between = rules_between - np.log(ensemble.book.trust.counts)
    between = np.stack([rules_between, layout, look_scores(state, x, None)])
    return within, posterior_mean(ensemble.losses)[:, None, None] * between, novelty


def _multiply(state: State, task: int | None, within: Any, between: Any) -> LogWeights:
    if task is not None:
        return within.sum(axis=0)
    between = between.sum(axis=0) + np.log(state.memory.book.trust.counts)
    return two_level(state.syllabus, None, within.sum(axis=0), between)


def _with_written(
    state: State, x: Percepts, task: int | None, score: Callable[[Syllabus, int | None], LogWeights]
) -> LogWeights:
    """Widens an expert's scores. A written class gets the best of them, so its rule decides."""
    learnt = ~state.memory.written[_owners(state.syllabus)][entries_of(state.syllabus, task)]
    if not learnt.any():
        return np.zeros((len(x.features), len(learnt)))
    found = score(learnt_syllabus(state), _learnt_number(state, task))
    wide = np.repeat(found.max(axis=1, keepdims=True), len(learnt), axis=1)
    wide[:, learnt] = found
    return wide


def _learnt_number(state: State, task: int | None) -> int | None:
    return None if task is None else int((~state.memory.written[:task]).sum())


def _owners(syllabus: Syllabus) -> np.ndarray:
    """Returns each entry's task."""
    return np.repeat(np.arange(len(syllabus.tasks)), list(map(len, syllabus.tasks)))
