"""Renders reports as Markdown or LaTeX from the same cells, and users' text as cells of CSV."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from nesyjax.data.readers.cells import looks_numeric

_SYMBOLS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, LaTeX would take these for options of that command.
    "[": "{[}",
    "*": "{*}",
} | {each: f"\\{each}" for each in "&%$#_{}"}
_CODE = re.compile(r"(`+) ?(.+?) ?\1(?!`)")
_FIGURE = re.compile(r"-|(-?[\d,.]+%?)( (\+-|/) -?[\d,.]+)?")
_FORMULA_MARKS = tuple("=+-@＝＋－＠")
_SEPARATORS = re.compile(r'[,;\t"\r\n]')  # spreadsheets split at semicolons and tabs too


class Table(NamedTuple):
    """A table of text. A cell may hold code spans, such as those from `literal`."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Report = list[str | Table]  # each text is a paragraph or a heading in Markdown


def literal(text: object) -> str:
    """Returns a user's text on one line, in a code span if Markdown could misread it."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if re.fullmatch(r"[^\W_]+([_ -][^\W_]+)*", line):
        return line
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def to_csv_cell(value: object, *, raw: bool = False, quoted: bool = False) -> str:
    """Returns a cell of CSV that no spreadsheet runs, unless it is asked for `raw`.

    Text that looks like a formula gets one apostrophe before it. Numbers stay numbers.
    """
    text = "" if value is None else str(value).encode(errors="replace").decode()
    if not raw and is_formula(value):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if quoted or _SEPARATORS.search(text) else text


def is_formula(value: object) -> bool:
    """Returns whether a spreadsheet would run this text, but for any apostrophes before it.

    Those are ignored so that `=1` and `'=1` stay two values once they are escaped.
    """
    if isinstance(value, int | float):
        return False
    text = str(value).lstrip("'")
    bare = text.strip()
    if bare.startswith(_FORMULA_MARKS) and bare not in ("+", "-"):
        return not looks_numeric(bare) or bare[-1].isalpha()  # a spreadsheet has no -inf
    return text.startswith(("\t", "\r"))


def to_markdown(report: Report) -> str:
    """Renders a report as Markdown, with aligned columns that also read well in a terminal."""
    parts = (_align_columns(part) if isinstance(part, Table) else part for part in report)
    return "\n\n".join(filter(None, parts))


def to_latex(report: Report) -> str:
    """Renders a report's tables for booktabs, with its text as comments; empty without tables."""
    lines = []
    for part in report:
        if isinstance(part, Table):
            lines.append(_format_tabular(*part))
        else:
            lines += [f"% {line.lstrip('# ')}" for line in part.splitlines() if line]
    return "\n".join(lines) if any(isinstance(part, Table) for part in report) else ""


def _align_columns(table: Table) -> str:
    lines = [[cell.replace("|", r"\|") for cell in line] for line in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _format_tabular(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    numeric = (all(_FIGURE.fullmatch(row[i]) for row in rows) for i in range(len(header)))
    first, *rest = (" & ".join(map(_format_cell, row)) + r" \\" for row in (header, *rows))
    begin = r"\begin{tabular}{" + "".join("r" if each else "l" for each in numeric) + "}"
    lines = [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _format_cell(text: str) -> str:
    if _FIGURE.fullmatch(text):
        return "--" if text == "-" else _escape(text).replace("+-", r"$\pm$").replace("-", "$-$")
    parts = _CODE.split(text)
    code = [rf"\texttt{{{_escape(each)}}}" for each in parts[2::3]]
    pairs = itertools.zip_longest(map(_escape, parts[::3]), code, fillvalue="")
    return "".join(itertools.chain.from_iterable(pairs))


def _escape(text: str) -> str:
    return "".join(_SYMBOLS.get(each, each) for each in text)
