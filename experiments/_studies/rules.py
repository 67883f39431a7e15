"""What `kandy` and `clevr_hans` share: methods' settings, limits on objects, and learnt rules."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments._launch.launcher import Flags
from experiments._launch.learners import Defaults, parse_assignments
from experiments._studies.scenes import BASELINES, MERGED
from nesyjax.core.inputs import take
from nesyjax.core.learner import Learner
from nesyjax.core.records import Examples, Info, Key, Outputs, State
from nesyjax.data.streams.stream import Stream
from nesyjax.errors import InputError
from nesyjax.evaluation.compare import learn_stream
from nesyjax.evaluation.reports.markup import Report, Table, literal
from nesyjax.methods.rules.rule_book import list_rules
from nesyjax.methods.rules.symbolic_rules import symbolic_rules
from nesyjax.scenes.graphs.distance import MAX_OBJECTS as MOST_EDITED
from nesyjax.scenes.graphs.soft_prototypes import MAX_OBJECTS as MOST_MATCHED
from nesyjax.scenes.rules.formulas import as_text

# Tasks have tens of scenes, so training is counted in steps and not in epochs.
SETTINGS: Defaults = {
    "*": {"hidden": (128,), "steps": 300, "batch_size": 32},
    "er": BASELINES["er"],
    **MERGED,
}
_MOST_OBJECTS = dict.fromkeys(["symbolic", "nesybicl"], MOST_EDITED) | dict.fromkeys(
    ["symbolic_soft", "nesy_cbln"], MOST_MATCHED
)


def rules_flag(options: Flags) -> None:
    text = "List the rules that symbolic_rules learns with the first seed, if it is a method."
    flags.DEFINE_bool("rules", True, text, options)


def data_folder(options: Flags, what: str) -> Path:
    if not options.data_dir:
        raise InputError(f"--data_dir must name {what}, with the folders train, val and test")
    return Path(options.data_dir).expanduser()


@dataclasses.dataclass(frozen=True, repr=False)
class _ObjectLimited(Learner):
    """A learner that gets only the `most` objects of each scene that have the highest presence."""

    most: int = dataclasses.field(kw_only=True)

    def learn(self, key: Key, state: State, examples: Examples) -> tuple[State, Info]:
        return super().learn(key, state, examples._replace(x=self._cut(examples.x)))

    def outputs(self, key: Key, state: State, x: Any, task: int | None = None) -> Outputs:
        return super().outputs(key, state, self._cut(x), task)

    def _cut(self, x: Any) -> Any:
        order = np.argsort(-x.objects.presence, axis=1, kind="stable")[:, : self.most]
        kept = take(tuple(x.objects), (np.arange(len(order))[:, None], order))  # not image_sizes
        fields = dict(zip(x.objects._fields, kept, strict=True))
        return x._replace(objects=x.objects._replace(**fields))


def limit_objects(learner: Learner) -> Learner:
    """Gives a method that matches whole scenes no more objects than its matching can take."""
    most = _MOST_OBJECTS.get(learner.method.name)
    return learner if most is None else _ObjectLimited(learner.method, learner.name, most=most)


def describe_rules(options: Flags, stream: Stream) -> Report:
    if not options.rules or "symbolic_rules" not in options.methods:
        return []
    settings = parse_assignments(options.set, options.methods)["symbolic_rules"]
    stream = stream.validation() if options.validation else stream
    stream = stream.for_scenario(options.scenarios[0])
    learner = symbolic_rules(**settings)
    state = learn_stream(learner, stream, options.seed)
    rows = [
        [str(each.task), literal(state.syllabus.labels[each.label]), literal(as_text(each.rule))]
        for each in list_rules(learner, state)
    ]
    table = Table(["task", "class", "rule"], rows)
    return [f"The rules of symbolic_rules, {len(stream)} tasks, seed {options.seed}:", table]
