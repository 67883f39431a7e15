"""Runs a module and samples what it is doing: `python phases.py RESULT.json MODULE [ARGUMENTS]`.

It imports nothing from this project, so that the module's imports are timed too.
"""

import _thread
import collections
import json
import os
import runpy
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from types import FrameType

# The first phase that has one of its files on the stack is the one at work.
PHASES = {
    "imports": ("<frozen importlib",),
    "compiling": ("jax/_src/compiler.py", "jax/_src/interpreters/"),
    "perceiving": ("nesyjax/scenes/detectors/", "nesyjax/data/datasets/"),
    "scoring": ("nesyjax/evaluation/scoring.py",),
    "learning": ("nesyjax/core/learner.py",),
}
_INTERVAL = 0.01  # seconds; sampling then costs well under 1%
# Reading another thread's stack can crash Python, so the main thread reads its own, in the handler
# of a simulated signal. Every platform has this one.
_SIGNAL = signal.SIGABRT


def main(result: str, module: str, *arguments: str) -> None:
    seconds: dict[str, float] = collections.defaultdict(float)
    last = time.perf_counter()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        frames = traceback.walk_stack(frame)
        files = " ".join(each.f_code.co_filename for each, _ in frames).replace(os.sep, "/")
        at_work = (name for name, marks in PHASES.items() if any(m in files for m in marks))
        seconds[next(at_work, "other")] += (now := time.perf_counter()) - last
        last = now

    def ask_for_samples() -> None:
        while not finished.wait(_INTERVAL):
            _thread.interrupt_main(_SIGNAL)

    finished = threading.Event()
    signal.signal(_SIGNAL, sample)
    threading.Thread(target=ask_for_samples, daemon=True).start()
    sys.argv, sys.path[0] = [module, *arguments], os.getcwd()  # as under `python -m`
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        finished.set()
        Path(result).write_text(json.dumps(dict(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
