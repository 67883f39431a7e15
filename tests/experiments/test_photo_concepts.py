"""The concepts' written rules and their plain truths agree, and the split keeps its bounds."""

import numpy as np

from experiments._photos.concepts import CONCEPTS, NAMES, photos_of, split_rows, truth_of
from nesyjax.scenes.rules.matching import rule_probabilities
from nesyjax.scenes.rules.parsing import parse
from tests.scenes.rules.rule_samples import as_objects, random_scenes


def test_each_written_rule_is_its_concept():
    names = {"category": (*NAMES, "dog", *["person"] * 8)}
    scenes = random_scenes(np.random.default_rng(0), 150, vocabulary=names)
    for at, each in enumerate(thing for scene in scenes for thing in scene["objects"]):
        each["bbox"][3] *= 4 + at / 1e4  # tall enough for every concept, and with no ties in area
    objects = as_objects([scene | {"width": 121.1} for scene in scenes])
    truths = np.array([truth_of(each, photos_of(objects)) for each in CONCEPTS]).T
    assert truths.std(axis=0).all()
    found = rule_probabilities([parse(each.rule) for each in CONCEPTS], objects)
    np.testing.assert_array_equal(found, truths)


def test_a_split_trains_on_twenty_of_a_class_or_half_of_it():
    y = np.arange(100) < 15
    train, test = split_rows(y, 0)
    assert np.bincount(y[train]).tolist() == [20, 7]
    assert sorted([*train, *test]) == list(range(100))
    assert train.tolist() == split_rows(y, 0)[0].tolist() != split_rows(y, 1)[0].tolist()
