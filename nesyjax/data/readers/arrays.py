"""Reads data in memory, and arrays in `.npy`, `.npz` and IDX files."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL.Image import Image

from nesyjax.core.inputs import as_inputs, count_of, take
from nesyjax.core.labels import as_labels
from nesyjax.core.percepts import Objects, Percepts
from nesyjax.data.readers.cells import as_cells
from nesyjax.data.readers.frames import export_arrow, frame_columns, is_frame
from nesyjax.data.readers.headers import LABEL_NAMES
from nesyjax.data.readers.idx import read_idx
from nesyjax.data.readers.images import upright_pixels
from nesyjax.data.readers.source import Chunk, Declared, Form, Source, Tell
from nesyjax.errors import InputError, option
from nesyjax.storage.atomic import require_bounded_archive

_VALUES_AT_ONCE = 2**22  # bounds a chunk's memory
_ROWS_AT_ONCE = 2**14  # the same, where rows are short
_MOST_CHANNELS = 12  # `[n, a, b]` is series if b is at most this, and well below a


def from_memory(x: Any, y: Any, kind: str | None, tell: Tell, name: str = "x") -> Source:
    """Reads an array or lists, a data frame, a list of series, images or texts, or scenes."""
    declared: tuple[Declared, ...] = ()
    if is_frame(x):
        if not (columns := frame_columns(x, name, tell)):
            raise InputError(f"{name} has no columns")
        header, form = tuple(columns), cast(Form, "table")
        x, declared = zip(*columns.values(), strict=True)
    else:
        header, form, x = _infer_form(x, kind, name)  # type: ignore[assignment]
    if form in ("series", "image"):
        _check_axes(x[0].shape, form, kind, tell, name)
    count = count_of(x) if form == "percepts" else len(x[0] if form == "table" else x)
    labels = None if y is None else _check_labels(y, name)
    if not count:
        raise InputError(f"{name} has no examples")
    if labels is not None and len(labels) != count:
        raise InputError(f"{name} has {count} examples but {len(labels)} labels")
    each = 1 if form in ("percepts", "text") else len(x) if form == "table" else max(x[0].size, 1)
    size = int(np.clip(_VALUES_AT_ONCE // each, 1, _ROWS_AT_ONCE))

    def chunks() -> Iterator[Chunk]:
        for start in range(0, count, size):
            rows = slice(start, start + size)
            if form == "table":
                part = [as_cells(column[rows]) for column in x]
            else:
                part = take(x, rows) if form == "percepts" else x[rows]
            yield Chunk(part, None if labels is None else labels[rows].tolist(), range(count)[rows])

    width = len(x) if form == "table" else 0
    unlabelled = "pass the labels as y"
    return Source(
        name=name,
        form=form,
        chunks=chunks,
        count=count,
        header=header,
        declared=declared,
        width=width,
        unlabelled=unlabelled,
    )


def _check_labels(y: Any, name: str) -> np.ndarray:
    """Returns checked labels. A missing one becomes empty text, as in a file."""
    y = export_arrow(y) if hasattr(y, "to_arrow") else y
    y = y[0] if isinstance(y, pa.Table) and y.num_columns == 1 else y
    # Beside a null, NumPy would round integers to floats and take a category for the null.
    if isinstance(y, pa.Array | pa.ChunkedArray):
        y = pc.dictionary_decode(y).to_pandas(integer_object_nulls=True)
    if hasattr(y, "isna") and np.any(missing := np.asarray(y.isna())):
        y = np.where(missing, "", y.astype(object))
    return as_labels(y, f"the labels of {name}")


def read_npz(path: Path, label: str | None, kind: str | None, tell: Tell) -> Source:
    """Reads an archive with its inputs as x or alone, and labels under `label` or a usual name."""
    require_bounded_archive(path)
    with _load(path) as stored:
        usual = [n for n in stored if n.lower().removesuffix("s") in (*LABEL_NAMES, "classe")]
        labels = [label] if label in stored else usual
        others = [name for name in stored if name not in labels]
        inputs = [name for name in others if name.lower() == "x"] or others
        if len(inputs) != 1 or len(labels) > 1:
            raise InputError(
                f"{path} holds {', '.join(stored) or 'nothing'}; it needs one array of inputs, as "
                "x, and the labels as y or under the name that " + option("label") + " gives"
            )
        try:
            x, y = stored[inputs[0]], stored[labels[0]] if labels else None
        except Exception as error:  # zipfile and NumPy raise a dozen kinds of error
            raise InputError(f"{path} cannot be read: {error}") from None
    if label and label not in labels:
        y = None
        if not _is_column(label, x):
            raise InputError(f"{path} has no array {label!r}; it has {', '.join(inputs + labels)}")
    source = from_memory(x, _decode_labels(y), kind, tell, str(path))
    return dataclasses.replace(
        source, unlabelled="it has no array called y; name one by " + option("label")
    )


def read_array(path: Path, label: str | None, kind: str | None, tell: Tell) -> Source:
    """Reads `.npy` or IDX, with its labels in the file `label` or in one named as MNIST's are."""
    beside = path.with_name(re.sub(r"idx\d", "idx1", path.name.replace("images", "labels")))
    x = _read_whole(path)
    labels = Path(label) if label else beside
    if label and not labels.is_file() and not _is_column(label, x):
        raise InputError(f"{label}, the file of labels for {path}, does not exist")
    y = _read_whole(labels) if labels != path and labels.is_file() else None
    source = from_memory(x, _decode_labels(y), kind, tell, str(path))
    return dataclasses.replace(source, unlabelled="name a file of its labels by " + option("label"))


