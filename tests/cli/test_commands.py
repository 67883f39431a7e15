import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nesyjax import load
from nesyjax.data.readers import text
from tests.toys import blobs

ROOT = Path(__file__).parents[2]
LABELS = ["=1+1", "-1", "a|*b*", "1.50"]


def write(name, labels, columns="abcd"):
    x, y = blobs(LABELS, width=4)
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, [*columns, "label"])
        writer.writeheader()
        for row, label in zip(x, y, strict=True):
            if label in labels:
                writer.writerow(dict(zip("abcd", row, strict=True), label=label))


@pytest.fixture
def learnt(nesyjax):
    write("one.csv", LABELS[:2])
    write("two.csv", LABELS[1:], "dcba")
    write("all.csv", LABELS)
    nesyjax("learn m one.csv --method=density")
    assert "3 classes, 2 of them new" in nesyjax("learn m two.csv --task=later")
    return nesyjax


def test_predictions_come_in_order_with_the_labels_as_written(learnt, monkeypatch):
    whole = learnt("predict m all.csv")
    assert "--raw" in learnt.err
    escaped = ["'=1+1", *LABELS[1:]]
    rows = list(csv.DictReader(whole.splitlines()))
    assert list(rows[0]) == ["label", "confidence", "task", "novel"]
    assert [row["label"] for row in rows] == np.repeat(escaped, 40).tolist()
    assert (rows[0]["task"], rows[-1]["task"], rows[0]["novel"]) == ("one", "later", "false")
    quoted = learnt("predict m all.csv --spreadsheet").splitlines()
    assert list(csv.DictReader(quoted)) == rows
    assert all(line.count('"') == 8 for line in quoted)
    assert not learnt.err
    assert learnt("predict m all.csv --raw") == whole.replace("'", "")
    assert not learnt.err
    monkeypatch.setattr(text, "_BLOCK", 350)
    assert learnt("predict m all.csv") == whole


def test_names_of_tasks_and_files_stay_text(nesyjax):
    for label, grey in [("dark", 20), ("light", 200)]:
        Path("@t", label).mkdir(parents=True)
        for index in range(3):
            Image.new("L", (4, 4), grey + index).save(f"@t/{label}/{index}.png")
    nesyjax("learn m @t --method=slda")
    rows = list(csv.DictReader(nesyjax("predict m @t").splitlines()))
    assert (rows[0]["task"], rows[0]["file"]) == ("'@t", "'@t/dark/0.png")
    np.savez("arrays.npz", x=np.zeros((2, 4, 4, 1), np.uint8))
    assert nesyjax("predict m arrays.npz").startswith("label,confidence,task,novel\n")


def test_evaluate_and_inspect(learnt):
    told = {"": 1, "--task=one": 0.5, "--pooled": 0.75}
    for flag, accuracy in told.items():
        found = json.loads(learnt(f"evaluate m all.csv --json {flag}"))
        assert (found["accuracy"], found["examples"]) == (accuracy, 160)
    facts = json.loads(learnt("inspect m --json"))
    assert facts["tasks"][0] == {"name": "one", "classes": ["-1", "=1+1"]}
    assert 0 < facts["bytes"] < facts["file_bytes"] == os.path.getsize("m")
    assert r"a\|\*b\*" in learnt("inspect m")


def test_mistakes_change_no_file(learnt):
    Path("ragged.csv").write_text(Path("all.csv").read_text() + "1,2\n")
    Path("blank.csv").write_text("a,b,c,d,label\n1,2,3,4,\n")
    Path("cut").write_bytes(Path("m").read_bytes()[:-50])
    Path("empty.csv").touch()

    def files():
        return {path: path.read_bytes() for path in Path().iterdir()}

    before = files()
    for line, cause in {
        "learn m ragged.csv": "ragged.csv, line 162 has 2 cells",
        "predict m ragged.csv": "ragged.csv, line 162 has 2 cells",
        "learn m blank.csv": "blank.csv, line 2 has no label",
        "learn new empty.csv": "empty.csv is empty",
        "learn m nothing.csv": "nothing.csv does not exist",
        "learn m one.csv --task=later": "has a task 'later' already",
        "learn m one.csv --method=cbln": "has --method=density",
        "learn no/m one.csv": "its folder does not exist",
        "learn one.csv m": "one.csv is damaged",
        "learn new one.csv --method=symbolic": "it needs objects",
        "learn cut one.csv": "cut is damaged",
        "inspect new": "new does not exist",
        "evaluate m all.csv --task=x": "no task 'x'; it has one, later",
        "explain m all.csv": "needs a model of a symbolic method",
        "perceive m all.csv": "m is a model, not a perception",
        "perceive one.csv all.csv": "is no perception of nesyjax's; to replace it, delete it",
    }.items():
        message = learnt(line, status=2)
        assert cause in message
        assert message.count("\n") == 1
    assert files() == before


def test_a_full_disk_leaves_the_old_model(learnt, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in learnt("learn m all.csv", status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_two_learns_at_once_and_one_that_is_killed_lose_nothing(nesyjax):
    def start(task, prelude=""):
        code = f"import os, sys, time; {prelude}; from nesyjax.cli.main import main; main()"
        arguments = [sys.executable, "-c", code, "learn", "m", "all.csv", f"--task={task}"]
        return subprocess.Popen(arguments, env=os.environ | {"PYTHONPATH": str(ROOT)})

    write("all.csv", LABELS)
    nesyjax("learn m all.csv --method=ncm --task=first")
    assert start("killed", "os.fsync = lambda file: os.kill(os.getpid(), 9)").wait() == -9
    both = [start(task, "os.fsync = lambda file: time.sleep(1)") for task in "ab"]
    assert [each.wait() for each in both] == [0, 0]
    names = [task["name"] for task in json.loads(nesyjax("inspect m --json"))["tasks"]]
    assert sorted(names) == ["a", "b", "first"]
    assert not list(Path().glob(".*draft"))


@pytest.mark.slow
def test_forget_top_and_half_life(nesyjax):
    write("all.csv", LABELS)
    nesyjax("learn m all.csv")
    rows = list(csv.DictReader(nesyjax("predict m all.csv --top 9 --raw").splitlines()))
    assert list(rows[0])[4:] == [f"{n}_{k}" for k in (2, 3, 4) for n in ("label", "confidence")]
    for row in rows:
        assert sorted(row[name] for name in row if name.startswith("label")) == sorted(LABELS)
        shares = [float(row[name]) for name in row if name.startswith("confidence")]
        assert shares == sorted(shares, reverse=True)
        assert sum(shares) == pytest.approx(1, abs=1e-3)
    assert "3 classes are left" in nesyjax("forget m 1.5")
    assert json.loads(nesyjax("evaluate m all.csv --json"))["accuracy"] == 0.75
    before = Path("m").read_bytes()
    assert "has not learnt" in nesyjax("forget m 1.5", status=2)
    assert "half_life" in nesyjax("learn m all.csv --half-life 0", status=2)
    assert Path("m").read_bytes() == before
    nesyjax("learn m all.csv --half-life 500")
    nesyjax("learn m all.csv")
    assert load("m").method.config.half_life == 500
    assert "not of slda" in nesyjax("learn other all.csv --method slda --half-life 5", status=2)
