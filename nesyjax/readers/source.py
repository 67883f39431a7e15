"""What every reader gives: examples in chunks of bounded size, in the order of the input."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

Form = Literal["table", "series", "image", "text", "percepts"]
Tell = Callable[[str], None]  # gets a line for each thing that a reader decided or left out


class Chunk(NamedTuple):
    """Some examples.

    Attributes:
        x: for a table, its columns, each a list of text or an array; for series, a list of arrays
            `[length, channels]`; for images, arrays `[height, width, channels]`; strings; or
            `Percepts`.
        labels: if the source has them apart from `x`.
        places: of each example, such as "line 7" or a file's name.
    """

    x: Any
    labels: Sequence[Any] | None
    places: Sequence[Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Data that can be read again and again.

    Attributes:
        name: for messages.
        form: what its chunks hold.
        chunks: `() -> chunks`.
        count: of its examples, if that is known without reading them.
        place: the word for a numbered place in it.
        header: a table's column names, if it has any.
        width: a table's number of columns.
        decimal: the mark in a table's numbers; empty if the first rows did not show one, or "?"
            if they did not and a point may well mark thousands.
        unlabelled: why it has no labels, and how to give them.
        is_series: a table's name, or its rows' lengths, say that each row is a series.
        categories: the name of each of COCO's ids, by which to read detection results later.
        tell: gets notices about it.
    """

    name: str
    form: Form
    chunks: Callable[[], Iterator[Chunk]]
    count: int | None = None
    place: str = "row"
    header: tuple[str, ...] | None = None
    width: int = 0
    decimal: str = "."
    unlabelled: str = "it has no labels"
    is_series: bool = False
    categories: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tell: Tell = warnings.warn

    def at(self, place: Any) -> str:
        return place if isinstance(place, str) else f"{self.name}, {self.place} {place}"
