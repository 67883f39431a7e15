import dataclasses

import pytest

from nesyjax.data.datasets.scenes import layouts
from nesyjax.data.datasets.scenes.layouts import PRESETS, World, pretraining_layouts, task_layouts
from nesyjax.data.datasets.scenes.sketch import SKETCH
from nesyjax.errors import InputError


def curriculum(preset, shapes=4, colours=7, **settings):
    few = {"shapes": SKETCH.shapes[:shapes], "colours": SKETCH.colours[:colours]}
    return World(dataclasses.replace(SKETCH, **few), preset, **settings)


def objects_of(task):
    (objects,) = {(layout.kinds[0], frozenset(layout.kinds)) for layout in task}
    assert len(objects[1]) == 3
    return objects


def test_relational_tasks_keep_three_objects_that_no_other_task_has():
    small = curriculum("relational", shapes=2, colours=4)
    assert small.max_tasks == 56
    assert len({objects_of(task_layouts(small, task))[1] for task in range(56)}) == 56


def test_shared_objects_come_in_groups_of_five():
    tasks = [task_layouts(curriculum("shared_objects"), task) for task in range(10)]
    first, second = sum(tasks[:5], ()), sum(tasks[5:], ())
    assert len(set(first)) == len(set(second)) == 50
    assert objects_of(first)[1] != objects_of(second)[1]


def test_hidden_cue_has_each_layout_with_and_without_the_cue():
    task = task_layouts(curriculum("hidden_cue"), 3)
    objects_of(task)
    assert len({layout._replace(cue=None) for layout in task}) == 5
    assert sorted(layout.cue for layout in set(task)) == [False] * 5 + [True] * 5


def test_independent_classes_have_two_to_four_objects_in_different_slots():
    task = task_layouts(curriculum("independent", classes=300), 0)
    assert {len(layout.kinds) for layout in task} == {2, 3, 4}
    assert all(len(set(layout.slots)) == len(layout.kinds) - 1 for layout in task)


@pytest.mark.parametrize(
    ("preset", "classes"), [("relational", 56), ("shared_objects", 11), ("independent", 66)]
)
def test_no_class_repeats_or_belongs_to_pretraining(preset, classes):
    # With few kinds and every task used, chance collisions would be certain.
    small = curriculum(preset, classes=classes, shapes=2, colours=4)
    seen = [layout for task in range(small.max_tasks) for layout in task_layouts(small, task)]
    seen += pretraining_layouts(small.domain.kinds)
    assert len(set(seen)) == len(seen)


def test_pretraining_shows_every_kind_of_sketch_object():
    classes = pretraining_layouts(28)
    assert len(set(classes)) == layouts.PRETRAINING_CLASSES == 50
    assert {kind for layout in classes for kind in layout.kinds} == set(range(28))


@pytest.mark.parametrize("preset", PRESETS)
def test_seed_chooses_the_classes_and_tasks_end(preset):
    settings = curriculum(preset)
    assert task_layouts(settings, 0) != task_layouts(curriculum(preset, seed=1), 0)
    assert task_layouts(settings, 0) == task_layouts(curriculum(preset, noise=0), 0)
    assert len(task_layouts(settings, settings.max_tasks - 1)) == 10
    with pytest.raises(InputError, match="has tasks 0 to"):
        task_layouts(settings, settings.max_tasks)
