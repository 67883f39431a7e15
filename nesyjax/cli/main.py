"""The entry point of the `nesyjax` command, which turns errors into one line and a status."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from nesyjax.cli.output import printable
from nesyjax.core.process import import_and_freeze, let_blas_threads_sleep
from nesyjax.errors import InputError, flags_of

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status: 2 for a mistake in flags or data."""
    own_process = arguments is None
    if own_process:
        let_blas_threads_sleep()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    with _exit_on_interrupt():
        from nesyjax.cli.flags import make_parser

        options = make_parser().parse_args(arguments)
        try:
            if own_process:
                import_and_freeze("nesyjax.model.model")  # which every command needs
            options.run(options)
            sys.stdout.flush()
        except BrokenPipeError:  # such as from `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InputError, OSError, MemoryError) as error:
            print(f"error: {printable(_describe_error(error))}", file=sys.stderr)
            return 2
    return 0


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'the output'}: {error.strerror}"
    return flags_of(error) or "there is not enough memory"


@contextlib.contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    """Exits at once on Ctrl-C, since imports and garbage collection can swallow the exception.

    Files are replaced atomically, so ending at once loses nothing.
    """

    def end(*_: Any) -> None:
        os.write(sys.__stderr__.fileno() if sys.__stderr__ else 2, b"interrupted\n")
        os._exit(_INTERRUPTED)

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
