"""The symbolic reasoner whose classes are short rules."""

import dataclasses

import numpy as np

from nesyjax.core.evidence import LogWeights, read_assessment, read_evidence, two_level
from nesyjax.core.factories import configured_by
from nesyjax.core.learner import make_learner
from nesyjax.core.records import Examples, Footprint, Info, Inputs, Key, Learner, Spec, State
from nesyjax.errors import require_count, require_positive
from nesyjax.methods.nesybicl.symbolic import needs_percepts
from nesyjax.methods.rules.rule_book import RuleBook, empty_book, rule_scores, with_task
from nesyjax.scenes.rules.induction import Search


@dataclasses.dataclass(frozen=True, kw_only=True)
class SymbolicRulesConfig:
    """Settings of `symbolic_rules`.

    Attributes:
        parsimony: multiplies each test's description length. More gives shorter rules.
        beam: how many patterns the search keeps in each of its rankings. Time grows with it.
    """

    parsimony: float = 0.9
    beam: int = 12

    def __post_init__(self) -> None:
        require_positive("parsimony", self.parsimony)
        require_count("beam", self.beam)

    def search(self, spec: Spec) -> Search:
        told = spec.scenario == "task"
        return Search(parsimony=self.parsimony, beam=self.beam, against_chance=not told)


@configured_by(SymbolicRulesConfig)
def symbolic_rules(config: SymbolicRulesConfig) -> Learner:
    """Each class is a rule that a few objects meet among any others. It needs `Percepts`.

    A beam search finds the rule with the most evidence for its length. Where the task will not be
    told, a rule also gains by being unlikely by chance, so that rules of different tasks compare.
    It keeps no scenes and never changes a rule. It has the host layer alone.

    Example:
        >>> import numpy as np, nesyjax
        >>> colors = np.random.default_rng(0).choice(["red", "green", "blue", "gray"], (40, 3))
        >>> scenes = [{"objects": [{"color": each} for each in row]} for row in colors.tolist()]
        >>> y = np.where((colors == "red").any(axis=1), "alarm", "calm")
        >>> nesyjax.Model("symbolic_rules").learn(scenes, y).rules["alarm"]
        'some a (a.color = red)'

    Reference:
        Goodman, Tenenbaum, Feldman and Griffiths, "A Rational Analysis of Rule-Based Concept
        Learning", https://doi.org/10.1080/03640210701802071
    """

    def learn(key: Key, state: State, examples: Examples) -> tuple[RuleBook, Info]:
        syllabus, book = state
        book, cost = with_task(key, book, syllabus, examples, config.search(syllabus.spec))
        return book, {"description_length": cost}

    def evidence(key: Key, state: State, x: Inputs, task: int | None) -> LogWeights:
        scores = rule_scores(state.memory, state.syllabus, x.objects, task)  # type: ignore[union-attr]
        return two_level(state.syllabus, task, *scores)

    def assess(key: Key, state: State, x: Inputs, task: int | None) -> tuple[np.ndarray, None]:
        return evidence(key, state, x, task), None

    return make_learner(
        name="symbolic_rules",
        config=config,
        init=lambda key, spec: empty_book(),
        learn=learn,
        **read_evidence(evidence),
        **read_assessment(assess),  # type: ignore[arg-type]
        refusal=needs_percepts,
        training_group=config.search,
        footprint=lambda state: Footprint(state.memory.size),
    )
