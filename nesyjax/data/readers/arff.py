"""Reads Weka's ARFF: a list of attributes with their types, and then a row on each line."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nesyjax.data.readers.cells import parse_numbers
from nesyjax.data.readers.delimited import MAX_COLUMNS
from nesyjax.data.readers.source import Chunk, Declared, Source
from nesyjax.data.readers.text import Text, number_lines
from nesyjax.data.readers.ucr import parse_channels
from nesyjax.errors import InputError

_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*+'" r'|"(?:[^"\\]|\\.)*+"')
# A quoted value, a comment, a bare value, a brace, or a quote that is never closed.
_TOKEN = re.compile(_QUOTED.pattern + r"""|%.*|[^\s,%{}'"][^\s,%{}]*|[{}]|['"].*""")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC = ("numeric", "real", "integer")
_TYPES = (*_NUMERIC, "string", "date", "relational")
_DECLARED: dict[str, Declared] = {"nominal": "category", "string": "text"}


class Attribute(NamedTuple):
    name: str
    type: str
    values: pa.Array  # of a nominal one, with the empty cell for a missing value


def read_arff(text: Text) -> Source:
    """Reads ARFF, labelled by its last attribute by default. A relational one holds channels."""
    name = str(text.path)
    attributes, data_line = _read_header(text)
    types = [each.type for each in attributes]
    relational = "relational" in types
    if relational and ("relational" in types[1:] or len(types) > 2):
        raise InputError(f"{name}: a relational attribute is read only as series, before a label")

    def chunks() -> Iterator[Chunk]:
        for block in number_lines(text):
            # A comment, or a spreadsheet's row of commas, holds no values.
            lines = {n: s for n, s in block if n > data_line and s.lstrip(", \t")[:1] not in "%"}
            if not (places := list(lines)):
                continue
            columns = _parse_rows(lines, len(types), name)
            for attribute, cells in zip(attributes, columns, strict=True):
                _check_cells(attribute, cells, name, places)
            if relational:
                rows = zip(columns[0].to_pylist(), places, strict=True)
                x = [parse_channels(row.split("\n"), f"{name}, line {n}") for row, n in rows]
                yield Chunk(x, columns[1].to_pylist() if columns[1:] else None, places)
            else:
                yield Chunk(columns, None, places)

    if next(chunks(), None) is None:
        raise InputError(f"{name} has no examples below its line @data")
    if relational:
        return Source(name=name, form="series", chunks=chunks, place="line")
    names = tuple(each.name for each in attributes)
    if len(set(names)) < len(names):  # as in series, whose steps need no names
        names = tuple(f"{each} {number}" for number, each in enumerate(names, 1))
    return Source(
        name=name,
        form="table",
        chunks=chunks,
        place="line",
        header=names,
        declared=tuple(map(_DECLARED.get, types)),
        width=len(names),
        is_series=bool(re.search(r"_(TRAIN|TEST)\.", text.path.name)),
        usual_label=len(names) - 1,
    )


def _read_header(text: Text) -> tuple[list[Attribute], int]:
    """Returns the attributes, without those inside a relational one, and the line of @data."""
    attributes: list[Attribute] = []
    inside = False
    for number, line in itertools.chain.from_iterable(number_lines(text)):
        place = f"{text.path}, line {number}"
        if line.lower().startswith(("%", "@relation")):
            continue
        keyword, *tokens = _split_line(line, place) or [""]
        if (keyword := keyword.lower()) == "@data" and attributes and not tokens:
            return attributes, number
        if keyword not in ("@attribute", "@end"):
            raise InputError(f"{place}: expected @attribute, or after those @data on its own")
        if keyword == "@end":
            inside = False
        elif not inside:
            attributes.append(_parse_attribute(tokens, place))
            inside = attributes[-1].type == "relational"
        if len(attributes) > MAX_COLUMNS:
            raise InputError(f"{text.path} is over the limit of {MAX_COLUMNS:,} attributes")
    raise InputError(f"{text.path} has no line @data")


def _parse_attribute(tokens: list[str], place: str) -> Attribute:
    kind = "".join(tokens[1:2]).lower()
    if kind == "{" and tokens[-1] == "}":
        kind = "nominal"
    elif kind not in _TYPES:
        raise InputError(
            f"{place}: an attribute needs a name, in quotes if it has spaces, and then values in "
            f"braces or one of {', '.join(_TYPES)}"
        )
    return Attribute(_unquote(tokens[0]), kind, pa.array(["", *map(_unquote, tokens[2:-1])]))


def _parse_rows(lines: dict[int, str], width: int, name: str) -> list[pa.Array]:
    """Returns the columns of these numbered lines, with an empty cell for a missing value."""
    if any(mark in "".join(lines.values()) for mark in "'\"%{}"):
        rows = pa.array([_parse_row(line, f"{name}, line {n}") for n, line in lines.items()])
        cells = rows.flatten()
    else:  # most files, many times as fast
        spaced = pc.replace_substring(pa.array(lines.values()), ",", " ")
        rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
        cells = pc.if_else(pc.equal(rows.flatten(), "?"), "", rows.flatten())
    if (wrong := (counts := np.asarray(rows.value_lengths())) != width).any():
        raise InputError(
            f"{name}, line {list(lines)[wrong.argmax()]} has {counts[wrong.argmax()]} values; "
            f"expected {width}, with ? for a missing one, and quotes around one with spaces"
        )
    return [cells.take(np.arange(at, len(cells), width)) for at in range(width)]


def _parse_row(line: str, place: str) -> list[str]:
    if "{" in (tokens := _split_line(line, place)):
        raise InputError(f"{place} is a sparse row or has a weight, and neither is read")
    return ["" if each == "?" else _unquote(each) for each in tokens]


def _split_line(line: str, place: str) -> list[str]:
    """Returns a line's tokens with their quotes, and without its comment."""
    tokens = _TOKEN.findall(line)
    last = "".join(tokens[-1:])
    if last.startswith(("'", '"')) and not _QUOTED.fullmatch(last):
        raise InputError(f"{place}: a quote is never closed")
    return tokens[:-1] if last.startswith("%") else tokens


def _unquote(token: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        code = found[1]
        return chr(int(code[1:], 16)) if code[1:] else _ESCAPED.get(code, code)

    if token[0] not in "'\"":
        return token
    if "\\" not in token:
        return token[1:-1]
    # Java writes a rare character as two escapes, which UTF-16 joins.
    text = _ESCAPE.sub(unescape, token[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _check_cells(attribute: Attribute, cells: pa.Array, name: str, lines: list[int]) -> None:
    if attribute.type == "nominal":
        wrong, expected = ~np.asarray(pc.is_in(cells, attribute.values)), "among the values"
    elif attribute.type in _NUMERIC:
        wrong, expected = parse_numbers(cells, "")[1], "a number, which is the type"
    else:
        return
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{name}, line {lines[row]}: {cells[row].as_py()[:40]!r} is not {expected} declared "
            f"for {attribute.name!r}"
        )
