"""CLINC150, by Larson et al. (2019): queries of 150 intents, and others that are out of scope."""

import gzip
import json
import zlib
from pathlib import Path

import numpy as np

from nesyjax.core.records import Examples
from nesyjax.errors import InputError
from nesyjax.storage.downloads import Download

FILE = Download(
    "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de"
    "/data/data_full.json",
    "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
)
_NAMES = ("data_full.json", "data_full.json.gz", "data/data_full.json")


def find_clinc(path: Path) -> Path | None:
    """Returns the path itself if it is a JSON file, or else CLINC150's file in that folder."""
    if path.is_file():
        return path if path.name.lower().endswith((".json", ".json.gz")) else None
    return next((path / name for name in _NAMES if (path / name).is_file()), None)


def read_clinc(path: Path) -> dict[str, Examples]:
    """Returns the texts and labels of each split by its name, such as "train" or "oos_test"."""
    try:
        contents = path.read_bytes()
        splits = json.loads(gzip.decompress(contents) if path.suffix == ".gz" else contents)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from None
    if not isinstance(splits, dict) or not (splits.get("train") and splits.get("test")):
        raise InputError(f"{path} must have lists called train and test, as CLINC150's file has")
    return {name: _parse_split(pairs, f"{path}: {name}") for name, pairs in splits.items() if pairs}


def _parse_split(pairs: object, name: str) -> Examples:
    if not isinstance(pairs, list) or not all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs
    ):
        raise InputError(f"{name} must be a list of pairs of a text and a label")
    texts, labels = zip(*pairs, strict=True)
    return Examples(np.array(texts, object), np.array(labels))
