"""The `Model`: learns tasks from files or arrays, and answers about more."""

import collections
import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack

import jax
import numpy as np
from PIL.Image import Image

from nesyjax.core.answers import Answers, answers_in_parts
from nesyjax.core.inputs import as_inputs, take
from nesyjax.core.labels import Label, label_array
from nesyjax.core.learner import Learner
from nesyjax.core.pickling import PicklesFunctions
from nesyjax.core.records import Examples, Probabilities
from nesyjax.data.readers.options import ReadOptions
from nesyjax.data.readers.source import KINDS, Chunk, Source, Tell
from nesyjax.data.schema.labels import (
    class_numbers,
    extend_labels,
    report_doubtful_labels,
    require_classes,
)
from nesyjax.errors import InputError, require_choice, require_count
from nesyjax.evaluation.compare import check_seeds
from nesyjax.evaluation.trial import scoring_key
from nesyjax.features.pretrained.encoder import Encoder, load_encoder
from nesyjax.methods.catalog import METHODS
from nesyjax.methods.rules.rule_book import rule_texts, set_rule
from nesyjax.model.explanation import Explanation, explain, require_explainable
from nesyjax.model.learnt import (
    Learnt,
    init_learnt,
    known_number,
    known_numbers,
    learn_examples,
    renumber_classes,
    resolve_learner,
    scale_inputs,
    with_half_life,
)
from nesyjax.model.pipeline import Pipeline, join_chunks, select_scene
from nesyjax.scenes.detectors.detector import Detector


