"""YOLO's text files give the same boxes in each of the ways that tools save them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from nesyjax import InputError
from nesyjax.data.readers.any_data import open_source
from nesyjax.model.annotated import read_annotated

LINES = "0 0.25 0.5 0.25 0.5\n1 0.75 0.25 0.5 0.5\n"
BOXES = [[5, 6, 15, 18], [20, 0, 40, 12]]  # in an image of 40 × 24
USUAL = {"data.yaml": "names: [cup, no]", "labels/a.txt": LINES, "images/a.png": None}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "a/b/c/set").mkdir(parents=True)  # deep, so that no other test's names lie above
    monkeypatch.chdir(tmp_path / "a/b/c/set")


def write(files):
    for name, contents in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            Image.new("RGB", (40, 24)).save(name)
        else:
            Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def read(path, **options):
    told = []
    return next(open_source(path, None, told.append, **options).chunks()), told


def assert_usual(objects):
    names = np.take(objects.vocabulary["category"], objects.attributes[0][0].argmax(axis=-1))
    assert names.tolist() == ["cup", "no"]
    np.testing.assert_allclose(objects.boxes[0], BOXES, atol=1e-4)
    assert objects.image_sizes[0].tolist() == [40, 24]


@pytest.mark.parametrize(
    ("names", "contents", "labels", "images"),
    [
        ("config.yaml", "names:\n  1: no\n  0: cup", "labels/train", "images/train"),
        ("data.yaml", "nc: 2\nnames: ['cup', 'no']", "train/labels", "train/images"),
        ("labels/classes.txt", "\ufeffcup\r\nno\r\n", "labels", "images"),
        ("obj.names", "cup\nno", "obj", "obj"),
    ],
)
def test_each_layout_reads_alike(names, contents, labels, images):
    write({names: contents, f"{labels}/a.b.txt": LINES, f"{images}/a.b.jpg": None})
    write({"README.roboflow.txt": "notes", "train.txt": "obj/a.b.jpg", "notes.json": "{}"})
    for path in (".", labels, f"{labels}/a.b.txt", *[names] * names.endswith("yaml")):
        chunk, _ = read(path, kind="percepts")
        assert_usual(chunk.x.objects)
        assert_usual(read_annotated(Path(path), None, False, print).objects)


@pytest.mark.parametrize(
    "lines",
    [
        LINES.replace("\n", " \r\n\r\n").encode("utf-16"),
        LINES.replace(" ", "\t").replace(".", ","),
        LINES.replace(" ", ","),
        LINES.replace(" ", ", "),
        "# class x y w h\n0.0 2.5e-1 .5 .25 .5\n1.0 .75 .25 .5 .5 1",
        "0 .125 .25 .375 .25 .25 .75\n1 .5 0 1 0 1 .5 .5 .5",  # outlines
    ],
)
def test_each_way_of_writing_lines_reads_alike(lines):
    write(USUAL | {"labels/a.txt": lines})
    assert_usual(read("labels")[0].x.objects)


def test_keypoints_are_skipped_and_scores_kept():
    write(USUAL | {"labels/a.txt": LINES.replace("\n", " 0.75\n")})
    assert read("labels")[0].x.objects.presence.tolist() == [[0.75, 0.75]]
    write({"labels/a.txt": LINES.replace("\n", " 0.1 0.1 2\n")})
    write({"data.yaml": "names: [cup, no]\nkpt_shape: [1, 3]"})
    assert_usual(read("labels")[0].x.objects)


def test_images_with_no_labels_are_empty_scenes_and_labels_is_no_class():
    write(USUAL | {"images/b.png": None, "labels/b.txt": "", "images/c.png": None})
    chunk, told = read(".", kind="percepts")
    assert chunk.x.objects.presence.sum(axis=1).tolist() == [2, 0, 0]
    assert chunk.labels is None
    assert told == [".: 1 images have no labels, as c.png, so no objects"]


def test_labels_whose_image_is_gone_are_left_out():
    write(USUAL | {"labels/b.txt": LINES})
    chunk, told = read("labels")
    assert chunk.places == ["a.png"]
    assert told == ["labels: left out 1 files with no image, such as b.txt"]


def test_sizes_are_those_of_the_upright_image():
    write({"data.yaml": USUAL["data.yaml"], "labels/a.txt": LINES})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (24, 40)).save("labels/a.jpg", exif=exif)
    assert_usual(read("labels", kind="percepts")[0].x.objects)


def test_without_images_boxes_are_in_per_cent_and_without_names_classes_are_numbers():
    write({"labels/a.txt": LINES})
    chunk, told = read("labels")
    assert chunk.x.objects.boxes[0, 1].tolist() == [50, 0, 100, 50]
    assert chunk.x.objects.vocabulary == {"category": ("0", "1")}
    assert "its classes are numbers" in told[0]
    write({"elsewhere/a.png": None, "classes.txt": "cup\nno"})
    assert_usual(read_annotated(Path("labels"), Path("elsewhere"), False, print).objects)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels/b.txt": "0 .5 .5 .1"}, "b.txt, line 1: a line must be"),
        ({"labels/b.txt": "0 10 12 8 8"}, "from 0 to 1; got 0 10 12 8 8"),
        ({"labels/b.txt": "\ncup .5 .5 .1 .1"}, "line 2"),
        ({"labels/b.txt": "0 .5 .5 -.1 .1"}, "negative width"),
        ({"labels/b.txt": "2 .5 .5 .1 .1"}, "data.yaml names no class 2"),
        ({"data.yaml": "names: [cup"}, "is not YAML"),
        ({"data.yaml": "names: {cup: 0}"}, "names must be a list"),
    ],
)
def test_a_mistake_is_named(files, cause):
    write(USUAL | {"images/b.png": None} | files)
    with pytest.raises(InputError, match=cause):
        read("labels")
