"""Rules, soft prototypes and appearance, each weighed by how well it foretells a task's labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from nesyjax.core.batching import host_rng
from nesyjax.core.evidence import LogWeights, entries_of, two_level
from nesyjax.core.factories import configured_by
from nesyjax.core.inputs import features_of, take
from nesyjax.core.learner import Learner
from nesyjax.core.percepts import Objects, Percepts
from nesyjax.core.records import Examples, Key, Spec, State
from nesyjax.methods.nesybicl.reasoner import attribute_counts
from nesyjax.methods.nesybicl.symbolic import ON_SCENES
from nesyjax.methods.routed.experts import Experts
from nesyjax.methods.routed.hybrid import Generative, HybridMemory, hybrid_learner, without_networks
from nesyjax.methods.routed.nesy_cbln import NesyCblnConfig
from nesyjax.methods.routed.symbolic_soft import (
    SoftMemory,
    extend_prototypes,
    no_prototypes,
    soft_assessment,
    soft_parameters,
)
from nesyjax.methods.rules import weighing
from nesyjax.methods.rules.appearance import (
    Appearance,
    appearance_scores,
    left_out,
    no_appearance,
    with_classes,
)
from nesyjax.methods.rules.rule_book import RuleBook, empty_book, rule_scores, with_task
from nesyjax.methods.rules.symbolic_rules import SymbolicRulesConfig
from nesyjax.scenes.graphs.names import in_names
from nesyjax.scenes.graphs.soft_matching import DETECTED, detections_of, log_likelihood
from nesyjax.scenes.graphs.soft_prototypes import MAX_OBJECTS, fit_prototype
from nesyjax.scenes.rules.worlds import compacted_objects

_PAIRS_FITTED = (
    4000  # of objects, in the scenes that one prototype is fitted on; it bounds the time
)
_FOLD = 30  # scenes of a class, at most, in each half of the cross-validation
_FEWEST_TO_VALIDATE = 4  # scenes of a class
_NETWORK_SCENES = 300  # in a task; with fewer, too few are held out to judge a network by
_OVERRULED = 1e6  # nats, against weights that would slight a rule that the user gave


@dataclasses.dataclass(frozen=True, kw_only=True)
class NesyRulesConfig(NesyCblnConfig, SymbolicRulesConfig):
    """Settings of `nesy_rules`: those of `nesy_cbln` and of `symbolic_rules`."""


class Panel(NamedTuple):
    """The three experts.

    Attributes:
        weights: of each within each task. They never change.
        losses: of the weights between tasks, summed over all tasks so far.
    """

    book: RuleBook
    layouts: SoftMemory
    appearance: Appearance
    weights: Float[np.ndarray, "tasks experts"]
    losses: Float[np.ndarray, " grid"]


@configured_by(NesyRulesConfig)
def nesy_rules(config: NesyRulesConfig) -> Learner:
    """For scenes whose classes may be rules, layouts or appearances. It needs `Percepts`.

    It is a product of three experts: `symbolic_rules`, `symbolic_soft` and class means of the
    features. Their weights come from cross-validation, within each task and between tasks. A task
    of 300 scenes or more gets the network of `nesy_cbln` too. It has the host layer alone.

    Example:
        >>> import numpy as np, nesyjax
        >>> colors = np.random.default_rng(0).choice(["red", "green", "blue", "gray"], (40, 3))
        >>> scenes = [{"objects": [{"color": each} for each in row]} for row in colors.tolist()]
        >>> y = np.where((colors == "red").sum(axis=1) > 0, "alarm", "calm")
        >>> model = nesyjax.Model("nesy_rules").learn(scenes, y)
        >>> model.predict([{"objects": [{"color": "red"}]}]).labels.tolist()
        ['alarm']

    References:
        Hinton, "Training Products of Experts by Minimizing Contrastive Divergence",
        https://doi.org/10.1162/089976602760128018
        Banayeeanzade and Rostami, "Hybrid Learners Do Not Forget: A Brain-Inspired Neuro-Symbolic
        Approach to Continual Learning", https://arxiv.org/abs/2503.12635
    """

    def empty(spec: Spec) -> Panel:
        appearance = no_appearance(int(np.prod(spec.shape)))
        weights = np.zeros((0, len(weighing.EXPERTS)))
        return Panel(
            empty_book(), no_prototypes(), appearance, weights, np.zeros(len(weighing.GRID))
        )

    def extend(key: Key, state: State, examples: Examples, held: np.ndarray) -> tuple[Panel, Any]:
        grown = State(state.syllabus, _with_task(config, key, state, examples))
        if _needs_no_network(grown):
            return grown.memory, None
        newest = len(state.syllabus.tasks) - 1
        return grown.memory, _assessed(grown, take(examples.x, held), newest)[0]

    half = Generative(
        empty=empty,
        extend=extend,
        assess=_assessed,
        parameters=lambda panel: (
            panel.book.size + soft_parameters(panel.layouts) + panel.appearance.means.size
        ),
        inputs=lambda panel, x, task: features_of(x),
        counts=lambda x: attribute_counts(x.objects),  # type: ignore[union-attr]
        adds_little=_needs_no_network,
    )
    return hybrid_learner(
        half,
        Experts(config, config.integration_weight),
        name="nesy_rules",
        config=config,
        **ON_SCENES,
        training_group=config.search,
    )


def trusting_rules(memory: HybridMemory, book: RuleBook, tasks: Sequence[int]) -> HybridMemory:
    """With a book in which the user gave rules for these tasks, which then rest on rules alone."""
    panel = memory.generative
    weights = np.array(panel.weights)
    weights[list(tasks)] = weighing.RULES_ALONE
    losses = panel.losses + _OVERRULED * (weighing.GRID[:, 0] < 1)
    changed = panel._replace(book=book, weights=weights, losses=losses)
    return without_networks(memory._replace(generative=changed), tasks)


def _with_task(config: NesyRulesConfig, key: Key, state: State, examples: Examples) -> Panel:
    syllabus, old = state
    rule_key, order_key = jax.random.split(key)
    search = config.search(syllabus.spec)
    y = np.searchsorted(syllabus.tasks[-1], examples.y)
    book, length = with_task(rule_key, old.book, syllabus, examples, search)
    laid_out = _for_prototypes(book, examples.x)
    classes = _affordable(host_rng(order_key), laid_out, y)
    fitted = take(Examples(laid_out, examples.y), np.sort(np.concatenate(classes)))
    panel = old._replace(
        book=book,
        layouts=extend_prototypes(config, State(syllabus, old.layouts), fitted),
        appearance=with_classes(old.appearance, _flat(examples.x), y),
    )
    within = between = np.zeros(len(weighing.GRID))
    if min(map(len, classes)) >= _FEWEST_TO_VALIDATE:
        folds = [np.concatenate([rows[half::2][:_FOLD] for rows in classes]) for half in (0, 1)]
        layout = _cross_validated(config, panel.layouts, laid_out.objects, y, folds)
        asked = None if search.against_chance else len(syllabus.tasks) - 1
        held = take(examples, np.concatenate(folds))
        within, between = _losses(State(syllabus, panel), held, layout, asked, length)
    weights = np.vstack([old.weights, weighing.weights_for(within)])
    return panel._replace(weights=weights, losses=old.losses + between)


def _affordable(rng: np.random.Generator, x: Percepts, y: np.ndarray) -> list[np.ndarray]:
    """The rows of each class, shuffled, that prototypes are fitted on."""
    objects = max(np.median((x.objects.presence >= DETECTED).sum(axis=1)), 1)
    most = int(_PAIRS_FITTED / objects**2)
    return [rng.permutation(np.flatnonzero(y == each))[:most] for each in range(y.max() + 1)]


def _losses(
    state: State, held: Examples, own_layout: LogWeights, task: int | None, length: float
) -> tuple[np.ndarray, np.ndarray]:
    """Within the newest task, and among the entries of `task` or of all tasks."""
    syllabus, panel = state
    entries = entries_of(syllabus, task)
    counts = panel.book.trust.counts[entries]
    own = slice(-own_layout.shape[1], None)
    rules = rule_scores(panel.book, syllabus, held.x.objects, task)
    layout, _ = _layout_scores(state, held.x, task)
    layout[:, own] = own_layout
    entry = len(counts) + own.start + np.searchsorted(syllabus.tasks[-1], held.y)
    looks = appearance_scores(panel.appearance, syllabus, _flat(held.x), task)
    scores = np.stack([rules.within, layout, left_out(looks, entry, counts)])
    right = np.concatenate(syllabus.tasks)[entries] == held.y[:, None]
    within = weighing.losses(scores[..., own], np.zeros(1), right[:, own], length)
    scores[0] = rules.between - np.log(counts)
    return within, weighing.losses(scores, np.log(counts), right, length * (len(counts) > 1))


def _cross_validated(
    config: NesyRulesConfig,
    layouts: SoftMemory,
    objects: Objects,
    y: np.ndarray,
    folds: list[np.ndarray],
) -> LogWeights:
    """Each half's log-likelihoods under prototypes of the other."""
    seen = detections_of(objects, float(layouts.unit))

    def column(asked: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        prototype = fit_prototype(take(seen, fitted), config.shrinkage)
        return log_likelihood(prototype, take(seen, asked))

    halves = [
        [column(asked, other[y[other] == each]) for each in range(y.max() + 1)]
        for asked, other in (folds, folds[::-1])
    ]
    return np.hstack(halves).T


def _assessed(state: State, x: Any, task: int | None) -> tuple[LogWeights, np.ndarray]:
    syllabus, panel = state
    log_counts = np.log(panel.book.trust.counts[entries_of(syllabus, task)])
    rules = rule_scores(panel.book, syllabus, x.objects, task)
    layout, novelty = _layout_scores(state, x, task)
    tasks = range(len(syllabus.tasks)) if task is None else [task]
    looks = [appearance_scores(panel.appearance, syllabus, _flat(x), each) for each in tasks]
    weights = np.repeat(panel.weights[tasks], [each.shape[1] for each in looks], axis=0)
    within = np.einsum("ec,cne->ne", weights, np.stack([rules.within, layout, np.hstack(looks)]))
    if task is not None:
        return within, novelty
    every = appearance_scores(panel.appearance, syllabus, _flat(x), None)
    scores = np.stack([rules.between - log_counts, layout, every])
    between = np.tensordot(weighing.weights_for(panel.losses), scores, 1) + log_counts
    return two_level(syllabus, None, within, between), novelty


def _layout_scores(state: State, x: Percepts, task: int | None) -> tuple[LogWeights, np.ndarray]:
    """Log-likelihoods, and novelty."""
    syllabus, panel = state
    seen = _for_prototypes(panel.book, x)
    evidence, novelty = soft_assessment(State(syllabus, panel.layouts), seen, task)
    return evidence - np.log(panel.layouts.counts[entries_of(syllabus, task)]), novelty


def _for_prototypes(book: RuleBook, x: Percepts) -> Percepts:
    """The surest objects, as many as a prototype can match."""
    objects = compacted_objects(in_names(x.objects, book.names)._replace(relations={}))
    return x._replace(objects=take(objects, np.s_[:, :MAX_OBJECTS]))


def _needs_no_network(state: State) -> bool:
    syllabus, panel = state
    scenes = panel.book.trust.counts[syllabus.rows_of(len(syllabus.tasks) - 1)].sum()
    return scenes < _NETWORK_SCENES or not panel.appearance.variances[-1].any()


def _flat(x: Percepts) -> np.ndarray:
    return x.features.reshape(len(x.features), -1).astype(np.float32)
