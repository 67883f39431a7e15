"""From COCO annotations to an explanation, on scenes unlike our own."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from nesyjax import load_perception
from nesyjax.cli.main import main
from tests.features.pretrained.tiny import write_model
from tests.scenes.rules.rule_samples import random_scenes


def draw(path, rng, things):
    image = Image.new("RGB", (40, 24), "white")
    boxes = []
    for x, category, colour in things:
        left = x + rng.uniform(-2, 2)
        top = 7 + rng.uniform(-2, 2)
        paint = {1: "rectangle", 5: "ellipse"}[category]
        getattr(ImageDraw.Draw(image), paint)([left, top, left + 9, top + 9], colour)
        boxes.append({"bbox": [left, top, 10, 10], "category_id": category})
        boxes[-1]["attributes"] = {"colour": colour, "occluded": False}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return boxes


def annotated(count):
    rng = np.random.default_rng(0)
    categories = [{"id": 1, "name": "box"}, {"id": 5, "name": "ball"}]
    coco = {"images": [], "annotations": [], "categories": categories}
    for index in range(count):
        things = [(x, int(rng.choice([1, 5])), str(rng.choice(["red", "blue"]))) for x in (4, 25)]
        boxes = draw(f"images/{index}.png", rng, things)
        coco["images"].append({"id": index, "file_name": f"{index}.png", "width": 40, "height": 24})
        coco["annotations"] += [box | {"image_id": index} for box in boxes]
    return coco


@pytest.mark.slow
def test_from_annotations_to_an_explanation(nesyjax):
    Path("coco.json").write_text(json.dumps(annotated(120)))
    report = nesyjax("perceive detector coco.json --steps=200")
    assert float(report.split("AP ")[1].split("%")[0]) > 90
    rng = np.random.default_rng(1)
    box = (1, "red")
    ball = (5, "blue")
    for index in range(12):
        draw(f"task/$a$/{index}.png", rng, [(4, *box), (25, *ball)])
        draw(f"task/b/{index}.png", rng, [(4, *ball), (25, *box)])
    draw("odd.png", rng, [(4, *box)])
    for method in ("symbolic", "symbolic_soft"):
        nesyjax(f"learn {method} task --perception=detector --method={method}")
    Path("detector").unlink()
    for method in ("symbolic", "symbolic_soft"):
        assert json.loads(nesyjax(f"evaluate {method} task --json"))["accuracy"] == 1
        words = nesyjax(f"explain {method} task/b/0.png")
        assert words.startswith("The answer is b,")
        assert "the blue ball is missing" in nesyjax(f"explain {method} odd.png")
    words = nesyjax("explain symbolic task/b/0.png --out=why.png")
    assert "east of the blue ball, not west" in words or "west of the red box, not east" in words
    with Image.open("why.png") as picture:
        assert picture.width > 1000


@pytest.mark.slow
def test_a_detector_on_an_encoder_learns_from_points_and_serves_rules(nesyjax, monkeypatch):
    monkeypatch.setenv("NESYJAX_CACHE", "cache")
    write_model(Path("encoder"), "dinov2")
    coco = annotated(60)
    for each in coco["annotations"]:
        left, top, _, _ = each.pop("bbox")
        each |= {"point": [left + 5, top + 5], "category_id": 1}
    Path("coco.json").write_text(json.dumps(coco))
    report = nesyjax("perceive detector coco.json --encoder=encoder --steps=150 --side=40")
    assert float(report.split("recall ")[1].split("%")[0]) > 90
    rng = np.random.default_rng(1)
    for index in range(24):
        colours = [("red", "red"), ("red", "blue"), ("blue", "red"), ("blue", "blue")][
            min(index % 6, 3)
        ]
        name = "alarm" if "red" in colours else "calm"
        draw(f"task/{name}/{index}.png", rng, [(4, 1, colours[0]), (25, 5, colours[1])])
    nesyjax("learn m task --perception=detector")
    detector, blank = load_perception("detector"), np.ones((1, 24, 40, 3))
    copy = pickle.loads(pickle.dumps(detector))
    assert copy.identity == detector.identity
    np.testing.assert_equal(copy.see(blank), detector.see(blank))
    Path("encoder").rename("moved")
    assert "alarm: some a (a.colour = red)" in nesyjax("rules m")
    assert "needs its encoder" in nesyjax("evaluate m task", status=2)
    assert "100.00%" in nesyjax("evaluate m task --encoder=moved")
    words = nesyjax("explain m task/alarm/1.png --encoder=moved --out=why.png")
    assert "a is the red box" in words
    assert Path("why.png").exists()


def test_rules_of_annotated_scenes_are_printed_explained_and_set(nesyjax, capsys):
    scenes = random_scenes(np.random.default_rng(0), 40, most=4)
    for scene in scenes:
        scene["kind"] = "red" if any(o["color"] == "red" for o in scene["objects"]) else "plain"
    Path("a.json").write_text(json.dumps({"scenes": scenes}))
    assert "give each scene a field" in nesyjax("learn m a.json", status=2)
    nesyjax("learn m a.json --label=kind")
    assert nesyjax("rules m").splitlines()[1:] == [
        "plain: otherwise",
        "red: some a (a.color = red)",
    ]
    assert nesyjax("predict m a.json").splitlines()[3].endswith(",2")
    assert "pick one by --name" in nesyjax("explain m a.json", status=2)
    assert "The rule of" in nesyjax("explain m a.json --name=2 --out=why.png")
    before = Path("m").read_bytes()
    assert main(["rules", "m", "--set", "red", "some a (a.color = rot)"]) == 2
    assert ">>rot<<" in capsys.readouterr().err
    assert Path("m").read_bytes() == before
    assert main(["rules", "m", "--set", "red", "false"]) == 0
    capsys.readouterr()
    assert ",red," not in "," + nesyjax("predict m a.json").replace("\n", ",")


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        (
            "annotations",
            {"bbox": [1, 2, -3, 4]},
            "annotations[0]: bbox [1, 2, -3, 4] has a negative",
        ),
        ("annotations", {"bbox": [90, 2, 3, 4]}, "lies outside it"),
        ("annotations", {"category_id": 9}, "its category_id, 9, is not listed"),
        ("annotations", {"attributes": [1]}, "must give each name one value"),
        ("images", {"file_name": "x.png"}, "lists x.png, which is not in"),
        ("images", {"width": 80}, "is 80 × 24 pixels, but upright it is 40 × 24"),
        ("categories", {"name": None}, 'categories[0] has no "name"'),
    ],
)
def test_bad_annotations_are_named(nesyjax, part, change, cause):
    coco = annotated(2)
    coco[part][0] |= change
    Path("coco.json").write_text(json.dumps(coco))
    assert cause in nesyjax("perceive detector coco.json", status=2)
    assert not Path("detector").exists()


def test_too_many_objects_are_refused(nesyjax):
    coco = annotated(1)
    Path("coco.json").write_text(json.dumps(coco | {"annotations": 51 * coco["annotations"]}))
    assert "over the limit of 100 objects" in nesyjax("perceive detector coco.json", status=2)
