"""The pretrained encoders, against the PyTorch libraries that their weights were made for."""

import dataclasses
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments._timing.measure import Row, comparison_row, in_fresh_process, skipped_row
from experiments._timing.peer import PeerUnavailable, run_peer
from nesyjax.data.readers.images import ENDINGS, read_image
from nesyjax.errors import InputError
from nesyjax.features.pretrained.encoder import load_encoder

MODELS = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small@168",
    "sentence-transformers/all-MiniLM-L6-v2",
)
LEAST_COSINE = 0.9999
_SECONDS = 1.0  # each side repeats its pass for this long, and the fastest counts
_SMALLEST_CROP = 32  # pixels, as in CIFAR


@dataclasses.dataclass(frozen=True)
class Encoding:
    """One model's work: `images` or `texts` examples, whichever it takes."""

    name: str
    side: int | None
    images: int
    texts: int
    image_dir: str | None = None
    text_file: str | None = None
    seed: int = 0


def name_and_side(model: str) -> tuple[str, int | None]:
    """Parses NAME or NAME@SIDE."""
    name, _, side = model.rpartition("@")
    return (name, int(side)) if name and side.isdecimal() else (model, None)


class Work(NamedTuple):
    """What our side did: on which examples, how the peer must do the same, and with what result."""

    examples: list[Any]
    settings: dict[str, Any]
    results: dict[str, Any]


# From our results and the peer's features: whether they agree, and the row's fields that say how.
Check = Callable[[dict[str, Any], np.ndarray], tuple[bool, Row]]


def compare_encoder(run: Encoding, peer_python: str | None) -> Row:
    return compare_network("encoder", encode_ours, _check_cosine, run, peer_python)


def compare_network(
    name: str,
    work: Callable[[Encoding], Work],
    check: Check,
    run: Encoding,
    peer_python: str | None,
) -> Row:
    """Times both sides from decoded examples to their outputs, each in a new process."""
    try:
        examples, settings, ours = in_fresh_process(work, run)
    except InputError as error:  # with no network, the other rows are still of use
        return skipped_row(name, "PyTorch", 0.0, str(error)) | {"work": run.name}
    kind = "texts" if ours["side"] is None else f"images at {ours['side']} px"
    details = {
        "work": f"{run.name}, {len(examples):,} {kind}",
        "per_second": len(examples) / ours["seconds"],
        "cpu_seconds": ours["cpu_seconds"],
        "first_seconds": ours["first_seconds"],
    }
    try:
        theirs = encode_peer(run, examples, peer_python, **settings)
    except PeerUnavailable as error:
        return skipped_row(name, "PyTorch", ours["seconds"], str(error)) | details
    agree, checked = check(ours, np.array(theirs["features"]))
    row = comparison_row(name, "PyTorch", ours["seconds"], theirs["seconds"], agree)
    peer = {f"peer_{field}": theirs[field] for field in ("cpu_seconds", "batch_size", "versions")}
    return row | details | checked | peer


def _check_cosine(ours: dict[str, Any], theirs: np.ndarray) -> tuple[bool, Row]:
    cosine = least_cosine(ours["features"], theirs)
    return cosine >= LEAST_COSINE, {"check": f"least cosine {cosine:.7f}", "cosine": cosine}


def least_cosine(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        return 0.0
    norms = np.linalg.norm(ours.astype(float), axis=1) * np.linalg.norm(theirs, axis=1)
    return float(((ours * theirs).sum(axis=1) / norms).min())


def encode_ours(run: Encoding) -> Work:
    encoder = load_encoder(run.name, side=run.side)
    examples: list[Any] = _texts(run) if encoder.takes == "text" else sample_images(run)
    return Work(examples, {}, time_passes(lambda: encoder(examples)) | {"side": encoder.side})


def time_passes(encode: Callable[[], np.ndarray]) -> dict[str, Any]:
    """Returns the `features`, and the times of the fastest pass and of the first."""
    passes: list[tuple[float, float]] = []
    while sum(seconds for seconds, _ in passes[1:]) < _SECONDS:  # the first one compiles
        started = time.perf_counter()
        cpu_started = time.process_time()
        features = encode()
        passes.append((time.perf_counter() - started, time.process_time() - cpu_started))
    seconds, cpu_seconds = min(passes[1:])
    times = {"seconds": seconds, "cpu_seconds": cpu_seconds, "first_seconds": passes[0][0]}
    return times | {"features": features}


def encode_peer(
    run: Encoding, examples: list[Any], python: str | None, **more: Any
) -> dict[str, Any]:
    if python is None:
        raise PeerUnavailable("--peer_python names no Python that has PyTorch")
    texts = examples if isinstance(examples[0], str) else []
    images = {} if texts else {f"image{index}": image for index, image in enumerate(examples)}
    settings = {"name": run.name, "side": run.side, "texts": texts, "seconds": _SECONDS}
    work = images | {"settings": json.dumps(settings | more)}
    return run_peer(python, "encoder_peer.py", work, ("seconds", "cpu_seconds"))


def sample_images(run: Encoding) -> list[np.ndarray]:
    """Returns scikit-learn's two photographs, then the folder's images or crops of those two."""
    try:
        from sklearn.datasets import load_sample_images
    except ImportError:
        raise InputError("the photographs come with scikit-learn, which is not installed") from None
    photographs = load_sample_images().images[: run.images]
    rng = np.random.default_rng(run.seed)
    count = run.images - len(photographs)
    if run.image_dir is None:
        return photographs + [_crop(rng, photographs[index % 2]) for index in range(count)]
    files = sorted(p for p in Path(run.image_dir).rglob("*") if p.suffix.lower() in ENDINGS)
    if not files:
        raise InputError(f"{run.image_dir} holds no images")
    images = [read_image(files[index]) for index in rng.permutation(len(files))[:count]]
    return photographs + [np.broadcast_to(image, (*image.shape[:2], 3)) for image in images]


def _crop(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    size = rng.integers(_SMALLEST_CROP, image.shape[:2])
    top, left = rng.integers(image.shape[:2] - size)
    return image[top : top + size[0], left : left + size[1]]


def _texts(run: Encoding) -> list[str]:
    """Returns random lines of the text file, or else of Python's own manual."""
    from pydoc_data.topics import topics

    if run.text_file is None:
        text = "\n".join(topics.values())
    else:
        text = Path(run.text_file).read_text("utf-8", errors="replace")
    lines = sorted({line.strip() for line in text.splitlines() if any(map(str.isalpha, line))})
    if not lines:
        raise InputError(f"{run.text_file} holds no text")
    order = np.random.default_rng(run.seed).permutation(len(lines))
    return [lines[index] for index in order[: run.texts]]
