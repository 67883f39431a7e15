"""Classes that have a written rule and no examples, and which expert decides an answer."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nesyjax
from nesyjax import InputError, Model
from nesyjax.cli.main import main
from nesyjax.core.inputs import take
from tests.features.pretrained.tiny import images
from tests.scenes.detectors.tiny_detectors import write_detr

COLOURS = ("red", "green", "blue", "gray")
RED, BLUE = (f"some a (a.color = {each})" for each in ("red", "blue"))


def percepts(colours, features=None):
    colours = np.asarray(colours)
    centres = np.random.default_rng(0).uniform(10, 90, (*colours.shape, 2))
    boxes = np.concatenate([centres - 5, centres + 5], axis=-1)
    parts = np.ones(colours.shape), centres, boxes, (np.eye(4)[colours],)
    features = np.zeros((len(colours), 2)) if features is None else features
    return nesyjax.Percepts(features, nesyjax.NamedObjects(*parts, vocabulary={"color": COLOURS}))


def two_colours(first, second, count=24):
    y = np.arange(count) % 2
    colours = np.full((count, 2), 3)
    colours[:, 0] = np.where(y, second, first)
    return percepts(colours), np.take([COLOURS[first], COLOURS[second]], y)


@pytest.fixture(scope="module", params=["nesy_rules", "symbolic_rules"])
def model(request):
    return Model(request.param).learn(*two_colours(0, 1), task="first")


def test_a_written_class_stands_between_learnt_tasks_and_is_stored(model, tmp_path):
    model = model.with_rule("blue", BLUE, task="written").learn(*two_colours(1, 0), task="last")
    nesyjax.save(model, tmp_path / "m")
    asked = percepts([[0, 3], [1, 3], [2, 3]])
    for each in (model, nesyjax.load(tmp_path / "m")):
        assert each.tasks == ("first", "written", "last")
        assert each.predict(asked).labels.tolist() == ["red", "green", "blue"]
        assert not each.predict(asked).novel[2]
        assert each.predict(asked, task="last").labels[:2].tolist() == ["red", "green"]
        assert each.rules["blue"] == BLUE
    assert model.explain(percepts([[2, 3]])).verdicts[0].met
    assert model.explain(percepts([[0, 3]])).label == "red"


@pytest.mark.parametrize("first", ["otherwise", BLUE])
def test_a_written_otherwise_takes_only_what_no_rule_of_any_task_does(model, first):
    model = model.with_rule("red", RED).with_rule("green", "some a (a.color = green)")
    model = model.with_rule("rest", first, task="written").with_rule("rest", "otherwise")
    found = model.predict(percepts([[0, 3], [1, 3], [2, 3]])).labels
    assert found.tolist() == ["red", "green", "rest"]


def test_a_new_label_beside_learnt_ones_needs_a_task(model):
    with pytest.raises(InputError, match="to add it as a class, name its task"):
        model.with_rule("bleu", BLUE)
    with pytest.raises(InputError, match="purple"):
        model.with_rule("purple", "some a (a.color = purple)", task="written")


def test_a_scene_that_meets_no_rule_is_novel():
    model = Model().learn(*two_colours(0, 1), task="first")
    model = model.with_rule("red", RED).with_rule("green", "some a (a.color = green)")
    assert model.predict(percepts([[0, 3], [3, 3]])).novel[1]
    assert "No rule holds" in str(model.explain(percepts([[3, 3]])))
    with pytest.raises(InputError, match="learnt from examples"):
        model.with_rule("blue", BLUE, task="first")


def test_each_task_goes_to_the_expert_that_serves_it():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    noise = rng.normal(size=(40, 2))
    colours = np.column_stack([np.where(y, 0, 1), rng.integers(1, 4, (40, 4))])
    by_rule = percepts(rng.permuted(colours, axis=1), noise)
    by_look = percepts(rng.integers(4, size=(40, 5)), noise + 6 * y[:, None])
    model = Model().learn(by_rule, y, task="rule").learn(by_look, y + 2, task="look")
    for task, x, expert in [("rule", by_rule, "rules"), ("look", by_look, "appearance")]:
        found = model.explain(take(x, [1]), task=task)
        assert found.decided_by == expert
        assert f"decided by the {expert}" in str(found)


@pytest.mark.slow
def test_a_model_with_a_detector_needs_no_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate(images(4, (30, 40, 3))):
        Path("photos", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{'ab'[index % 2]}/{index}.png")
    (tmp_path / "detr").mkdir()
    detector = ["--detector", str(write_detr(tmp_path / "detr"))]
    assert main(["rules", "m.npz", "--set", "full", "some a (true)", *detector]) == 0
    assert main(["rules", "m.npz", "--set", "empty", "otherwise"]) == 0
    model = nesyjax.load("m.npz")
    assert (model.tasks, model.labels) == (("rules",), ("full", "empty"))
    assert model.predict("photos").labels.tolist() == ["full"] * 4
    assert model.explain("photos/a/0.png").decided_by == "rules"
    swapped = model.with_rule("full", "no a (true)")
    assert swapped.predict("photos").labels.tolist() == ["empty"] * 4
    assert main(["learn", "m.npz", "photos"]) == 0
    assert nesyjax.load("m.npz").labels == ("full", "empty", "a", "b")
