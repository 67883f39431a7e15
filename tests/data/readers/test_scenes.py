"""The same scenes read alike from CLEVR's JSON, COCO, its results and Pascal VOC."""

import gzip
import json
from pathlib import Path

import pytest
from PIL import Image

from nesyjax import InputError
from nesyjax.data.readers.any_data import open_source
from nesyjax.model.annotated import read_annotated

SCENES = {
    "a/1.png": [("cup", "red", [2, 4, 10, 6]), ("person", "blue", [20, 1, 8, 20])],
    "b/2.png": [("cup", "blue", [5, 5, 4, 4])],
}
IDS = {"cup": 47, "person": 1}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def coco(loose=False):
    return {
        "categories": [{"id": number, "name": name} for name, number in IDS.items()],
        "images": [
            {"id": n, "file_name": name, "width": 40, "height": 24}
            for n, name in enumerate(SCENES, 1)
        ],
        "annotations": [
            {"id": 0, "image_id": n, "category_id": IDS[kind], "bbox": box, "iscrowd": 0}
            | ({"color": color} if loose else {"attributes": {"color": color, "occluded": False}})
            for n, things in enumerate(SCENES.values(), 1)
            for kind, color, box in things
        ],
    }


def as_texts(value):
    if isinstance(value, dict):
        return {key: as_texts(each) for key, each in value.items()}
    return list(map(as_texts, value)) if isinstance(value, list) else str(value)


def write_voc():
    for name, things in SCENES.items():
        objects = "".join(
            f"<object><name>{kind}</name><color>{color}</color><pose>Unspecified</pose><bndbox>"
            f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}.0</ymax></bndbox>"
            "<difficult>0</difficult></object>"
            for kind, color, (x, y, w, h) in things
        )
        (path := Path("voc", name).with_suffix(".xml")).parent.mkdir(parents=True)
        path.write_text(f"<annotation><filename>{Path(name).name}</filename>{objects}</annotation>")
    return "voc"


def saved(value, name="scenes.json"):
    contents = json.dumps(value).encode()
    Path(name).write_bytes(gzip.compress(contents) if name.endswith("gz") else contents)
    return name


def read(data, told=None, **options):
    (chunk,) = open_source(data, None, ([] if told is None else told).append, **options).chunks()
    return chunk.x.objects, chunk.labels


CLEVR = [
    {
        "label": name[0],
        "objects": [{"category": k, "color": c, "bbox": box} for k, c, box in things],
    }
    for name, things in SCENES.items()
]


@pytest.mark.parametrize(
    "make",
    [
        lambda: CLEVR,
        lambda: saved({"scenes": CLEVR}, "scenes.json.gz"),
        lambda: saved(coco()),
        lambda: saved(as_texts(coco(loose=True))),
        write_voc,
    ],
    ids=["dictionaries", "CLEVR", "COCO", "FiftyOne, with numbers as text", "VOC"],
)
def test_every_format_gives_the_same_objects_and_labels(make):
    objects, labels = read(make())
    assert labels == ["a", "b"]
    assert objects.vocabulary == {"category": ("cup", "person"), "color": ("blue", "red")}
    assert objects.presence.tolist() == [[1, 1], [1, 0]]
    assert objects.boxes[0].tolist() == [[2, 4, 12, 10], [20, 1, 28, 21]]
    assert objects.attributes[1][:, 0].tolist() == [[0, 1], [1, 0]]


def test_results_take_earlier_names_and_labels_from_a_table():
    results = [each | {"score": 0.75} for each in coco()["annotations"]]
    Path("labels.csv").write_text("file;label\n000000000002.jpg;no\n000000000001.jpg;yes\n")
    objects, labels = read(saved(results), label="labels.csv", categories={"47": "cup"})
    assert (labels, objects.vocabulary["category"]) == (["yes", "no"], ("1", "cup"))
    assert objects.presence.tolist() == [[0.75, 0.75], [0.75, 0]]


def test_a_table_may_label_only_some_scenes():
    Path("labels.csv").write_text("file,label\n0000.png,no\n0001.png,yes\n")
    scenes = [{"image_filename": f"000{n}.png", "objects": []} for n in range(4)]
    assert read(scenes, label="labels.csv")[1] == ["no", "yes"]


def test_relations_keep_their_names_and_directions():
    points = [{"pixel_coords": [x, 5, 9.5], "shape": "cube", "rotation": 1.5} for x in (1, 9)]
    scene = {
        "objects": points,
        "relationships": {"left": [[], [0]]},
        "relations": [[1, "holds", 0]],
    }
    objects, _ = read([scene])
    assert objects.vocabulary == {"shape": ("cube",)}
    assert objects.relations["left"].tolist() == [[[0, 1], [0, 0]]]
    assert objects.relations["holds"].tolist() == [[[0, 0], [1, 0]]]
    with pytest.raises(InputError, match="numbered from 0"):
        read([scene | {"relations": [[2, "holds", 0]]}])


def test_crowds_and_flat_boxes_are_counted():
    value, told = coco(), []
    value["annotations"][0]["iscrowd"] = 1
    value["annotations"][2]["bbox"] = [5, 5, 4, 0]
    assert read(saved(value), told)[0].presence.sum() == 1
    assert "skipped 1 marked as crowds" in told[0]
    assert "skipped 1 with no width or no height" in told[1]
    assert read(saved(value), crowds=True)[0].presence.sum() == 2


@pytest.mark.parametrize(
    "change",
    [
        {"file_name": "..\\..\\tool\\upload\\1.png"},
        {"width": 0, "height": 0},
        {"width": 24, "height": 40},
    ],
)
def test_images_are_found_and_their_stated_sizes_forgiven(change):
    for name in SCENES:
        Path("pictures", name).parent.mkdir(parents=True)
        Image.new("RGB", (40, 24)).save(Path("pictures", name))
    value = coco()
    value["images"][0] |= change
    annotated = read_annotated(Path(saved(value)), Path("pictures"), False, [].append)
    assert annotated.paths == [Path("pictures", name) for name in SCENES]
    assert annotated.objects_at((48, 80, 3)).boxes[1, 0].tolist() == [10, 10, 18, 18]
