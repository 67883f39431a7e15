"""The options for reading data, as a user gives them."""

from collections.abc import Sequence
from typing import Any, TypedDict

from nesyjax.errors import require_choice, require_flag


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of every method of a `Model` that takes data.

    Attributes:
        label: the column with the labels, by name or by number from 1; for scenes, their field or
            a table of them.
        decimal: "." or ",", for a file whose numbers do not show which it uses.
        encoding: of a text file, such as "shift_jis".
        sheet: of a workbook, if not the first.
        drop: columns to leave out.
        keep: with the first task: columns to read that look like dates, row numbers or names.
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
