"""The files that a run leaves in its folder."""

import csv
import dataclasses
import importlib.metadata
import io
import json
import os
import platform
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from nesyjax.errors import InputError
from nesyjax.files import write_whole

FORMAT = 1
_RESULT_FILES = ("results.json", "results.csv", "report.md")
_PACKAGES = ("nesyjax", "jax", "jaxlib", "flax", "optax", "distrax", "numpy", "scipy")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """What an experiment found.

    Attributes:
        text: Markdown, for the terminal and the report.
        data: the entries of `results.json` after its header, such as "runs".
        rows: of `results.csv`. Nested dictionaries become columns, and lists are left out.
        details: more Markdown, for the report alone.
        figures: matplotlib figures, by file name without its ending.
    """

    text: str
    data: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]
    details: str = ""
    figures: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def describe(value: Any) -> Any:
    """Any setting as JSON values, the same in every process."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(name): describe(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [describe(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, nn.Module):
            fields = {**fields, "module": type(value), "parent": None}
        return describe(fields)
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        found = next(iter(importlib.metadata.distributions(name=package)), None)
        versions[package] = found.version if found else "not installed"
    device = jax.devices()[0]
    return {
        "versions": versions,
        "device": device.platform,
        "device_kind": device.device_kind,
        "devices": jax.device_count(),
        "cores": len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count(),
    }


def claim_folder(folder: Path, experiment: str, config: Mapping[str, Any]) -> None:
    """Makes sure that results can go into `folder` without replacing those of another run."""
    try:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"cannot write results to {folder}: it is a file, not a folder")
        if held := [name for name in _RESULT_FILES if (folder / name).exists()]:
            difference = _difference(folder / "results.json", experiment, describe(config))
            if difference:
                raise InputError(
                    f"{folder / held[0]} holds other results ({difference}); choose another --out"
                )
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}") from None


def write_findings(
    folder: Path, experiment: str, config: Mapping[str, Any], findings: Findings
) -> None:
    header = {"format": FORMAT, "experiment": experiment, "config": config}
    results = describe(header | {"environment": environment(), **findings.data})
    write_whole(folder / "results.json", json.dumps(results, indent=1).encode())
    write_whole(folder / "results.csv", _csv(findings.rows).encode())
    for name, figure in findings.figures.items():
        figure.savefig(image := io.BytesIO(), format="png")
        write_whole(folder / f"{name}.png", image.getvalue())
    settings = json.dumps({key: results[key] for key in ("config", "environment")}, indent=1)
    sections = [
        f"# {experiment}",
        findings.text,
        *(f"![{name.replace('_', ' ')}]({name}.png)" for name in findings.figures),
        findings.details,
        f"## Settings\n\n```json\n{settings}\n```\n",
    ]
    write_whole(folder / "report.md", "\n\n".join(filter(None, sections)).encode())


def _difference(path: Path, experiment: str, config: Mapping[str, Any]) -> str | None:
    """The first way in which stored results differ from this run's."""
    try:
        stored = json.loads(path.read_bytes())
        theirs = _flat({"experiment": stored["experiment"], **stored["config"]})
    except (OSError, ValueError, KeyError, TypeError):
        return "not from a run that can be recognised"
    ours = _flat({"experiment": experiment, **config})
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            return f"its {name} is {theirs.get(name)}, not {ours.get(name)}"
    return None


def _flat(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {name + separator + key: v for key, v in _flat(value, separator).items()}
        else:
            flat[name] = value
    return flat


def _csv(rows: Sequence[Mapping[str, Any]]) -> str:
    flat = [_flat(describe(row), "_") for row in rows]
    names = {name: None for row in flat for name, v in row.items() if not isinstance(v, list)}
    writer = csv.DictWriter(text := io.StringIO(), list(names), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue()
