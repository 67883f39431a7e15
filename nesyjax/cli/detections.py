"""`nesyjax detect`, which prints COCO's detection results and draws them."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nesyjax.cli.output import tell
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.readers.source import Source
from nesyjax.errors import InputError
from nesyjax.scenes.detectors.detections import Detections
from nesyjax.scenes.detectors.pretrained_detector import (
    PretrainedDetector,
    check_photograph,
    detection_bar,
    load_detector,
)

_PIXEL_DECIMALS, _SCORE_DECIMALS = 2, 5  # finer than any detector is accurate

Result = dict[str, Any]


def detect(options: Namespace) -> None:
    images, folder = options.images.expanduser(), options.plot and options.plot.expanduser()
    source = open_source(images, None, tell, kind="image")
    if source.form != "image":
        raise InputError(f"{source.name} holds {source.form} data, and no images")
    if folder:
        _check_folder(folder, images)
    detector = load_detector(options.name, objects=options.objects, side=options.side)
    results: dict[str, list[Result]] = {}
    pictures: set[Path] = set()
    with detection_bar(source.count) as bar:
        for name, photograph in _named_photographs(source, images):
            results[name] = _describe(detector, detector.find(photograph)[1])
            if folder:
                from nesyjax.cli.drawing import draw_detections, write_picture  # Matplotlib is slow

                picture = _picture_path(folder, name, pictures)
                picture.parent.mkdir(parents=True, exist_ok=True)
                write_picture(draw_detections(photograph, results[name]), picture)
            bar.update()
    rows = [
        json.dumps({"image_id": number, "file_name": name, **each})
        for name, number in zip(results, _image_ids(list(results)), strict=True)
        for each in results[name]
    ]
    print("[\n" + ",\n".join(rows) + "\n]" if rows else "[]")


def _named_photographs(source: Source, root: Path) -> Iterator[tuple[str, Any]]:
    """Yields each image with its path within `root`, or with its row if it comes from an array."""
    for chunk in source.chunks():
        for image, place in zip(chunk.x, chunk.places, strict=True):
            path = Path(str(place))
            if path == root:
                path = Path(root.name)
            elif path.is_relative_to(root):
                path = path.relative_to(root)
            yield path.as_posix(), check_photograph(image, source.at(place))


def _describe(detector: PretrainedDetector, found: Detections) -> list[Result]:
    results = []
    for presence, shares, box, raw_score in zip(*found, strict=True):
        index = int(shares.argmax())
        name = detector.objects[index]
        bbox = [*box[:2], *(box[2:] - box[:2])]
        result = {
            "category_id": detector.network.category_ids.get(name, index + 1),
            "category_name": name,
            "bbox": [round(float(each), _PIXEL_DECIMALS) for each in bbox],
            "score": round(float(presence * shares[index]), _SCORE_DECIMALS),
            "raw_score": round(float(raw_score), _SCORE_DECIMALS),
        }
        results.append(result)
    return sorted(results, key=lambda each: -each["score"])


def _image_ids(names: list[str]) -> list[int]:
    """Returns the numbers that the files are named by, as COCO's are, or else counts from 1."""
    stems = [Path(name).stem for name in names]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def _check_folder(folder: Path, images: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--plot must be a folder; got the file {folder}")
    target, origin = folder.resolve(), images.resolve()
    among = target.is_relative_to(origin) or (origin.is_file() and target == origin.parent)
    if among:
        raise InputError(f"--plot must be apart from the images, or it could replace one: {folder}")


def _picture_path(folder: Path, name: str, taken: set[Path]) -> Path:
    """Returns a PNG file under `folder` that is not `taken`, and takes it."""
    path = Path(folder, *(part for part in Path(name).parts if part not in ("..", "/")))
    path = path.with_suffix(".png")
    while path in taken:  # such as a.jpg after a.gif
        path = path.with_stem(f"{path.stem}_")
    taken.add(path)
    return path
