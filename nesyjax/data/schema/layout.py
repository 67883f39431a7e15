"""Finds the label and the inputs among a table's columns, and puts them in the schema's order."""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from nesyjax.data.audit import join_titles
from nesyjax.data.readers.cells import as_text, find_missing, looks_numeric, parse_numbers
from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.source import Chunk, Source
from nesyjax.data.schema.labels import keep_labelled
from nesyjax.data.schema.records import ColumnLayout, Schema, fold_case
from nesyjax.errors import InputError, option

INDEX_NAMES = ("id", "index", "level_0")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+(\.\d+)?")  # what pandas and R call the index
_LOOKED_AT = 1000  # rows, to tell which column holds the texts
_ABSENT = -1


def find_first_layout(source: Source, texts: bool, remarks: list[str]) -> ColumnLayout:
    """Finds the label of a model's first table. All its other named columns are inputs."""
    label = _guess_label_of_texts(source, None) if texts else source.options.label
    layout = _find_layout(source, label, None, needed=True)
    unnamed = set(range(len(source.header or ()))) - {layout.label, *(layout.inputs or ())}
    if unnamed and not _are_empty(source, unnamed):  # a sheet's margin is no loss
        remarks.append("left out the index, whose column has no name")
    return layout


def _are_empty(source: Source, indices: Collection[int]) -> bool:
    return all(find_missing(chunk.x[i]).all() for chunk in source.chunks() for i in indices)


def match_schema(schema: Schema, source: Source, labelled: bool) -> Source:
    """Returns the source with its columns in the schema's order, and its labels if `labelled`."""
    if source.form != schema.kind and (
        source.form != "table" or schema.kind in ("image", "percepts")
    ):
        raise InputError(f"{source.name} holds {source.form} data; the model takes {schema.kind}")
    layout = None
    if source.form == "table" and schema.kind == "text":
        return _match_texts(schema, source, labelled)
    if source.form == "table":
        read = zip((schema.layout and schema.layout.names) or (), schema.columns, strict=False)
        unread = {name: column.role for name, column in read if column.is_optional}
        layout = _find_layout(source, source.options.label, schema.layout, labelled, unread)
        _require_same_choices(schema, source, layout)
    return arrange(source, layout, labelled, schema.text_labels)


def arrange(source: Source, layout: ColumnLayout | None, labelled: bool, as_text: bool) -> Source:
    """Returns a source of a table's inputs in the layout's order, with labels if `labelled`."""

    def chunks() -> Iterator[Chunk]:
        for chunk in source.chunks():
            x, labels, places, *_ = chunk
            if layout:
                if labelled and labels is None and layout.label is not None:
                    labels = x[layout.label].to_pylist()
                every = [index for index in range(len(x)) if index != layout.label]
                absent = pa.nulls(len(places), pa.float64())
                indices = every if layout.inputs is None else layout.inputs
                x = [absent if index == _ABSENT else x[index] for index in indices]
            yield chunk._replace(x=x, labels=labels if labelled else None)

    indices = layout.inputs or () if layout and source.declared else ()
    declared = tuple(None if index == _ABSENT else source.declared[index] for index in indices)
    arranged = dataclasses.replace(source, chunks=chunks, declared=declared)
    if layout and layout.label is not None and source.declared:
        as_text = as_text or source.declared[layout.label] == "category"
    return keep_labelled(arranged, as_text) if labelled else arranged


def _find_layout(
    source: Source,
    label: str | None,
    first: ColumnLayout | None,
    needed: bool,
    optional: Collection[str] = (),
) -> ColumnLayout:
    """Finds the label, and puts the inputs in the order of the `first` task's.

    A table without labels is refused if they are `needed`. It may lack the `optional` columns.
    """
    expected = len(first.inputs) if first and first.inputs is not None else None
    at, header = _find_label_column(source, label, first, needed), source.header or ()
    if not source.width:
        return ColumnLayout(at, None)
    named = next((i for i, name in enumerate(header) if not _ROW_NUMBERS.fullmatch(name)), 0)
    if "" in header[named:]:
        raise InputError(f"{source.name}: column {header.index('', named) + 1} has no name")
    inputs = [index for index in range(named, source.width) if index != at]
    if header and first and first.names:
        inputs = _match_names(source, inputs, first.names, optional)
    elif expected is not None and len(inputs) != expected:
        raise InputError(
            f"{source.name} has {len(inputs)} columns beside the label; the model takes {expected}"
        )
    elif header and expected is not None:
        source.tell(f"{source.name}: columns go by position, as the first task's had no names")
    if not header:
        return ColumnLayout(at, inputs)
    return ColumnLayout(at, inputs, [header[i] for i in inputs], None if at is None else header[at])