def is_idx(path: Path, start: bytes) -> bool:
    gzipped = start.startswith(b"\x1f\x8b") and re.search("idx|ubyte", path.name.lower())
    return bool(gzipped or re.match(rb"\0\0[\x08-\x0e]", start))


def _is_column(label: str, x: np.ndarray) -> bool:
    return label in (x.dtype.names or ()) or (x.ndim == 2 and label.lstrip("-").isdecimal())


def _check_axes(
    shape: tuple[int, ...], form: Form, kind: str | None, tell: Tell, name: str
) -> None:
    """Warns of or refuses `[n, a, b]` where it could be grey images or series of either layout."""
    first, second = shape[:2]
    advice = "series must be [n, length, channels]"
    flat = first <= _MOST_CHANNELS and second > max(2 * first, _MOST_CHANNELS)
    if form == "series" and flat:
        tell(f"{name}: read as series of {first} steps and {second} channels; {advice}")
    elif form == "image" and kind is None and shape[2] == 1:
        if flat:
            raise InputError(
                f"{name} has examples of {shape[:2]}; {advice}, or pass " + option("kind", "image")
            )
        if max(first, second) > 2 * min(first, second):
            tell(
                f"{name}: read as images of {second} × {first} pixels; "
                + option("kind", "series")
                + " would not"
            )


def _read_whole(path: Path) -> np.ndarray:
    return _load(path) if path.suffix.lower() == ".npy" else read_idx(path)


def _load(path: Path) -> Any:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:
        raise InputError(f"{path} is damaged, or holds Python objects: {error}") from None


def _decode_labels(y: np.ndarray | None) -> np.ndarray | None:
    return np.strings.decode(y, errors="replace") if y is not None and y.dtype.kind == "S" else y


def _infer_form(x: Any, kind: str | None, name: str) -> tuple[tuple[str, ...] | None, Form, Any]:
    if isinstance(x, Objects):
        x = Percepts(np.zeros((len(x.presence), 1), np.float32), x)
    if isinstance(x, Percepts):
        return None, "percepts", as_inputs(x, name=name)
    if isinstance(x, list | tuple) and x and all(isinstance(each, Image) for each in x):
        return None, "image", [upright_pixels(each) for each in x]
    flat = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
    if flat and any(isinstance(each, str) for each in x):
        return None, "text", list(x)
    try:
        array = np.ma.filled(x * 1.0, np.nan) if np.ma.isMaskedArray(x) else np.asarray(x)
    except ValueError:  # examples of different sizes
        return None, *_infer_example_form([_as_numeric(each, name) for each in x], kind, name)
    if array.dtype.names:
        return array.dtype.names, "table", [array[each] for each in array.dtype.names]
    if array.ndim == 2 and array.shape[1]:
        return None, "table", list(array.T)
    if array.ndim not in (3, 4) or not array.size:
        raise InputError(f"{name} must hold rows, series or images; its shape is {array.shape}")
    if kind == "image" and array.ndim == 3 and array.shape[2] in (1, 3, 4):
        raise InputError(f"{name} looks like one image of {array.shape}; put it in a list")
    form, first = _infer_example_form([_as_numeric(array[0], name)], kind, name)
    return None, form, array.reshape(len(array), *first[0].shape)


def _infer_example_form(
    examples: list[np.ndarray], kind: str | None, name: str
) -> tuple[Form, Any]:
    shape = examples[0].shape
    if any(each.ndim != len(shape) for each in examples) or not 1 <= len(shape) <= 3:
        raise InputError(f"{name} must hold rows, series or images, all with the same axes")
    if len(shape) == 1 and kind != "series":
        raise InputError(
            f"{name} has rows of different lengths; for series, pass " + option("kind", "series")
        )
    if len(shape) == 3 and shape[2] > 4 >= shape[0]:
        raise InputError(f"{name} has images of shape {shape}; put their channels last")
    narrow = len(shape) == 2 and shape[1] <= _MOST_CHANNELS and shape[0] > 2 * shape[1]
    if len(shape) < 3 and (kind == "series" or (kind is None and narrow)):
        return "series", [each.reshape(len(each), -1) for each in examples]
    return "image", [np.atleast_3d(each) for each in examples]


def _as_numeric(example: Any, name: str) -> np.ndarray:
    try:
        if (array := np.asarray(example)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass
    raise InputError(f"{name} must hold arrays of numbers")
