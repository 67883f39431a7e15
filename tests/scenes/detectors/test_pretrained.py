import json
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import nesyjax
from experiments._timing import detectors, encoders
from nesyjax import InputError, Model, load_detector
from nesyjax.cli.main import main
from nesyjax.methods.rules.confining import confine
from nesyjax.scenes.detectors.scores import intersection_over_union
from nesyjax.scenes.rules.formulas import as_text
from nesyjax.scenes.rules.parsing import parse
from nesyjax.scenes.surest import keep_surest
from tests.features.pretrained.tiny import edit, images, weights, write_model
from tests.scenes.detectors import tiny_detectors as tiny

PHOTOGRAPHS = [*images(4, (30, 40, 3)), *(images(4, (36, 45, 3)) // 4)]
LABELS = ["light"] * 4 + ["dark"] * 4


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return load_detector(tiny.write_detr(tmp_path_factory.mktemp("detr")))


@pytest.fixture(scope="module")
def owl(tmp_path_factory):
    return load_detector(tiny.write_owl(tmp_path_factory.mktemp("owl")), objects=["Cat"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for index, (image, label) in enumerate(zip(PHOTOGRAPHS, LABELS, strict=True)):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{10 + index}.png")


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        out, errors = capsys.readouterr()
        return errors if status else out

    return run


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


@pytest.mark.parametrize(("shape", "size"), [((30, 33), (52, 48)), ((100, 30), (24, 80))])
def test_detr_equals_a_reference_with_no_padding(detr, shape, size):
    (image,) = images(1, (*shape, 3))
    boxes, logits = tiny.detr(weights(Path(detr.config.name)), image, size)
    outputs = detr.network.run(image)
    np.testing.assert_allclose(outputs["boxes"], boxes, atol=1e-4)
    np.testing.assert_allclose(outputs["logits"], logits, atol=1e-4)


def test_detr_undoes_the_weight_of_no_object_and_gives_pixels(detr):
    boxes, logits = tiny.detr(weights(Path(detr.config.name)), PHOTOGRAPHS[0], (64, 48))
    shares = softmax(logits - np.eye(5)[-1] * np.log(tiny.NO_OBJECT_WEIGHT), axis=1)[:, 1:-1]
    order = np.argsort(-shares.sum(axis=1))
    found = detr.perceive(PHOTOGRAPHS[:1]).objects
    assert found.vocabulary == {"category": ("cat", "dog", "teddy bear")}
    assert found.image_sizes.tolist() == [[40, 30]]
    joint = found.presence[0, :, None] * found.attributes[0][0]
    np.testing.assert_allclose(joint[: tiny.QUERIES], shares[order], atol=1e-4)
    right = (boxes[order, 0] + boxes[order, 2] / 2).clip(0, 1)
    np.testing.assert_allclose(found.boxes[0, : tiny.QUERIES, 2], 40 * right, atol=1e-2)
    assert not found.presence[0, tiny.QUERIES :].any()


def test_owl_equals_a_reference(owl):
    pieces = ["a</w>", *"phot", "o</w>", "o", "f</w>", "a</w>", "ca", "t</w>"]
    boxes, scores = tiny.owl(weights(Path(owl.config.name)), PHOTOGRAPHS[0], pieces)
    outputs = owl.network.run(PHOTOGRAPHS[0])
    np.testing.assert_allclose(outputs["boxes"], boxes, atol=1e-4)
    np.testing.assert_allclose(owl.network.raw_scores(outputs, ["Cat"]), scores, atol=1e-3)


def test_more_words_change_no_detection_and_run_no_image_again(owl, monkeypatch):
    _, before = owl.find(PHOTOGRAPHS[0])
    monkeypatch.setattr(owl.network, "run", None)
    _, after = owl.with_objects([" red  dog", "Cat"]).find(PHOTOGRAPHS[0])
    assert after.categories.shape[1] == 2
    assert len(before.presence)
    cats = after.categories[:, 0] == 1
    assert_same((before.presence, before.boxes), (after.presence[cats], after.boxes[cats]))
    overlaps = intersection_over_union(before.boxes[None], before.boxes[None])[0]
    assert np.triu(overlaps, 1).max() <= 0.5


def test_every_form_of_an_image_is_one_entry_of_the_cache(detr):
    grey = PHOTOGRAPHS[0][..., 0]
    forms = [grey, np.dstack([grey] * 3), grey / 255, Image.fromarray(grey), grey * np.uint16(257)]
    seen = detr.perceive(iter(forms))
    assert (seen.objects.boxes == seen.objects.boxes[0]).all()
    assert len(list(Path("cache").glob("detections-*.npz"))) == 1


def test_an_encoder_gives_the_features_and_the_file_names_both(detr):
    encoder = nesyjax.load_encoder(write_model(Path("vit"), "vit"))
    model = Model(perception=detr, encoder=encoder).learn(PHOTOGRAPHS, LABELS)
    (answered,) = model._answers(PHOTOGRAPHS)
    assert_same(answered.chunk.x.features, encoder(PHOTOGRAPHS))
    assert_same(answered.chunk.x.objects, detr.perceive(PHOTOGRAPHS).objects)
    nesyjax.save(model, "model.npz")
    assert not any("perception" in name for name in np.load("model.npz"))
    for copy in (nesyjax.load("model.npz"), pickle.loads(pickle.dumps(model))):
        assert_same(copy.predict_proba(PHOTOGRAPHS), model.predict_proba(PHOTOGRAPHS))


@pytest.mark.parametrize(
    "method", ["symbolic", "symbolic_soft", "symbolic_rules", "nesybicl", "ncm"]
)
def test_every_scene_method_runs_as_the_names_grow(owl, method):
    small = {"nesybicl": {"hidden": (4,), "epochs": 1}}
    model = Model(getattr(nesyjax, method)(**small.get(method, {})), perception=owl)
    model = model.learn(PHOTOGRAPHS[2:6], LABELS[2:6], task="first")
    before = model.predict_proba(PHOTOGRAPHS[:2], task="first")
    model = model.with_objects(["dog"]).learn(PHOTOGRAPHS[2:6], list("aabb"))
    after = model.predict_proba(PHOTOGRAPHS[:2], task="first")[:, :2]
    np.testing.assert_allclose(after.sum(axis=1), 1, atol=1e-5)
    if method == "symbolic_rules":  # a rule's probability comes from sampled worlds
        np.testing.assert_allclose(after, before, atol=0.05)
    if method != "ncm":
        assert model.explain(PHOTOGRAPHS[0], task="first").label in LABELS


def test_a_rule_about_any_object_keeps_to_the_names_that_it_knew(owl):
    model = Model("symbolic_rules", perception=owl).learn(PHOTOGRAPHS, LABELS)
    model = model.with_rule("light", "at least 3 a (true)")
    assert model.with_objects(["Cat"]).rules == model.rules
    assert model.with_objects(["dog"]).rules["light"] == "at least 3 a (a.category = Cat)"


@pytest.mark.parametrize(
    ("rule", "confined"),
    [
        (
            "some a (a.k = x and no b (a above b))",
            "some a (a.k = x and no b (b.k = x and a above b))",
        ),
        ("no a (a.k in {x, y})", "no a (a.k in {x, y})"),
        ("all a (a.k = x)", "all a (if a.k = x then a.k = x)"),
        ("all a (if a.k = x then a.x < 3)", "all a (if a.k = x then a.x < 3)"),
        ("no a (a.k != x)", "no a (a.k = x and a.k != x)"),
    ],
)
def test_only_free_ranging_variables_are_confined(rule, confined):
    assert as_text(confine(parse(rule), "k", ["x"])) == confined


def test_crowded_scenes_keep_their_surest_objects_but_no_tie_is_broken():
    presence = np.array([[0.6, 0.9, 0.7, 0.1], [0.9, 0.3, 0.2, 0.1], [1, 1, 1, 0]])
    kept = keep_surest(nesyjax.Objects(presence, None, None, ()), 2).presence
    assert kept.tolist() == [[0, 0.9, 0.7, 0], *presence[1:].tolist()]


def test_detect_prints_results_that_learn_reads(detr, command):
    printed = command(f"detect {detr.config.name} photos/light --objects dog --plot drawn")
    results = json.loads(printed)
    assert {(each["category_id"], each["category_name"]) for each in results} == {(2, "dog")}
    assert (results[0]["image_id"], results[0]["file_name"]) == (10, "10.png")
    found = load_detector(detr.config.name, objects=["dog"]).perceive(PHOTOGRAPHS[:1]).objects
    left, top, width, height = results[0]["bbox"]
    np.testing.assert_allclose(
        [left, top, left + width, top + height], found.boxes[0, 0], atol=0.02
    )
    assert sorted(each.name for each in Path("drawn").iterdir()) == [f"1{n}.png" for n in range(4)]
    Path("found.json").write_text(printed)
    assert Model("symbolic_rules").learn("found.json", list("aabb")).labels == ("a", "b")


def test_the_command_remembers_the_detector_and_adds_objects(owl, command):
    shutil.copytree(owl.config.name, "owl")
    command("learn m.npz photos --method symbolic_rules --detector owl --objects cat,dog")
    command("learn m.npz photos --objects fox,cat")
    command("explain m.npz photos/dark/14.png --out why.png")
    answers = command("predict m.npz photos")
    Path("owl").rename("moved")
    facts = json.loads(command("inspect m.npz --json"))["detector"]
    assert (facts["objects"], facts["digest"]) == (["cat", "dog", "fox"], owl.config.digest)
    assert "needs its detector (see --detector)" in command("predict m.npz photos", 2)
    assert command("predict m.npz photos --detector moved") == answers
    tiny.write_owl(Path("other"), seed=1)
    assert "other weights" in command("predict m.npz photos --detector other", 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("learn m.npz photos --method nesy_rules", "add --detector facebook/detr-resnet-50"),
        ("learn m.npz photos --objects cat", "--objects needs --detector"),
        ("learn m.npz photos --detector {owl}", "name them by --objects"),
        ("learn m.npz photos --detector {detr} --perception p.npz", "not both"),
        ("learn m.npz photos --detector {detr} --side 64", "--side is the side of an --encoder"),
        ("detect {detr} photos --objects cats", "did you mean 'cat'"),
        ("detect {detr} photos --objects cat,", "none of them empty"),
        ("detect {owl} photos --objects " + "x" * 30, "tokens too long"),
        ("detect {owl} photos --objects cat --side 64", "takes only a side of 48"),
        ("detect {detr} photos --plot photos/drawn", "apart from the images"),
        ("detect {detr} absent", "does not exist"),
        ("detect ./absent photos", "is no folder; a detector's holds"),
    ],
)
def test_a_mistake_gets_one_line(detr, owl, command, line, cause):
    error = command(line.format(detr=detr.config.name, owl=owl.config.name), 2)
    assert cause in error
    assert error.count("\n") == 1
    assert not Path("m.npz").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dilation": True}, "unsupported architecture"),
        ({"model_type": "yolos"}, "reads detr, owlvit"),
        ({"backbone": "convnext"}, "unsupported backbone"),
        ({"num_queries": 5}, "do not describe one model"),
        ({"decoder_layers": 2}, "lacks the weight"),
    ],
)
def test_other_models_are_refused(changes, cause):
    edit(tiny.write_detr(Path("detr")), **changes)
    with pytest.raises(InputError, match=cause):
        load_detector("detr")


def test_mistakes_in_python(detr):
    mistakes = {
        "must list names": lambda: detr.with_objects("cat"),
        "image 1 is of type str": lambda: detr.perceive([PHOTOGRAPHS[0], "cat.jpg"]),
        "put it in a list": lambda: detr.perceive(PHOTOGRAPHS[0]),
        "at least one image": lambda: detr.perceive([]),
        "only a model with a pretrained": lambda: Model().with_objects(["cat"]),
        "needs no file": lambda: nesyjax.save_perception(detr, "eyes.npz"),
        "takes text": lambda: Model(perception=detr, encoder=write_model(Path("bert"), "bert")),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(InputError, match=cause):
            mistake()


def test_the_peer_agrees_only_if_every_score_does(owl, monkeypatch):
    monkeypatch.setattr(encoders, "_SECONDS", 1e-6)
    monkeypatch.setattr(detectors, "_OBJECTS", ("cat", "dog"))
    ours = detectors.detect_ours(encoders.Encoding(owl.config.name, None, 1, 1)).results
    theirs = ours["features"].copy()
    assert detectors._check_outputs(ours, theirs)[0]
    theirs[0, 3, 5] += 0.002
    assert not detectors._check_outputs(ours, theirs)[0]
