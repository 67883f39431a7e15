"""Reads a model's files from a folder or the Hugging Face Hub, and keeps a digest of them."""

import contextlib
import hashlib
import importlib
import json
import os
from http import HTTPStatus
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nesyjax.errors import InputError

Tensors = dict[str, np.ndarray]

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_PICKLES = ("pytorch_model.bin", "model.pt", "model.pth")


class Repository:
    """A model's files: in the folder `name` if there is one, or else at one commit on the Hub."""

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
        """The hash of all files read so far, which does not depend on where they are."""
        return hashlib.sha256(json.dumps(self._hashes, sort_keys=True).encode()).hexdigest()

    def json(self, file: str, default: Any = None) -> Any:
        """Reads a JSON file, which must exist unless there is a default."""
        if (path := self._find(file)) is None:
            if default is None:
                raise InputError(f"{self.name} has no {file}")
            return default
        try:
            return json.loads(self._record_hash(file, path).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self._damage_error(path, error) from None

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
            stored = safetensors.load_file(self._record_hash(_WEIGHTS, path))
        except Exception as error:  # its own kind, and others for a type that NumPy lacks
            raise self._damage_error(path, error) from None
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in stored.items()}

    def unsupported(self, what: str, supported: str) -> InputError:
        return InputError(f"{self.name} has an unsupported {what}; nesyjax reads {supported}")

    def _find(self, file: str) -> Path | None:
        if self.revision is not None:
            return hub_file(self.name, self.revision, file)
        path = Path(self.name, file)
        return path if path.is_file() else None

    def _record_hash(self, file: str, path: Path) -> Path:
        with path.open("rb") as opened:
            self._hashes[file] = hashlib.file_digest(opened, "sha256").hexdigest()
        return path

    def _damage_error(self, path: Path, error: Exception) -> InputError:
        if isinstance(error, PermissionError):
            return InputError(f"cannot read {path}: {error.strerror}")
        advice = f"; delete {path.resolve()} to download it again" if self.revision else ""
        return InputError(f"{path} is cut off or damaged ({first_line(error)}){advice}")


def import_extra(package: str) -> ModuleType:
    """Imports a package of the extra `pretrained`, which only these encoders need."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            f"pretrained encoders need {package}, which is not installed: "
            "pip install 'nesyjax[pretrained]'"
        ) from None


def hub_file(name: str, revision: str | None, file: str) -> Path | None:
    """Returns a model's file, or None if there is none. A cached file needs no network."""
    hub = import_extra("huggingface_hub")
    try:
        cached = hub.try_to_load_from_cache(name, file, revision=revision)
        url = hub.hf_hub_url(name, file, revision=revision)
    except ValueError:
        raise InputError(f"{name} is neither a folder nor a Hugging Face model's name") from None
    if cached is not None:
        return Path(cached) if isinstance(cached, str) else None  # known to be missing
    try:
        # The download would try again for half a minute before it reported a missing network.
        hub.get_hf_file_metadata(url)
    except Exception as error:  # each HTTP client has its own kinds
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status != HTTPStatus.NOT_FOUND:
            raise InputError(_explain_failure(name, status, error)) from None
        with contextlib.suppress(Exception):  # the attempt notes in the cache that it is missing
            hub.hf_hub_download(name, file, revision=revision)
        return None
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:
        raise InputError(
            f"the download of {name}'s {file} failed ({first_line(error)}); try again"
        ) from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _explain_failure(name: str, status: int | None, error: Exception) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):  # the Hub hides which it is
        return (
            f"unknown model {name}: it is no folder, and the Hugging Face Hub has no such model, "
            "or shows it only after `hf auth login`"
        )
    cause = first_line(error) if status is None else f"HTTP status {status}"
    return (
        f"cannot reach the Hugging Face Hub for {name} ({cause}); "
        "check the network, or name a folder that holds the model"
    )