def _find_label_column(
    source: Source, label: str | None, first: ColumnLayout | None, needed: bool
) -> int | None:
    chunk = next(source.chunks())
    apart = chunk.labels is not None
    if header := source.header:
        if twice := [name for name, n in collections.Counter(header).items() if name and n > 1]:
            raise InputError(f"{source.name}: two columns are called {twice[0]!r}")
        if apart:
            return _find_label_copy(source, chunk, label, first)
        return _find_named_label(source, label, first, needed)
    if label is None:
        # Unlike a file of text, an array is not taken to start with its labels.
        apart = apart or source.place == "row"
        if first and first.inputs is None and not needed:  # the width cannot tell
            apart = apart or bool((parse_numbers(chunk.x[0], source.decimal)[0] % 1 > 0).any())
            if not apart:
                source.tell(f"{source.name}: took each row's first value for a label")
    if apart or (not needed and first and first.inputs and source.width == len(first.inputs)):
        return None
    if label is not None:
        return find_column(source, label)
    if first and first.label is not None:
        return sum(index < first.label for index in first.inputs or ())
    return 0


def _require_same_choices(schema: Schema, source: Source, layout: ColumnLayout) -> None:
    """Refuses to keep a column that the first task left out, or to drop one that it read."""
    for name, role in (("keep", "leaves out"), ("drop", "reads")):
        for position in find_positions(source, layout, getattr(source.options, name)):
            column = schema.columns[position] if schema.columns else None
            read, left_out = not column or column.is_read, column and column.role == "left out"
            if (read and name == "drop" and schema.columns) or (left_out and name == "keep"):
                raise InputError(
                    f"the model {role} the column {layout.title(position)}; only its first task "
                    "could take " + option(name) + " for it, so start a new model"
                )


def _match_texts(schema: Schema, source: Source, labelled: bool) -> Source:
    """Returns the one column of a table that a model of texts reads."""
    first, header, at = schema.layout, source.header or (), None
    if source.width > 1 and (labelled or header):
        label = _guess_label_of_texts(source, first) if labelled else source.options.label
        earlier = first and ColumnLayout(None, [], label_name=first.label_name)
        at = _find_label_column(source, label, earlier, labelled)
    roles = [column.role for column in schema.columns]
    known = first.names if first and first.names else []
    wanted = known[roles.index("text")] if known else "text"
    others = {i: x for i, x in enumerate(next(source.chunks()).x) if i != at}
    named = [i for i in others if header and fold_case(header[i]) == fold_case(wanted)]
    if source.options.keep:
        named = [find_column(source, source.options.keep[0])]
    if not named and known and len(header) > 1:
        raise InputError(f"{source.name} lacks the model's column {wanted!r}")
    text = named[0] if named else wordiest_column(source, others)
    if text == at:
        raise InputError(f"{source.name}: its texts and its labels cannot be the same column")
    new = [i for i in others if i != text and not (header and header[i] in ("", *known))]
    if new and (header or not first):
        titles = [repr(header[i]) if header else str(i + 1) for i in new]
        source.tell(f"{source.name}: the model reads one text, and not {join_titles(titles)}")
    rows = arrange(source, ColumnLayout(at, [text]), labelled, schema.text_labels)

    def chunks() -> Iterator[Chunk]:
        return (chunk._replace(x=as_text(chunk.x[0]).to_pylist()) for chunk in rows.chunks())

    return dataclasses.replace(rows, form="text", chunks=chunks)


def _guess_label_of_texts(source: Source, first: ColumnLayout | None) -> str | None:
    """Takes the less varied of two columns for the labels, if neither has a label's name."""
    chunk, names = next(source.chunks()), set(map(fold_case, source.header or ()))
    usual = {*LABEL_NAMES, fold_case((first and first.label_name) or "\n")}
    if source.options.label or chunk.labels is not None or source.width != 2 or usual & names:
        return source.options.label
    variety = [(len(as_text(x[:_LOOKED_AT]).unique()), _count_words(x)) for x in chunk.x]
    label = str(variety.index(min(variety)) + 1)
    source.tell(f"{source.name}: took column {label} for the labels; see " + option("label"))
    return label


def wordiest_column(source: Source, columns: Mapping[int, pa.Array]) -> int:
    words = {index: _count_words(cells) for index, cells in columns.items()}
    if not any(count for count, _ in words.values()):
        raise InputError(f"{source.name} has no column of texts")
    return max(sorted(words), key=words.__getitem__)


