"""Writes users' text so that no terminal or Markdown viewer interprets it."""

import re
import sys

from nesyjax.errors import flags_of


def tell(line: str) -> None:
    print(printable(flags_of(line)), file=sys.stderr)


def printable(text: object) -> str:
    """Returns the text on one line, with every character that a terminal would obey escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def in_markdown(text: object) -> str:
    """Escapes the text for a table's cell, except for bars, which `to_markdown` escapes."""
    return re.sub(r"([\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))