@dataclasses.dataclass(frozen=True)
class Model(PicklesFunctions):
    """A method with its way of reading data. It never changes: `learn` returns a new one.

    Data is a path, an array, a data frame, a list of series, images or texts, or scenes as
    `Objects`, `Percepts` or dictionaries in CLEVR's form.

    Attributes:
        method: a method's name, or a `Learner`. By default `analytic`, or `nesy_rules` on scenes.
        encoder: a pretrained network for images or texts: a name or folder that `load_encoder`
            takes, or what it returned. A model file remembers it.
        features: a frozen encoder of your own, from a batch of inputs to a batch of features. It
            gets images as `[n, height, width, channels]` from 0 to 1.
        perception: a detector for images, from `train_perception` or `load_perception`.
        seed: for all that is random.
        kind: "table", "series", "image" or "scenes", where the first task's data leaves it open.
        image_side: larger images are scaled down to it; by default 64, or 224 for `features`. For
            an `encoder` that is named, it is the `side`.
        tell: gets a line for all that reading decides or leaves out.
        learnt: private.

    Example:
        >>> import nesyjax
        >>> x = [[15, 24], [16, 26], [14, 25], [20, 118], [21, 121], [19, 120]]
        >>> y = ["birch", "birch", "birch", "oak", "oak", "oak"]
        >>> model = nesyjax.Model().learn(x, y, task="spring")
        >>> model.predict([[15, 25], [20, 119]]).labels.tolist()
        ['birch', 'oak']
    """

    method: str | Learner | None = None
    _: dataclasses.KW_ONLY
    encoder: Encoder | str | os.PathLike[str] | None = None
    features: Callable[[np.ndarray], Any] | None = None
    perception: Detector | None = dataclasses.field(default=None, repr=False)
    seed: int = 0
    kind: str | None = None
    image_side: int | None = None
    tell: Tell = dataclasses.field(default=warnings.warn, repr=False)
    learnt: Learnt | None = dataclasses.field(default=None, repr=False)
    # What each file held at its last `load` or `save`. Models that come of this one share it.
    _digests: dict[Path, str | None] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if not isinstance(self.method, Learner | None):
            require_choice("method", self.method, METHODS)
        if self.kind is not None:
            require_choice("kind", self.kind, KINDS)
        if self.image_side is not None:
            require_count("image_side", self.image_side)
        check_seeds([self.seed])
        if not isinstance(self.perception, Detector | None):
            raise InputError(
                "perception must come from nesyjax.train_perception or load_perception"
            )
        if self.features is not None and (self.perception or not callable(self.features)):
            raise InputError("features must be a function, and cannot go with perception")
        if self.encoder is not None and (self.perception or self.features):
            raise InputError("encoder cannot go with features or perception")
        if not isinstance(self.encoder, Encoder | None):
            object.__setattr__(self, "encoder", load_encoder(self.encoder, side=self.image_side))

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.learnt.labels if self.learnt else ()

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.learnt.tasks if self.learnt else ()

    @property
    def columns(self) -> dict[str, list[str]]:
        """The columns of the first task's table under each role, such as "label"."""
        return self._require_learnt().schema.roles

    @property
    def rules(self) -> dict[Label, str]:
        """Each class's rule, as text that `with_rule` takes."""
        learnt = self._require_learnt()
        return rule_texts(learnt.learner, learnt.state, self.labels)

    def learn(
        self,
        data: Any,
        y: Any = None,
        *,
        task: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> "Model":
        """Returns the model with one more task.

        Args:
            data: its examples.
            y: their labels, if they are in memory.
            task: its name; by default the file's, or its number.
            options: how to read it. `label` names the column with the labels, or numbers it from
                1. The others are `decimal`, `encoding`, `sheet`, `drop`, `keep`, `text_labels` and
                `crowds`, as the command's flags.
        """
        return self._learn(data, y, task, options)[0]

    def _learn(
        self, data: Any, y: Any, task: str | None, options: ReadOptions
    ) -> tuple["Model", str | None]:
        """Also returns the summary of a first table, if that was too routine to tell."""
        name, learnt = self._new_name(task, data), self.learnt
        source = self._source(data, y, options)
        schema, summary = self._pipeline.decide(learnt and learnt.schema, source)  # type: ignore[arg-type]
        learnt = learnt and learnt._replace(schema=schema)
        learner = self._learner(self.perception is not None or schema.kind == "percepts")
        chunks = self._pipeline.encode(schema, source, labelled=True, learning=True)
        counts: collections.Counter[Label] = collections.Counter()
        for x, labels in join_chunks(chunks, bounded=learner.method.order_invariant):
            counts.update(labels)
            from_column = source.form == "table" and y is None
            require_classes(counts, source.name, schema.text_labels, from_column)
            known = extend_labels(learnt.labels if learnt else (), labels, schema.text_labels)
            learnt = learnt or init_learnt(learner, self.seed, schema, x, len(known))
            learnt = learn_examples(learnt, self.seed, name, x, labels, known)
        report_doubtful_labels(source, counts, known, schema.text_labels)
        learnt = learnt._replace(schema=schema.with_values_seen(source.audit))  # type: ignore[union-attr]
        return dataclasses.replace(self, learnt=learnt), summary

    def forget(self, label: Label) -> "Model":
        """Returns the model without that class, and without any task that had no other.

        The class's count and mean are gone. Its scatter about that mean stays in the sums that all
        classes share; `unlearn` takes that out too.
        """
        learnt = self._require_learnt()
        if learnt.learner.forget is None:
            raise InputError(f"{learnt.learner.name} cannot forget a class; analytic can")
        state = learnt.learner.forget(learnt.state, known_number(learnt, label, "forget"))
        return dataclasses.replace(self, learnt=renumber_classes(learnt, state))

    def unlearn(
        self,
        data: Any,
        y: Any = None,
        **options: Unpack[ReadOptions],
    ) -> "Model":
        """Returns the model with the scores that it would have without these examples.

        A class that is left empty goes. Confidence is rougher until the next `learn`.

        Args:
            data, y, options: as for `learn`. They must have been learnt, with these labels.
        """
        learnt = self._require_learnt()
        unlearn = learnt.learner.unlearn
        if unlearn is None:
            raise InputError(f"{learnt.learner.name} cannot unlearn examples; analytic can")
        source = self._source(data, y, options)
        chunks = self._pipeline.encode(learnt.schema, source, labelled=True)
        for x, labels in join_chunks(chunks, bounded=True):
            examples = Examples(scale_inputs(learnt, x), known_numbers(learnt, labels, "unlearn"))
            learnt = renumber_classes(learnt, unlearn(learnt.state, examples))
        return dataclasses.replace(self, learnt=learnt)

    def with_rule(self, label: Label, text: str, *, task: str | None = None) -> "Model":
        """The model with this rule for a class, which it then trusts above all that it learnt.

        Args:
            label: one that it has learnt.
            text: such as "some a, b (a.shape = cube and a left_of b)".
            task: the name of the only task to change; by default all that have the class.
        """
        learnt = self._require_learnt()
        number = known_number(learnt, label, "set a rule for")
        state = set_rule(learnt.learner, learnt.state, number, text, self._task_number(task))
        return dataclasses.replace(self, learnt=learnt._replace(state=state))

    def explain(
        self,
        scene: Any,
        *,
        task: str | None = None,
        name: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Explanation:
        """A symbolic method's answer for one scene, with its reasons. Print it to read them.

        Args:
            scene: an image or its path, or one scene's objects in any form that `learn` takes.
            task: the name of its task.
            name: of its image, where `scene` is a file of many.
            options: as for `learn`.
        """
        learnt = self._require_learnt()
        require_explainable(learnt.learner)
        if self.perception and (isinstance(scene, Image) or np.ndim(scene) in (2, 3)):
            scene = [scene]
        source = select_scene(self._source(scene, None, options), name)
        asked = task if task is not None or learnt.learner.task_scores else self.tasks[-1]
        chunk, answers, shares = next(self._answers(source, task=asked))
        novel = answers.novel is not None and bool(answers.novel[0])
        return explain(learnt, chunk.x, shares[0], int(answers.tasks[0]), task is not None, novel)

    def predict(
        self,
        data: Any,
        *,
        task: str | None = None,
        pooled: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Answers:
        """Returns `Answers` with the user's labels and the tasks' names.

        A row with no values gets the label `None` and the confidence NaN.

        Args:
            data: as for `learn`. Any labels in it are ignored.
            task: the name of the task of all the examples.
            pooled: they are all of one unnamed task.
            options: as for `learn`.
        """
        asked = self._answers(data, task=task, pooled=pooled, **options)
        parts = [answers for _, answers, _ in asked]
        found = jax.tree.map(lambda *each: np.concatenate(each), *parts)
        labels, tasks = label_array(self.labels)[found.labels], np.array(self.tasks)[found.tasks]
        if (blank := np.isnan(found.confidence)).any():
            labels, tasks = (np.where(blank, np.array(None), each) for each in (labels, tasks))
        return found._replace(labels=labels, tasks=tasks)

    def predict_proba(
        self,
        data: Any,
        *,
        task: str | None = None,
        pooled: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Probabilities:
        """Returns `[examples, classes]`, with columns in the order of `labels`. See `predict`."""
        asked = self._answers(data, task=task, pooled=pooled, **options)
        return np.concatenate([probabilities for _, _, probabilities in asked])

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        task: str | None = None,
        pooled: bool = False,
        **options: Unpack[ReadOptions],
    ) -> dict[str, Any]:
        """Returns the `accuracy` on labelled data, its `examples`, and its `unknown_labels`.

        The last two are counts. An example with an unknown label counts as wrong.

        Args:
            data, y, options: as for `learn`.
            task, pooled: as for `predict`.
        """
        totals = np.zeros(3, int)
        as_text = self._require_learnt().schema.text_labels
        asked = self._answers(data, y, task=task, pooled=pooled, labelled=True, **options)
        for chunk, answers, _ in asked:
            truth = class_numbers(self.labels, chunk.labels or (), as_text)
            totals += (truth == answers.labels).sum(), len(truth), (truth < 0).sum()
        right, examples, unknown = totals.tolist()
        return {"accuracy": right / examples, "examples": examples, "unknown_labels": unknown}

    def _answers(
        self,
        data: Any,
        y: Any = None,
        *,
        task: str | None = None,
        pooled: bool = False,
        labelled: bool = False,
        **options: Unpack[ReadOptions],
    ) -> Iterator[tuple[Chunk, Answers, Probabilities]]:
        """Yields the answers chunk by chunk, with labels and tasks as numbers."""
        learnt = self._require_learnt()
        key = scoring_key(self.seed)
        learner = learnt.learner
        state = learnt.state
        source = self._source(data, y, options)

        def chunks() -> Iterator[Chunk]:
            for chunk in self._pipeline.encode(learnt.schema, source, labelled=labelled):
                yield chunk._replace(
                    x=as_inputs(scale_inputs(learnt, chunk.x), state.syllabus.spec)
                )

        number = self._task_number(task)
        if number is not None and pooled:
            raise InputError("give task or pooled, not both: pooled is for an unnamed task")
        if number is None and learner.task_scores is None:
            raise InputError(
                f"{learner.name} must be told the task, one of {', '.join(self.tasks)}"
            )
        if pooled:
            scores = (
                learner.task_scores(key, state, x).sum(axis=1, where=blank is None or ~blank)
                for x, _, _, blank in chunks()
            )
            number = int(np.argmax(sum(scores)))
        for x, labels, places, blank in chunks():
            for rows, answers, probabilities in answers_in_parts(learner, key, state, x, number):
                part = Chunk(take(x, rows), labels and labels[rows], places[rows])
                if blank is not None and blank[rows].any():
                    answers, probabilities = _withhold_answers(answers, probabilities, blank[rows])
                yield part, answers, probabilities

    def _task_number(self, task: str | None) -> int | None:
        if task is not None and str(task) not in self.tasks:
            raise InputError(f"the model has no task {task!r}; it has {', '.join(self.tasks)}")
        return None if task is None else self.tasks.index(str(task))

    def _require_learnt(self) -> Learnt:
        if self.learnt is None:
            raise InputError("the model has learnt no task yet; keep what learn returns")
        return self.learnt

    def _learner(self, scenes: bool = False) -> Learner:
        if self.learnt:
            return self.learnt.learner
        return resolve_learner(self.method, scenes, self.encoder is not None)

    def _with_half_life(self, half_life: float) -> "Model":
        learner = with_half_life(self._learner(), half_life)
        learnt = self.learnt and self.learnt._replace(learner=learner)
        return dataclasses.replace(self, method=learner, learnt=learnt)

    @property
    def _pipeline(self) -> Pipeline:
        encoder: Any = self.encoder  # loaded by now
        kind = "percepts" if self.kind == "scenes" else self.kind
        return Pipeline(encoder, self.features, self.perception, kind, self.image_side, self.tell)

    def _source(self, data: Any, y: Any, options: ReadOptions) -> Source:
        return self._pipeline.read(self.learnt.schema if self.learnt else None, data, y, options)

    def _new_name(self, task: str | None, data: Any) -> str:
        if task is not None:
            if not str(task) or str(task) in self.tasks:
                raise InputError(f"the model has a task {task!r} already; give a new name")
            return str(task)
        stem = Path(data).resolve().stem if isinstance(data, str | os.PathLike) else "task"
        numbered = (f"{stem}-{n}" for n in itertools.count(len(self.tasks) + 1))
        names = numbered if stem == "task" else itertools.chain([stem], numbered)
        return next(name for name in names if name not in self.tasks)


def _withhold_answers(
    answers: Answers, probabilities: Probabilities, blank: np.ndarray
) -> tuple[Answers, Probabilities]:
    novel = None if answers.novel is None else answers.novel & ~blank
    answers = answers._replace(confidence=np.where(blank, np.nan, answers.confidence), novel=novel)
    return answers, np.where(blank[:, None], np.nan, probabilities)
