"""How the command starts and ends."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from nesyjax.cli.output import printable
from nesyjax.core.process import import_for_good, let_blas_threads_sleep
from nesyjax.errors import InputError

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a mistake in flags or data."""
    own_process = arguments is None
    if own_process:
        let_blas_threads_sleep()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    with _ending_at_an_interrupt():
        from nesyjax.cli.flags import make_parser

        options = make_parser().parse_args(arguments)
        try:
            if own_process:
                import_for_good("nesyjax.model.model")  # which every command needs
            options.run(options)
            sys.stdout.flush()
        except BrokenPipeError:  # such as from `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InputError, OSError, MemoryError) as error:
            print(f"error: {printable(_cause(error))}", file=sys.stderr)
            return 2
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'the output'}: {error.strerror}"
    message = next(iter(error.args), "")
    return getattr(message, "with_flags", str(error)) or "there is not enough memory"


@contextlib.contextmanager
def _ending_at_an_interrupt() -> Iterator[None]:
    """Imports and garbage collection can swallow a `KeyboardInterrupt`, and the work would go on.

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
