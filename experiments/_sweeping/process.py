"""Runs a cell's process so that it never outlives whoever started it."""

# Only the standard library: this file is also the watchdog's program.
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path


@contextlib.contextmanager
def run_process(
    command: Sequence[str], log: Path, scratch: Path | None = None, gpus: bool = True
) -> Iterator[subprocess.Popen]:
    """Starts `command`, in `scratch` if given, and ends it on leaving the block.

    If this process is killed first, a watchdog ends the command and deletes `scratch`.
    """
    # JAX would otherwise give most of a GPU's memory to the first cell.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    if not gpus:
        environment |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=scratch,
            env=environment,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        watch = [sys.executable, "-I", "-S", __file__, str(process.pid), str(scratch or "")]
        watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True)
        stack.enter_context(watchdog)
        stack.callback(watchdog.kill)
        yield process


def cause_of(status: int, log: bytes) -> str | None:
    """Returns why a process failed, in one line, or `None` if it succeeded."""
    if status == 0:
        return None
    if status < 0:
        return f"killed by signal {-status}"
    lines = [line for line in log.decode(errors="replace").splitlines() if line.strip()]
    # A progress bar or a note from JAX can come after the error, or before it on its line.
    errors = re.findall(r"(?:error|^[\w.]*(?:Error|Exception)): .*", "\n".join(lines), re.M)
    return f"exit status {status}" + "".join(f", {line[:300]}" for line in (errors or lines)[-1:])


def _watch(pid: int, scratch: str) -> None:
    sys.stdin.read()  # returns when the other end of the pipe dies, however it dies
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2])
