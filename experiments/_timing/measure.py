"""Clocks, peak memory, and a fresh process to read them in."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import jax

from nesyjax.errors import InputError

Result = TypeVar("Result")
Row = dict[str, Any]


def time_call(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """Returns the least seconds that `work` took in `repeats` calls, and its result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = jax.block_until_ready(work())
        times.append(time.perf_counter() - started)
    return min(times), result


def comparison_row(name: str, peer: str, seconds: float, peer_seconds: float, agree: bool) -> Row:
    times = {"seconds": seconds, "peer_seconds": peer_seconds, "ratio": peer_seconds / seconds}
    return {"name": name, "peer": peer, **times, "agree": bool(agree), "skipped": None}


def skipped_row(name: str, peer: str, seconds: float, reason: str) -> Row:
    times = {"seconds": seconds, "peer_seconds": None, "ratio": None}
    return {"name": name, "peer": peer, **times, "agree": None, "skipped": reason}


def peak_bytes() -> int | None:
    """Returns this process's peak resident memory, or `None` if the system does not report it."""
    status = Path("/proc/self/status")
    # Linux's getrusage would count the memory of the process that started this one.
    for line in status.read_text().splitlines() if status.exists() else []:
        if line.startswith("VmHWM:"):
            return 1024 * int(line.split()[1])
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_fresh_process(work: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a module's function in a new interpreter, on the CPU, with no compiled code at hand."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(sender, work, arguments))
    process.start()
    sender.close()
    try:
        outcome = receiver.recv()
    except EOFError:
        process.join()
        raise InputError(
            f"the process for {work.__name__} ended with status {process.exitcode}; "
            "if it ran out of memory, choose smaller sizes"
        ) from None
    finally:
        process.kill()
        process.join()
        receiver.close()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _serve(sender: Connection, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        sender.send(work(*arguments))
    except InputError as error:
        sender.send(error)
    except KeyboardInterrupt:
        pass  # the parent got it too, and reports it


def _end_with_parent() -> None:
    """Exits when the parent does, so that no orphan takes the cores from a resumed run."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
