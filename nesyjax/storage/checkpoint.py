"""The one format of saved state: a `.npz` of plain arrays, one of which is a JSON manifest."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nesyjax.errors import InputError
from nesyjax.storage.arrays import Arrays, arrays_under, decode_json, encode_json
from nesyjax.storage.atomic import atomic_writer
from nesyjax.storage.migrations import CHECKPOINT_FORMAT, migrate_checkpoint
from nesyjax.storage.settings import describe, first_difference

_DO_AGAIN = "is damaged; delete it to do that part again"


class Checkpoint(NamedTuple):
    manifest: dict[str, Any]
    arrays: Arrays


def save_checkpoint(
    path: Path, manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray] | None = None
) -> None:
    """Writes a checkpoint atomically. The manifest must hold only JSON values."""
    text = encode_json({"format": CHECKPOINT_FORMAT, **manifest})
    named: dict[str, Any] = {f"state/{name}": array for name, array in (arrays or {}).items()}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_writer(path) as file:
            np.savez(file, allow_pickle=False, manifest=text, **named)
    except OSError as error:
        raise InputError(f"cannot save {path}: {error.strerror}") from None


def read_checkpoint(
    path: Path, if_damaged: str, newest: int = CHECKPOINT_FORMAT, with_arrays: bool = True
) -> Checkpoint:
    """Reads a file of any format up to `newest`. In an error, `if_damaged` follows its name."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            manifest = decode_json(stored["manifest"])
            arrays = arrays_under("state/", stored) if with_arrays else {}
        newer = manifest["format"] > newest
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # zipfile and NumPy raise a dozen kinds of error on damaged files
        raise InputError(f"{path} {if_damaged}") from None
    if newer:
        raise InputError(f"{path} has format {manifest['format']}, from a newer nesyjax; upgrade")
    return Checkpoint(manifest, arrays)


def read_digest(path: Path) -> str | None:
    """Hashes the checksums in a checkpoint's directory. It is `None` for what has no directory."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]
    except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError):
        return None
    return hashlib.sha256(repr(members).encode()).hexdigest()


def load_checkpoint(path: Path, settings: Mapping[str, Any]) -> Checkpoint | None:
    """Reads a checkpoint whose manifest has these settings; `None` if there is no such file."""
    if not path.exists():
        return None
    manifest, arrays = read_checkpoint(path, _DO_AGAIN)
    if not isinstance(manifest.get("settings"), dict):
        raise InputError(f"{path} {_DO_AGAIN}")
    manifest = migrate_checkpoint(manifest, current := describe(settings))
    if difference := first_difference(manifest["settings"], current):
        raise InputError(f"{path} was saved with other settings: {difference}")
    return Checkpoint(manifest, arrays)


def compute_once(path: Path, settings: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
    """Returns the JSON value of `compute()`, which is saved and never computed again."""
    if (saved := load_checkpoint(path, settings)) is not None:
        return saved.manifest["value"]
    value = describe(compute())
    save_checkpoint(path, {"settings": describe(settings), "value": value})
    return value


def file_name(*parts: object) -> str:
    """Returns a name that any file system takes, and that differs wherever the parts do."""
    text = "-".join(map(str, parts))
    plain = re.sub(r"[^a-z0-9_-]+", "_", text.lower())[:80]
    return plain if plain == text else f"{plain}-{zlib.crc32(text.encode()):08x}"
