"""Decides which column of a table is the label, and which are inputs."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.source import Source
from nesyjax.errors import InputError

INDEX_NAMES = ("id", "index", "level_0")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+(\.\d+)?")  # what pandas and R call the index
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|index|key|no|nr|number|level_0)\.?)|.*[a-z](Id|ID)")
_LISTED = 8  # names in a message


class ColumnLayout(NamedTuple):
    """The columns of one table.

    Attributes:
        label: the index of its label column, if it has one.
        inputs: the indices of the others; `None` for all but the label, however many.
        names: of the inputs, if it has a header.
        label_name: likewise.
    """

    label: int | None
    inputs: list[int] | None
    names: list[str] | None = None
    label_name: str | None = None

    def title(self, position: int) -> str:
        if self.names:
            return f"column {self.names[position]!r}"
        return f"column {position + 1 + (self.label is not None and position >= self.label)}"


def find_layout(
    source: Source,
    label: str | None,
    apart: bool,
    first: ColumnLayout | None,
    needed: bool,
    optional: Collection[str] = (),
) -> ColumnLayout:
    """Finds the label, and puts the inputs in the first task's order.

    Args:
        source: a table.
        label: as the user named or numbered it.
        apart: the labels are not in the table.
        first: the layout of the model's first task, whose inputs these must be.
        needed: a table without labels is refused.
        optional: the names of the first task's columns that the model leaves out.
    """
    expected = len(first.inputs) if first and first.inputs is not None else None
    named = 0
    at: int | None = 0
    if header := source.header:
        if twice := [name for name, n in collections.Counter(header).items() if name and n > 1]:
            raise InputError(f"{source.name}: two columns are called {twice[0]!r}")
        named = next((i for i, name in enumerate(header) if not _ROW_NUMBERS.fullmatch(name)), 0)
        if "" in header[named:]:
            raise InputError(f"{source.name}: column {header.index('', named) + 1} has no name")
        at = (
            _find_label_copy(source, label, first)
            if apart
            else _find_label(source, label, first, needed)
        )
    elif apart or (not needed and source.width == expected):
        at = None
    elif label is not None:
        at = find_column(source, label)
    elif first and first.label is not None:
        at = sum(index < first.label for index in first.inputs or ())
    if not source.width:
        return ColumnLayout(at, None)
    inputs = [index for index in range(named, source.width) if index != at]
    if header and first and first.names:
        inputs = _match_first_task(source, inputs, first.names, optional)
    elif expected is not None and len(inputs) != expected:
        raise InputError(
            f"{source.name} has {len(inputs)} columns beside the label; the model takes {expected}"
        )
    elif header and expected is not None:
        source.tell(f"{source.name}: columns go by position, as the first task's had no names")
    if not header:
        return ColumnLayout(at, inputs)
    return ColumnLayout(at, inputs, [header[i] for i in inputs], None if at is None else header[at])


def find_column(source: Source, name: str) -> int:
    """Returns the index of the column with that name, or with that number from 1."""
    header = source.header or ()
    for names, wanted in ((header, name), (list(map(fold_case, header)), fold_case(name))):
        if wanted in names:
            return names.index(wanted)
    if re.fullmatch(r"-?[0-9]{1,9}", name) and 0 < abs(int(name)) <= max(source.width, 1):
        return int(name) - 1 if int(name) > 0 else source.width + int(name)
    choices = join_titles(list(map(repr, header))) or "no header"
    raise InputError(
        f"{source.name} has no column {name!r}. It has {choices}; columns also count from 1, or "
        "back from -1"
    )


def find_positions(source: Source, layout: ColumnLayout, names: Collection[str]) -> set[int]:
    """Returns these columns' positions among the inputs. One name may list several with commas."""
    split = [
        part.strip()
        for n in names
        for part in ([n] if n in (source.header or ()) else n.split(","))
    ]
    indices = {find_column(source, name) for name in split}
    if layout.label in indices:
        raise InputError(f"{source.name}: --drop and --keep are for other columns than the label")
    return {position for position, index in enumerate(layout.inputs or ()) if index in indices}


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def join_titles(titles: Sequence[str]) -> str:
    more = f" and {len(titles) - _LISTED:,} more" if len(titles) > _LISTED else ""
    return ", ".join(titles[:_LISTED]) + more


def _find_label_copy(source: Source, label: str | None, first: ColumnLayout | None) -> int | None:
    """Finds a column that would leak the labels that were given apart from the table."""
    chunk, inputs = next(source.chunks()), [*((first and first.names) or ()), *source.options.keep]
    names = {*LABEL_NAMES, first and fold_case(first.label_name or "")} - {"y", ""}
    labels = list(map(str, chunk.labels or ()))
    varied = len(set(labels)) > 1
    for index, name in enumerate(source.header or ()):
        equal = varied and list(map(str, chunk.x[index].tolist())) == labels
        if name not in inputs and (name == label or fold_case(name) in names or equal):
            source.tell(f"{source.name}: left out column {name!r}, as it holds labels")
            return index
    return None


def _find_label(
    source: Source, label: str | None, first: ColumnLayout | None, needed: bool
) -> int | None:
    if label is not None:
        return find_column(source, label)
    header = source.header or ()
    names = list(map(fold_case, header))
    if first and fold_case(first.label_name or "\n") in names:
        return names.index(fold_case(first.label_name or ""))
    inputs = set(
        map(
            fold_case,
            [*((first and first.names) or ()), *source.options.drop, *source.options.keep],
        )
    )
    found = [i for i, name in enumerate(names) if name in LABEL_NAMES and name not in inputs]
    found = [i for i in found if names[i] != "y"] or found  # beside a label, y is a coordinate
    if len(found) > 1:
        options = " or ".join(header[index] for index in found)
        raise InputError(f"{source.name}: the label may be {options}; name it by --label")
    if found and needed and names[found[0]] == "y" and "x" in names:
        source.tell(
            f"{source.name}: took 'y' for the label, but beside 'x' it may be a coordinate; "
            "--label names another"
        )
    if not found and needed and source.usual_label is None:
        raise InputError(
            f"{source.name} has no column called {', '.join(LABEL_NAMES)}; name the label by "
            f"--label. Its first row was taken for a header: {join_titles(list(map(repr, header)))}"
        )
    return found[0] if found else source.usual_label if needed else None


def _match_first_task(
    source: Source, inputs: list[int], names: list[str], optional: Collection[str]
) -> list[int]:
    header = source.header or ()
    place = {fold_case(header[i]): i for i in inputs} | {header[i]: i for i in inputs}
    # Any column can stand for one that is never read.
    found = [place.get(n, place.get(fold_case(n), 0 if n in optional else -1)) for n in names]
    if -1 in found:
        raise InputError(f"{source.name} lacks the model's column {names[found.index(-1)]!r}")
    every = ColumnLayout(None, list(range(source.width)))
    dropped = find_positions(source, every, source.options.drop)
    placed = zip(names, found, strict=True)
    if read := [name for name, at in placed if at in dropped and name not in optional]:
        raise InputError(
            f"the model reads the column {read[0]!r}; only its first task could --drop it"
        )
    if extra := [
        i for i in set(inputs) - {*found, *dropped} if fold_case(header[i]) not in INDEX_NAMES
    ]:
        raise InputError(
            f"{source.name} has the column {header[min(extra)]!r}, which the model's first task "
            "lacked; leave it out by --drop, or if it is the label, name it by --label"
        )
    return found


def fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())
