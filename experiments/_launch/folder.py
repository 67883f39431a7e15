"""Guards an output folder: one run at a time, and always with the same settings."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nesyjax.errors import InputError
from nesyjax.storage.atomic import remove_drafts, write_whole
from nesyjax.storage.migrations import RESULTS_FORMAT, migrate_results
from nesyjax.storage.settings import describe, first_difference

CHECKPOINTS = "checkpoints"  # the subfolder of --out
_WITH_SETTINGS = ("settings.json", "results.json")  # either tells what a folder's run was
# Any of these shows that a folder holds a run.
_OURS = (*_WITH_SETTINGS, "results.csv", "report.md", CHECKPOINTS)


@contextlib.contextmanager
def claim_folder(folder: Path, experiment: str, config: Mapping[str, Any]) -> Iterator[None]:
    """Holds `folder` for a run. It refuses one that holds the work of other settings."""
    header = describe({"format": RESULTS_FORMAT, "experiment": experiment, "config": config})
    with contextlib.ExitStack() as stack:
        try:
            if folder.exists() and not folder.is_dir():
                raise InputError(f"cannot write results to {folder}: it is a file, not a folder")
            _refuse_others(folder, header)
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            with contextlib.suppress(NotImplementedError):  # some cluster file systems cannot lock
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            _refuse_others(folder, header)  # another run may have come and gone meanwhile
            # An earlier release's settings lack newer flags, whose values nothing has checked yet.
            if not ((folder / "settings.json").exists() and any(folder.glob(f"{CHECKPOINTS}/*"))):
                write_whole(folder / "settings.json", json.dumps(header, indent=1).encode())
            remove_drafts(folder / CHECKPOINTS)
        except Timeout:
            raise InputError(f"another run is writing to {folder}; choose another --out") from None
        except OSError as error:
            raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
        yield


def read_config(folder: Path) -> dict[str, Any] | None:
    """Returns the settings of the run that this folder holds, or `None` if it holds none."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if not _saved_nothing(folder):
            return dict(json.loads((folder / "settings.json").read_bytes())["config"])
    return None


def _saved_nothing(folder: Path) -> bool:
    """Returns whether a run began here and failed before it saved anything."""
    names = {path.name for path in folder.glob("*")}
    return ".lock" in names and names <= {"settings.json", ".lock"}


def _refuse_others(folder: Path, header: Mapping[str, Any]) -> None:
    if _saved_nothing(folder):
        return
    held = [folder / name for name in _OURS if (folder / name).exists()]
    for path in [path for path in held if path.name in _WITH_SETTINGS] or held:
        try:
            stored = migrate_results(json.loads(path.read_bytes()), header)
            difference = first_difference(_settings(stored), _settings(header))
        except (OSError, ValueError, KeyError, TypeError):
            difference = "not from a run that can be recognised"
        if difference:
            raise InputError(f"{path} holds other results ({difference}); choose another --out")


def _settings(header: Mapping[str, Any]) -> dict[str, Any]:
    return {"experiment": header["experiment"], "format": header["format"], **header["config"]}
