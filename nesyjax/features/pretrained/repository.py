"""Reads a model's files from a folder or the Hugging Face Hub, and keeps a digest of them."""

import contextlib
import hashlib
import importlib
import json
import os
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from nesyjax.errors import InputError

Tensors = dict[str, np.ndarray]
Network = TypeVar("Network")

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_SHARDS = "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "model.pt", "model.pth")
_MOST_TRANSFERS = 8  # times a file's size that its download may report; a whole Xet one reports 2


class _Unreachable(InputError):
    """The Hub did not say whether it has a file."""


class Repository:
    """A model's files: in the folder `name` if there is one, or else at one commit on the Hub.

    Attributes:
        plain: files that override others count as absent.
        unchecked: optional files that count as absent, since neither the cache nor the Hub told.
    """

    def __init__(
        self,
        name: str | os.PathLike[str],
        revision: str | None,
        plain: bool = False,
        role: str = "an encoder",
    ) -> None:
        if not isinstance(name, str | os.PathLike) or not os.fspath(name):
            raise InputError(f"{role} is a Hugging Face model's name or a folder; got {name!r}")
        if revision is not None and not (isinstance(revision, str) and revision):
            raise InputError(f"revision must name a branch, tag or commit; got {revision!r}")
        self.plain = plain
        self.unchecked: set[str] = set()
        self._unreachable: _Unreachable | None = None
        self._hashes: dict[str, Any] = {}
        self.name = os.fspath(name)
        self.revision: str | None = None
        path = os.path.expanduser(name)
        if os.path.isdir(path):
            if revision is not None:
                raise InputError(f"{name} is a folder, which has no revision {revision}")
            self.name = os.path.abspath(path)
        elif os.path.isabs(path) or path.startswith(".") or os.path.exists(path):
            raise InputError(f"{name} is no folder; {role}'s holds {_CONFIG} and {_WEIGHTS}")
        elif config := self._find_on_hub(_CONFIG, revision):
            self.revision = config.parent.name  # the cache has a folder for each commit
        else:
            which = "such model" if revision is None else f"revision {revision} of it"
            raise InputError(
                f"unknown model {name}: it is no folder, and the Hugging Face Hub has no {which} "
                f"with a {_CONFIG}"
            )
        self.config: dict[str, Any] = self.json(_CONFIG)
        if not isinstance(self.config, dict):
            raise InputError(f"the files of {self.name} do not describe one model: see {_CONFIG}")

    @property
    def digest(self) -> str:
        """The hash of all files and overrides so far, which does not depend on where they are."""
        return hashlib.sha256(json.dumps(self._hashes, sort_keys=True).encode()).hexdigest()

    def json(self, file: str, default: Any = None) -> Any:
        """Reads a JSON file, which must exist unless there is a default."""
        path = self._require(file) if default is None else self._find_optional(file)
        return default if path is None else self._parse(self._record_hash(file, path))

    def text(self, file: str) -> str:
        return self._record_hash(file, self._require(file)).read_text("utf-8")

    def read(
        self, readers: Mapping[str, Callable[["Repository", int | None], Network]], side: int | None
    ) -> Network:
        """Calls the reader of the model's architecture, and words whatever goes wrong in it."""
        try:
            kind: Any = self.config.get("architecture") or self.config.get("model_type")
            if kind not in readers:
                raise self.unsupported(f"architecture, {kind}", ", ".join(readers))
            return readers[kind](self, side)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"{self.name} lacks the weight or setting {error}") from None
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"the files of {self.name} do not describe one model: {first_line(error)}"
            ) from None

    def read_overrides(self, file: str) -> dict[str, Any]:
        """Reads an optional JSON file, which enters the digest only through `override`."""
        path = None if self.plain else self._find_optional(file)
        return {} if path is None else self._parse(path)

    def override(self, setting: str, usual: Any, value: Any) -> Any:
        """Returns `value`, and adds it to the digest if it changes the features."""
        if value != usual:
            self._hashes[setting] = value
        return value

    def tensors(self) -> Tensors:
        whole = self._find_optional(_WEIGHTS)
        self.unchecked.discard(_WEIGHTS)  # the shards stand for it, or there is an error
        if whole:
            files = [_WEIGHTS]
        elif self._find(_SHARDS):
            files = sorted({Path(file).name for file in self.json(_SHARDS)["weight_map"].values()})
        else:
            pickles = [file for file in _PICKLES if not self.revision and self._find(file)]
            only = f", only {pickles[0]}" if pickles else ""
            raise InputError(
                f"{self.name} has no {_WEIGHTS}{only}; pickled weights could run code, "
                "so they are never read"
            )
        safetensors = import_extra("safetensors.numpy")
        stored = {}
        for file in files:
            path = self._record_hash(file, self._require(file))
            try:
                stored.update(safetensors.load_file(path))
            except Exception as error:  # its own kind, and others for a type that NumPy lacks
                raise self._damage_error(path, error) from None
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in stored.items()}

    def unsupported(self, what: str, supported: str) -> InputError:
        return InputError(f"{self.name} has an unsupported {what}; nesyjax reads {supported}")

    def _find(self, file: str) -> Path | None:
        if self.revision is not None:
            return self._find_on_hub(file, self.revision)
        path = Path(self.name, file)
        return path if path.is_file() else None

    def _require(self, file: str) -> Path:
        if (path := self._find(file)) is None:
            raise InputError(f"{self.name} has no {file}")
        return path

    def _find_optional(self, file: str) -> Path | None:
        try:
            return self._find(file)
        except _Unreachable:
            self.unchecked.add(file)
            return None

    def _find_on_hub(self, file: str, revision: str | None) -> Path | None:
        """Returns a file, or None if there is none. A cached file needs no network."""
        hub = import_extra("huggingface_hub")
        try:
            cached = hub.try_to_load_from_cache(self.name, file, revision=revision)
        except ValueError:
            raise InputError(
                f"{self.name} is neither a folder nor a Hugging Face model's name"
            ) from None
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None  # known to be missing
        if self._unreachable:  # so that a first download cannot succeed with a file left out
            raise self._unreachable
        try:
            return _download(self.name, revision, file)
        except _Unreachable as error:
            self._unreachable = error
            raise

    def _parse(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self._damage_error(path, error) from None

    def _record_hash(self, file: str, path: Path) -> Path:
        try:
            with path.open("rb") as opened:
                self._hashes[file] = hashlib.file_digest(opened, "sha256").hexdigest()
        except OSError as error:
            raise self._damage_error(path, error) from None
        return path

    def _damage_error(self, path: Path, error: Exception) -> InputError:
        if isinstance(error, PermissionError):
            return InputError(f"cannot read {path}: {error.strerror}")
        advice = f"; delete {path.resolve()} to download it again" if self.revision else ""
        return InputError(f"{path} is cut off or damaged ({first_line(error)}){advice}")


def import_extra(package: str) -> ModuleType:
    """Imports a package of the extra `pretrained`, which only pretrained networks need."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            f"pretrained networks need {package}, which is not installed: "
            "pip install 'nesyjax[pretrained]'"
        ) from None


def _download(name: str, revision: str | None, file: str) -> Path | None:
    hub = import_extra("huggingface_hub")
    try:
        # The download would try again for half a minute before it reported a missing network.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=revision)).size
    except Exception as error:  # each HTTP client has its own kinds
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status != HTTPStatus.NOT_FOUND:
            raise _Unreachable(_explain_failure(name, status, error)) from None
        with contextlib.suppress(Exception):  # the attempt notes in the cache that it is missing
            hub.hf_hub_download(name, file, revision=revision)
        return None

    class BoundedProgress(hub.utils.tqdm):  # type: ignore[name-defined]
        """The client tries again whenever data came, even if the server starts anew each time."""

        received = 0

        def update(self, n: int = 1) -> Any:
            BoundedProgress.received += max(n, 0)
            if BoundedProgress.received > _MOST_TRANSFERS * size:
                raise ConnectionError("it was cut off again and again")
            return super().update(n)

    try:
        return Path(hub.hf_hub_download(name, file, revision=revision, tqdm_class=BoundedProgress))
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
