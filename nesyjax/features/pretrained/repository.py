"""A model's files, in a folder or on the Hub, and a digest of those that were read."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from nesyjax.errors import InputError
from nesyjax.features.pretrained.extra import import_extra
from nesyjax.features.pretrained.hub import first_line, hub_file

Tensors = dict[str, np.ndarray]

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_PICKLES = ("pytorch_model.bin", "model.pt", "model.pth")


class Repository:
    """A folder if `name` is one, and otherwise one commit of a model on the Hub."""

    def __init__(self, name: str | os.PathLike[str], revision: str | None) -> None:
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise InputError(f"an encoder is a Hugging Face model's name or a folder; got {name!r}")
        if revision is not None and not (isinstance(revision, str) and revision):
            raise InputError(f"revision must name a branch, tag or commit; got {revision!r}")
        self._hashes: dict[str, str] = {}
        self.name = os.fspath(name)
        self.revision: str | None = None
        path = os.path.expanduser(name)
        if os.path.isdir(path):
            if revision is not None:
                raise InputError(f"{name} is a folder, which has no revision {revision}")
            self.name = os.path.abspath(path)
        elif os.path.isabs(path) or path.startswith(".") or os.path.exists(path):
            raise InputError(f"{name} is no folder; an encoder's holds {_CONFIG} and {_WEIGHTS}")
        elif config := hub_file(self.name, revision, _CONFIG):
            self.revision = config.parent.name  # the cache has a folder for each commit
        else:
            which = "such model" if revision is None else f"revision {revision} of it"
            raise InputError(
                f"unknown model {name}: it is no folder, and the Hugging Face Hub has no {which} "
                f"with a {_CONFIG}"
            )
        self.config: dict[str, Any] = self.json(_CONFIG)

    @property
    def digest(self) -> str:
        """Of all files read so far. A copy of a model has the model's."""
        return hashlib.sha256(json.dumps(self._hashes, sort_keys=True).encode()).hexdigest()

    def json(self, file: str, default: Any = None) -> Any:
        """Without a default, the file must be there."""
        if (path := self._find(file)) is None:
            if default is None:
                raise InputError(f"{self.name} has no {file}")
            return default
        try:
            return json.loads(self._hashed(file, path).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self._damaged(path, error) from None

    def tensors(self) -> Tensors:
        if (path := self._find(_WEIGHTS)) is None:
            pickles = [file for file in _PICKLES if not self.revision and self._find(file)]
            only = f", only {pickles[0]}" if pickles else ""
            raise InputError(
                f"{self.name} has no {_WEIGHTS}{only}; pickled weights could run code, "
                "so they are never read"
            )
        safetensors = import_extra("safetensors.numpy")
        try:
            stored = safetensors.load_file(self._hashed(_WEIGHTS, path))
        except Exception as error:  # its own kind, and others for a type that NumPy lacks
            raise self._damaged(path, error) from None
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in stored.items()}

    def unsupported(self, what: str, supported: str) -> InputError:
        return InputError(f"{self.name} has an unsupported {what}; nesyjax reads {supported}")

    def _find(self, file: str) -> Path | None:
        if self.revision is not None:
            return hub_file(self.name, self.revision, file)
        path = Path(self.name, file)
        return path if path.is_file() else None

    def _hashed(self, file: str, path: Path) -> Path:
        with path.open("rb") as opened:
            self._hashes[file] = hashlib.file_digest(opened, "sha256").hexdigest()
        return path

    def _damaged(self, path: Path, error: Exception) -> InputError:
        if isinstance(error, PermissionError):
            return InputError(f"cannot read {path}: {error.strerror}")
        advice = f"; delete {path.resolve()} to download it again" if self.revision else ""
        return InputError(f"{path} is cut off or damaged ({first_line(error)}){advice}")
