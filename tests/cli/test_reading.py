"""What the command decides about rows, labels and columns, and how it says so."""

import json
import os
import signal
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nesyjax as library


def write(name, labels, header="u,v,label"):
    rows = [
        f"{3 * (i % len(labels)) + i / 100},{i % 3},{labels[i % len(labels)]}" for i in range(24)
    ]
    Path(name).write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")


def learn(nesyjax, flags=""):
    nesyjax(f"learn m a.csv --method=slda {flags}")
    return nesyjax.err


def test_each_row_of_data_gets_one_row(nesyjax):
    write("a.csv", "ab")
    learn(nesyjax)
    Path("ask.csv").write_text(",\nu,v\n,\n3,0\n,\n\n0,0\nNA,?\n,\n")
    rows = nesyjax("predict m ask.csv").splitlines()[1:]
    assert [row[:2] for row in rows] == ["b,", ",,", "a,", ",,"]
    answers = library.load("m").predict(pd.DataFrame({"u": [3, None], "v": [0, None]}))
    assert answers.labels.tolist() == ["b", None]
    assert np.isnan(answers.confidence).tolist() == [False, True]


def test_rows_with_no_label_are_skipped_and_counted(nesyjax):
    write("a.csv", ["a", "b", "", "NA"])
    assert "skipped 12 of its rows, with no label; if NA is a class" in learn(nesyjax)
    assert json.loads(nesyjax("evaluate m a.csv --json"))["examples"] == 12


@pytest.mark.slow
def test_two_spellings_of_one_number(nesyjax):
    write("a.csv", ["1.1", "1.10", "NA"])
    assert "'1.1' and '1.10' are one number" in learn(nesyjax)
    Path("m").unlink()
    learn(nesyjax, "--text-labels")
    assert library.load("m").labels == ("1.1", "1.10", "NA")
    assert json.loads(nesyjax("evaluate m a.csv --json"))["accuracy"] == 1


def test_labels_that_differ_in_case_or_composition(nesyjax):
    write("a.csv", ["True", "thé"])
    learn(nesyjax)
    write("b.csv", ["TRUE", unicodedata.normalize("NFD", "thé")])
    assert json.loads(nesyjax("evaluate m b.csv --json"))["accuracy"] == 1
    write("c.csv", ["Thé"])
    nesyjax("learn m c.csv")
    assert "'thé' and 'Thé' differ only in case" in nesyjax.err


def test_learn_and_inspect_name_each_role_in_a_few_lines(nesyjax):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 20))).add_prefix("c")
    frame.assign(x=0.5, y=np.arange(20) % 2, id=range(20), day="1 May 2024").to_csv("a.csv")
    told = learn(nesyjax, "--drop=c3")
    assert "beside 'x' it may be a coordinate" in told
    for text in (told, nesyjax("inspect m")):
        assert all(part in text for part in ("'y'", "and 12 more", "asked: 'c3'", "dates: 'day'"))
        assert len(text.splitlines()) < 13


def test_python_names_arguments_and_the_command_flags(nesyjax):
    write("a.csv", "ab", header="u,v,w")
    assert "by --label." in nesyjax("learn m a.csv", status=2)
    with pytest.raises(library.InputError, match=r"by label=\."):
        library.Model().learn("a.csv")


def test_float_images_share_a_scale_and_frames_are_told_of(nesyjax):
    for name, peak in (("a/0.tif", 0.9), ("b/0.tif", 1.1)):
        Path("t", name).parent.mkdir(parents=True)
        Image.fromarray(np.full((4, 4), peak, np.float32)).save(Path("t", name))
    frames = [Image.new("L", (4, 4), shade) for shade in (230, 9)]
    frames[0].save("t/a/1.gif", save_all=True, append_images=frames[1:])
    seen, told = [], []
    model = library.Model("slda", features=lambda x: seen.append(x) or x, tell=told.append)
    model.learn("t")
    np.testing.assert_allclose(seen[0].max(axis=(1, 2, 3)), [0.9, 230 / 255, 1.1], rtol=1e-6)
    assert "only the first frame" in told[0]


@pytest.mark.parametrize("first_release", [False, True])
def test_a_model_with_a_shortened_array_is_damaged(nesyjax, first_release):
    write("a.csv", "ab")
    learn(nesyjax)
    arrays = dict(np.load("m"))
    manifest = json.loads(arrays["manifest"].tobytes())
    name = max(manifest["shapes"], key=lambda each: len(manifest["shapes"][each]))
    if first_release:  # which listed no shapes
        del manifest["shapes"]
        manifest["format"] = 1
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(
        "short.npz", **arrays | {f"state/{name}": np.tile(arrays[f"state/{name}"], 2)[..., :-1]}
    )
    assert "is damaged" in nesyjax("predict short.npz a.csv", status=2)


def test_a_model_that_cannot_be_written_is_left_alone(nesyjax):
    write("a.csv", "ab")
    learn(nesyjax)
    before = Path("m").read_bytes()
    Path("m").chmod(0o444)
    assert "read-only" in nesyjax("learn m a.csv", status=2)
    assert Path("m").read_bytes() == before
    Path("loop").symlink_to("loop")
    assert "symbolic links" in nesyjax("learn loop a.csv", status=2)


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
@pytest.mark.slow
def test_an_interrupt_while_starting_changes_nothing(tmp_path):
    write(tmp_path / "a.csv", "ab")
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from nesyjax.cli.main import main; print(flush=True); sys.exit(main())"
    )
    arguments = [sys.executable, "-c", script, "learn", "m", "a.csv"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not (tmp_path / "m").exists()
