"""Readers word their advice in the command's flags. In Python it names arguments instead."""

import contextlib
import re
from collections.abc import Iterator

from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError

_FLAG = re.compile(
    r"(?<= )--(label|decimal|encoding|encoder|kind|sheet|drop|keep|images|name|"
    r"text-labels|crowds|side)"
    r"(?:=([.,](?=[ ,]|$)|[\w/.-]*\w))?(?![\w-])"
)
_SWITCHES = ("text-labels", "crowds")


class Worded(str):
    """A message in terms of arguments. The command prints its `with_flags`."""

    with_flags: str

    def __new__(cls, message: str) -> "Worded":
        message = getattr(message, "with_flags", message)
        self = super().__new__(cls, _FLAG.sub(_argument, message))
        self.with_flags = message
        return self


def telling_of_arguments(tell: Tell) -> Tell:
    return lambda line: tell(Worded(line))


@contextlib.contextmanager
def naming_arguments() -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except InputError as error:
        error.args = (Worded(error.args[0]),)
        raise


def _argument(flag: re.Match[str]) -> str:
    name, value = flag.groups()
    value = "True" if name in _SWITCHES else f'"{value}"' if value else ""
    return f"{name.replace('-', '_')}={value}"
