"""Models and the command behind a pretrained encoder."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nesyjax
from nesyjax import InputError, Model
from nesyjax.cli.main import main
from tests.features.pretrained.tiny import images, write_model

TEXTS = ["red fox", "Red, red foxes", "green\nblue, blue", 'a "blue" green']
LABELS = ["warm", "warm", "cold", "cold"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        out, command.err = capsys.readouterr()
        return command.err if status else out

    return command


def write_photographs():
    for index, image in enumerate(images(8, (40, 30, 3)) // 4):
        image[..., index % 2] += 180
        folder = Path("photos", ["red", "green"][index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[index:]).save(folder / f"{index}.png")


def write_table(name, rows, **dialect):
    with open(name, "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows(rows)


@pytest.mark.slow
def test_a_model_remembers_its_encoder_and_notices_other_weights(run, tiny):
    write_photographs()
    shutil.copytree(tiny("vit").name, "vision")
    run("learn m photos --encoder vision --method ncm")
    assert "hint" not in run.err
    assert json.loads(run("evaluate m photos --json"))["accuracy"] == 1
    assert json.loads(run("inspect m --json"))["encoder"]["digest"] == tiny("vit").digest
    means = nesyjax.load("m").learnt.state.syllabus.spec.shape
    assert means == (tiny("vit").width,)

    before = Path("m").read_bytes()
    shutil.move("vision", "moved")
    assert "needs its encoder" in run("predict m photos", status=2)
    assert "vision" in run("inspect m")
    assert run("predict m photos --encoder moved").count("\n") == 9
    write_model(Path("vision"), "vit", seed=1)
    assert "other weights" in run("learn m photos", status=2)
    assert Path("m").read_bytes() == before


def test_photographs_without_an_encoder_bring_a_hint(run, tiny):
    write_photographs()
    run("learn m photos --method ncm")
    assert "--encoder" in run.err
    assert "without an encoder" in run(f"learn m photos --encoder {tiny('vit').name}", status=2)


def test_a_model_learns_the_encoders_own_features(tiny):
    encoder = tiny("bert")
    told = []
    model = Model("ncm", encoder=encoder, tell=told.append).learn(TEXTS, LABELS)
    assert any("multilingual" in line for line in told)  # the tiny vocabulary has no commas
    found = model.predict_proba(np.array(TEXTS))
    plain = Model("ncm", kind="table").learn(encoder(TEXTS), LABELS)
    np.testing.assert_array_equal(found.argmax(1), plain.predict_proba(encoder(TEXTS)).argmax(1))


@pytest.mark.parametrize(
    ("name", "rows", "dialect"),
    [
        ("a.csv", [("text", "label"), *zip(TEXTS, LABELS, strict=True)], {}),
        ("a.csv", [("mood", "said"), *zip(LABELS, TEXTS, strict=True)], {"delimiter": ";"}),
        ("a.csv", [("id", "Class", "text"), *zip(range(4), LABELS, TEXTS, strict=True)], {}),
        ("a.tsv", list(zip(TEXTS, LABELS, strict=True)), {"delimiter": "\t"}),
    ],
)
def test_a_table_of_texts_gives_what_a_list_does(run, tiny, name, rows, dialect):
    write_table(name, rows, **dialect)
    empty = Model("ncm", encoder=tiny("bert"), tell=lambda line: None)
    expected = empty.learn(TEXTS, LABELS).predict_proba(TEXTS)
    model = empty.learn(name)
    np.testing.assert_allclose(model.predict_proba(name), expected, atol=1e-6)
    write_table("ask.csv", [["text"], *zip(TEXTS)])
    np.testing.assert_allclose(model.predict_proba("ask.csv"), expected, atol=1e-6)
    Path("ask.txt").write_text("".join(text.replace("\n", " ") + "\r\n" for text in TEXTS))
    np.testing.assert_allclose(model.predict_proba("ask.txt"), expected, atol=1e-6)


def test_data_of_the_wrong_kind_says_so(tiny):
    for encoder, data, cause in [
        (None, TEXTS, "to learn texts, pass encoder="),
        (tiny("vit"), TEXTS, "holds text data"),
        (tiny("bert"), np.eye(4), "no column of texts"),
        (tiny("bert"), ["a", None, "b", "c"], "row 1 is of type NoneType"),
    ]:
        with pytest.raises(InputError, match=cause):
            Model("ncm", encoder=encoder).learn(data, LABELS)


def test_the_column_of_texts_is_found_by_its_words_and_then_by_its_name(run, tiny):
    keys = [f"a-key-that-is-longer-than-any-text-{index}" for index in range(4)]
    write_table("a.csv", [("key", "said", "label"), *zip(keys, TEXTS, LABELS, strict=True)])
    model = Model("ncm", encoder=tiny("bert"), tell=lambda line: None).learn("a.csv")
    assert model.learnt.schema.columns[1].role == "text"
    write_table("b.csv", [("key", "label"), *zip(keys, LABELS, strict=True)])
    for call in (model.learn, model.predict):
        with pytest.raises(InputError, match="lacks the model's column 'said'"):
            call("b.csv")


def test_a_model_that_was_learnt_without_its_encoders_settings_answers_as_it_did(tmp_path):
    folder, path = write_model(tmp_path / "bert", "bert"), tmp_path / "model.npz"
    model = Model("ncm", encoder=folder, tell=lambda line: None).learn(TEXTS, LABELS)
    nesyjax.save(model, path)
    settings = {"prompts": {"query": "blue "}, "default_prompt_name": "query", "truncate_dim": 3}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    for given in (None, shutil.copytree(folder, tmp_path / "copy"), nesyjax.load_encoder(folder)):
        found = nesyjax.load(path, encoder=given).predict_proba(["red"])
        np.testing.assert_array_equal(found, model.predict_proba(["red"]))
