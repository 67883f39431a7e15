"""What a Ray worker does with a cell. It imports no JAX, so that workers stay small."""

import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments._sweeping.process import run_process

Files = Mapping[str, bytes]


class Returned(NamedTuple):
    """A process's exit status, its output and, if it succeeded, its result files."""

    status: int
    log: bytes
    files: Files


def run_cell(arguments: Sequence[str], *staged: Files, gpus: bool) -> Returned:
    """Runs Python in a new folder that holds the staged files.

    Ray shows a task that reserved no GPU all of its node's, so without `gpus` they are hidden here.
    """
    with tempfile.TemporaryDirectory(prefix="nesyjax-sweep-") as name:
        scratch = Path(name)
        for files in staged:
            for path, contents in files.items():
                (scratch / path).parent.mkdir(parents=True, exist_ok=True)
                (scratch / path).write_bytes(contents)
        out = scratch / "sweep-out"
        log = scratch / "log.txt"
        with run_process(
            [sys.executable, *arguments, f"--out={out}"], log, scratch, gpus
        ) as process:
            while (status := process.poll()) is None:
                time.sleep(0.1)  # Ray cannot cancel a task that is blocked in wait()
        results = [path for path in out.glob("*.*") if status == 0 and _is_result(path)]
        return Returned(status, log.read_bytes(), {p.name: p.read_bytes() for p in results})


def _is_result(path: Path) -> bool:
    return path.stem in ("results", "report", "tables") or path.suffix == ".png"
