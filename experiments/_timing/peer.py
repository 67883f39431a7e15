"""Runs one of the `*_peer.py` scripts in the peer's own environment."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nesyjax.core.process import BLAS_TIMEOUT


class PeerUnavailable(Exception):
    """The peer gave no result. The message says why, in one line."""


def neutral_environment() -> dict[str, str]:
    """Returns the environment without our own tuning, so that each side chooses its own."""
    return {name: value for name, value in os.environ.items() if name != BLAS_TIMEOUT}


def run_peer(
    python: str, script: str, arrays: dict[str, Any], numbers: Sequence[str]
) -> dict[str, Any]:
    """Runs the script on `arrays` and returns its result, which must have the fields `numbers`."""
    with tempfile.TemporaryDirectory() as folder:
        work, result = Path(folder, "work.npz"), Path(folder, "result.json")
        np.savez(work, **arrays)
        command = [python, *map(str, (Path(__file__).with_name(script), work, result))]
        try:
            ended = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                env=neutral_environment(),
            )
        except OSError as error:
            raise PeerUnavailable(f"cannot run {python}: {error.strerror}") from None
        if ended.returncode:
            last_words = ended.stderr.strip().splitlines() or [f"status {ended.returncode}"]
            raise PeerUnavailable(f"{python} failed: {last_words[-1]}")
        try:
            found = json.loads(result.read_bytes())
            return found | {field: float(found[field]) for field in numbers}
        except (OSError, ValueError, KeyError, TypeError):
            raise PeerUnavailable(f"{python} wrote no result") from None