def _count_words(cells: pa.Array) -> tuple[int, int]:
    """Counts words, and then characters, for scripts that have no spaces."""
    strings = as_text(cells[:_LOOKED_AT]).to_pylist() if cells.type == pa.string() else []
    texts = [cell for cell in strings if not looks_numeric(cell)]
    return sum(len(text.split()) for text in texts), sum(map(len, texts))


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
    header, indices = source.header or (), set()
    for name in (part.strip() for n in names for part in ([n] if n in header else n.split(","))):
        parts = {i for i, each in enumerate(header) if _is_part(each, name)}
        indices |= parts if parts and name not in header else {find_column(source, name)}
    if layout.label in indices:
        both = option("drop") + " and " + option("keep")
        raise InputError(f"{source.name}: " + both + " are for other columns than the label")
    return {position for position, index in enumerate(layout.inputs or ()) if index in indices}


def _is_part(name: str, whole: str) -> bool:
    """Tells whether a column is one of those that the list or struct called `whole` has become."""
    return name.startswith((f"{whole}[", f"{whole}."))


def _find_label_copy(
    source: Source, chunk: Chunk, label: str | None, first: ColumnLayout | None
) -> int | None:
    """Finds a column that would leak the labels that were given apart from the table."""
    inputs = [*((first and first.names) or ()), *source.options.keep]
    names = {*LABEL_NAMES, first and fold_case(first.label_name or "")} - {"y", ""}
    labels = list(map(str, chunk.labels or ()))
    varied = len(set(labels)) > 1
    for index, name in enumerate(source.header or ()):
        cells = chunk.x[index]
        equal = varied and str(cells[0]) == labels[0] and list(map(str, cells.tolist())) == labels
        if name not in inputs and (name == label or fold_case(name) in names or equal):
            source.tell(f"{source.name}: left out column {name!r}, as it holds labels")
            return index
    return None


def _find_named_label(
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
        raise InputError(
            f"{source.name}: the label may be {options}; name it by " + option("label")
        )
    if found and needed and names[found[0]] == "y" and "x" in names:
        source.tell(
            f"{source.name}: took 'y' for the label, but beside 'x' it may be a coordinate; "
            + option("label")
            + " names another"
        )
    if not found and needed and source.usual_label is None:
        raise InputError(
            f"{source.name} has no column called {', '.join(LABEL_NAMES)}; name the label by "
            + option("label")
            + f". Its first row was taken for a header: {join_titles(list(map(repr, header)))}"
        )
    return found[0] if found else source.usual_label if needed else None


def _match_names(
    source: Source, inputs: list[int], names: list[str], optional: Collection[str]
) -> list[int]:
    """Finds the model's columns. Letter case may differ where that leaves no doubt."""
    header = source.header or ()
    exact = {header[index]: index for index in inputs}
    spare = collections.defaultdict(list)
    for name in exact.keys() - set(names):
        spare[fold_case(name)].append(exact[name])
    lacking = collections.Counter(fold_case(name) for name in names if name not in exact)
    # Lists and structs that are all null have no length or fields, so they are still one column.
    wholes = {
        whole: index
        for whole, index in exact.items()
        if index in spare[fold_case(whole)] and any(_is_part(name, whole) for name in names)
    }
    null = [whole for whole, index in wholes.items() if _are_empty(source, [index])]
    found = []
    for name in names:
        alike = spare[fold_case(name)]
        clear = len(alike) == lacking[fold_case(name)] == 1
        found.append(exact.get(name, alike[0] if clear else _ABSENT))
        if found[-1] != _ABSENT or name in optional or any(_is_part(name, each) for each in null):
            continue
        if whole := next((each for each in wholes if _is_part(name, each)), None):
            raise InputError(
                f"{source.name}, column {whole!r}: the model reads {name!r} from it, so it must "
                "hold lists of one length, or structs, as in the first task"
            )
        raise InputError(f"{source.name} lacks the model's column {name!r}")
    dropped = find_positions(
        source, ColumnLayout(None, [*range(source.width)]), source.options.drop
    )
    extra = sorted(set(inputs) - {*found, *dropped, *map(wholes.get, null)})
    if unknown := [header[i] for i in extra if fold_case(header[i]) not in INDEX_NAMES]:
        raise InputError(
            f"{source.name} has the column {unknown[0]!r}, which the model's first task lacked; "
            "leave it out by "
            + option("drop")
            + ", or if it is the label, name it by "
            + option("label")
        )
    if extra:
        source.tell(f"{source.name}: left out {header[extra[0]]!r}, as it numbers the rows")
    return found
