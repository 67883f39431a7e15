"""Runs cells as processes on this machine."""

import collections
import contextlib
import subprocess
import time
from collections.abc import Generator, Sequence
from pathlib import Path

from experiments._sweeping.grid import Cell
from experiments._sweeping.process import cause_of, run_process

# Each cell as it ends, with the cause of its failure or None. Closing it stops the others.
Endings = Generator[tuple[Cell, str | None], None, None]


def run_locally(cells: Sequence[Cell], folder: Path, workers: int) -> Endings:
    waiting = collections.deque(cells)
    active: dict[subprocess.Popen, tuple[Cell, contextlib.ExitStack]] = {}
    with contextlib.ExitStack() as everything:
        while waiting or active:
            while waiting and len(active) < workers:
                cell = waiting.popleft()
                stack = everything.enter_context(contextlib.ExitStack())
                try:
                    cell.log(folder).parent.mkdir(parents=True, exist_ok=True)
                    process = stack.enter_context(
                        run_process(cell.command(folder), cell.log(folder))
                    )
                except OSError as error:
                    yield cell, f"could not start: {error}"
                else:
                    active[process] = cell, stack
            time.sleep(0.05)
            for process in [each for each in active if each.poll() is not None]:
                cell, stack = active.pop(process)
                stack.close()
                yield cell, cause_of(process.returncode, cell.log(folder).read_bytes())
