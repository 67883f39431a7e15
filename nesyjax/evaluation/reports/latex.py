"""The tables of a report, as LaTeX."""

import itertools
import re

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


def latex_tables(markdown: str) -> str:
    """Each table of `format_table` in the text, for booktabs, with the text as comments."""
    parts = []
    for is_table, group in itertools.groupby(markdown.splitlines(), lambda s: s.startswith("| ")):
        lines = [line for line in group if line]
        if is_table:
            header, _, *rows = (re.split(r" *(?<!\\)\| *", line)[1:-1] for line in lines)
            parts.append(_tabular(header, rows))
        else:
            parts += [f"% {line.lstrip('# ')}" for line in lines]
    return "" if all(part.startswith("%") for part in parts) else "\n".join(parts)


def _tabular(header: list[str], rows: list[list[str]]) -> str:
    numeric = (all(_FIGURE.fullmatch(row[i]) for row in rows) for i in range(len(header)))
    first, *rest = (" & ".join(map(_cell, row)) + r" \\" for row in (header, *rows))
    begin = r"\begin{tabular}{" + "".join("r" if each else "l" for each in numeric) + "}"
    lines = [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _cell(text: str) -> str:
    if _FIGURE.fullmatch(text):
        return "--" if text == "-" else _escaped(text).replace("+-", r"$\pm$").replace("-", "$-$")
    parts = _CODE.split(text.replace(r"\|", "|"))
    code = [rf"\texttt{{{_escaped(each)}}}" for each in parts[2::3]]
    pairs = itertools.zip_longest(map(_escaped, parts[::3]), code, fillvalue="")
    return "".join(itertools.chain.from_iterable(pairs))


def _escaped(text: str) -> str:
    return "".join(_SYMBOLS.get(each, each) for each in text)
