import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from nesyjax import InputError, Objects
from nesyjax.scenes.detectors.scores import detection_scores


def as_coco(objects):
    entries = []
    for scene, slot in zip(*np.nonzero(objects.presence), strict=True):
        left, top, right, bottom = objects.boxes[scene, slot].tolist()
        shape, colour = (values[scene, slot] for values in objects.attributes)
        entries.append(
            {
                "id": len(entries) + 1,
                "image_id": int(scene),
                "category_id": int(10 * shape.argmax() + colour.argmax()),
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "iscrowd": 0,
                "score": objects.presence[scene, slot] * shape.max() * colour.max(),
            }
        )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": scene} for scene in range(len(objects.presence))],
        "categories": [{"id": each} for each in range(30)],
        "annotations": entries,
    }
    coco.createIndex()
    return coco


def crowded_scenes(rng, blur):
    """Overlapping objects, with detections that are shifted, doubled, mislabelled or missing."""
    corners = rng.uniform(0, 12, (40, 4, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(6, 14, corners.shape)], axis=-1)
    attributes = tuple(np.eye(size)[rng.integers(2, size=(40, 4))] for size in (2, 3))
    true = Objects(1.0 * (rng.random((40, 4)) < 0.8), corners, boxes, attributes)
    slots = [0, 1, 2, 3, 0, 1]
    unsure = [each[:, slots] + rng.uniform(0, 1.5, each[:, slots].shape) for each in attributes]
    found = Objects(
        rng.random((40, 6)) * (rng.random((40, 6)) < 0.85),
        corners[:, slots],
        boxes[:, slots] + rng.uniform(-blur, blur, (40, 6, 4)),
        tuple(each / each.sum(axis=-1, keepdims=True) for each in unsure),
    )
    return found, true


@pytest.mark.parametrize(("seed", "blur"), list(enumerate([0, 1, 2, 2.9, 2.9])))
def test_scores_equal_pycocotools(seed, blur):
    found, true = crowded_scenes(np.random.default_rng(seed), blur)
    reference = COCOeval(as_coco(true), as_coco(found), "bbox")
    reference.evaluate()
    reference.accumulate()
    expected = (reference.eval[name][0, ..., 0, -1] for name in ("precision", "recall"))
    scores = detection_scores(found, true)
    assert scores == pytest.approx([each[each >= 0].mean() for each in expected], abs=1e-9)
    assert 0.1 < scores.average_precision < 0.9


def test_perfect_absent_and_mismatched_detections():
    found, true = crowded_scenes(np.random.default_rng(0), 1)
    assert detection_scores(true, true) == (1, 1)
    assert detection_scores(found._replace(presence=0 * found.presence), true) == (0, 0)
    with pytest.raises(InputError, match="at least one true object"):
        detection_scores(found, true._replace(presence=0 * true.presence))
