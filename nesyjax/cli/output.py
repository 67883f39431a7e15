"""Writes users' text so that it stays text."""

import re
import sys


def tell(line: str) -> None:
    print(printable(getattr(line, "with_flags", line)), file=sys.stderr)


def printable(text: object) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def in_markdown(text: object) -> str:
    """For `to_markdown`, which escapes bars itself."""
    return re.sub(r"([\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))


def is_formula(cell: str) -> bool:
    starts = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
    if not starts:
        return False
    from nesyjax.data.readers.numbers import (
        looks_numeric,  # `main` imports this before all that is slow
    )

    return not (looks_numeric(cell) and cell[-1].isdigit())
