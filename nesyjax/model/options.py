"""The options for reading data, and messages that name them as flags or as arguments."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError, require_choice, require_flag

_FLAG = re.compile(
    r"(?<= )--(label|decimal|encoding|encoder|kind|sheet|drop|keep|images|name|"
    r"text-labels|crowds|side)"
    r"(?:=([.,](?=[ ,]|$)|[\w/.-]*\w))?(?![\w-])"
)
_SWITCHES = ("text-labels", "crowds")


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of every method of a `Model` that takes data.

    Attributes:
        label: the column with the labels, by name or by number from 1; for scenes, their field or
            a table of them.
        decimal: "." or ",", for a file whose numbers do not show which it uses.
        encoding: of a text file, such as "shift_jis".
        sheet: of a workbook, if not the first.
        drop: columns to leave out.
        keep: columns to read though they look like dates, row numbers or prose.
        text_labels: with the first task: 1.1 and 1.10 are two classes, and NA is one.
        crowds: keep the annotations that COCO marks `iscrowd`.
    """

    label: str | int | None
    decimal: str | None
    encoding: str | None
    sheet: str | None
    drop: str | int | Sequence[str | int] | None
    keep: str | int | Sequence[str | int] | None
    text_labels: bool
    crowds: bool


def check_options(given: ReadOptions) -> dict[str, Any]:
    if unknown := sorted(set(given) - set(ReadOptions.__annotations__)):
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name in ("text_labels", "crowds"):
            require_flag(name, value)
        elif name in ("drop", "keep"):
            options[name] = list(map(str, [value] if isinstance(value, str | int) else value))
        else:
            options[name] = str(value)
    require_choice("decimal", options.get("decimal", "."), (".", ","))
    return options


class Worded(str):
    """A message whose flags are reworded as Python's arguments. The command prints `with_flags`."""

    with_flags: str

    def __new__(cls, message: str) -> "Worded":
        message = getattr(message, "with_flags", message)
        self = super().__new__(cls, _FLAG.sub(_format_argument, message))
        self.with_flags = message
        return self


def reword_notices(tell: Tell) -> Tell:
    return lambda line: tell(Worded(line))


@contextlib.contextmanager
def naming_arguments() -> Iterator[None]:
    """Rewords the flags in any `InputError` as Python's arguments. It is also a decorator."""
    try:
        yield
    except InputError as error:
        error.args = (Worded(error.args[0]),)
        raise


def _format_argument(flag: re.Match[str]) -> str:
    name, value = flag.groups()
    value = "True" if name in _SWITCHES else f'"{value}"' if value else ""
    return f"{name.replace('-', '_')}={value}"
