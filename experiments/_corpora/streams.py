"""One seed's stream of a corpus: its class order, its held-out rows and its rare classes."""

from collections.abc import Sequence

import numpy as np

from experiments._corpora.corpus import View, rows_within
from experiments._corpora.measures import measures_of
from experiments._launch.class_splits import split_by_count
from experiments._launch.launcher import Flags
from nesyjax.core.inputs import take
from nesyjax.core.labels import Label, label_indices
from nesyjax.core.records import Examples, Spec, Task
from nesyjax.data.streams.splits import VALIDATION_FRACTION, hold_out
from nesyjax.data.streams.stream import Stream
from nesyjax.errors import InputError

RARE_EXAMPLES = 5


def rare_labels(options: Flags, labels: Sequence[Label], seed: int) -> list[Label]:
    places = np.random.default_rng(seed).permutation(len(labels))[: options.rare_classes]
    return [labels[place] for place in sorted(places)]


def corpus_stream(
    view: View, labels: tuple[Label, ...], options: Flags, tasks: int, seed: int
) -> Stream:
    """Makes one seed's stream. It holds only row numbers until a task is loaded."""
    classes = tuple(
        tuple(labels[place] for place in own)
        for own in split_by_count(options, labels, seed, tasks)
    )
    rare = rare_labels(options, labels, seed)
    train = _number_rows(view.corpus.train)
    if view.corpus.test:
        test = _number_rows(view.corpus.test)
    else:
        train, test = hold_out(train, options.test_fraction, seed)
    for own in classes:
        if not len(_of(test, own).y):
            raise InputError(f"{view.corpus.name} has no test example of the task of {own[0]!r}")

    def cut(rows: Examples) -> Examples:
        few = rows_within(rows.y, RARE_EXAMPLES, np.random.default_rng(seed))
        return take(rows, few | (label_indices(rows.y, rare) < 0))

    def load_rows(stored: np.ndarray, rows: Examples) -> Examples:
        return Examples(view.inputs(stored[rows.x]), rows.y)

    def load(index: int) -> Task:
        own = cut(_of(train, classes[index]))
        return Task(load_rows(view.train, own), load_rows(view.test, _of(test, classes[index])))

    def load_validation(index: int) -> Task:
        """Holds rows out before cutting, so that a rare class is scored on as many as others."""
        kept, held = hold_out(_of(train, classes[index]), VALIDATION_FRACTION, seed)
        return Task(load_rows(view.train, cut(kept)), load_rows(view.train, held))

    spec = Spec(
        shape=view.shape,
        kind=view.kind,
        labels=labels,
        tasks=len(classes),
        task_classes=max(map(len, classes)),
    )
    return Stream(
        spec=spec,
        classes=classes,
        load=load,
        load_validation=load_validation,
        measure=measures_of(view, rare),
    )


def _number_rows(examples: Examples) -> Examples:
    return Examples(np.arange(len(examples.y)), examples.y)


def _of(rows: Examples, labels: Sequence[Label]) -> Examples:
    return take(rows, label_indices(rows.y, labels) >= 0)
