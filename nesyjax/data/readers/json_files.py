"""The values in JSON and JSON Lines."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from nesyjax.data.readers.text import Text, numbered_lines
from nesyjax.errors import InputError


def read_json(text: Text) -> Any:
    """One value on each line gives a list of them."""
    contents = text.whole()
    try:
        return json.loads(contents)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return list(itertools.chain.from_iterable(json_lines(text)))
        raise InputError(f"{text.path} is not JSON: {error}") from None


def json_lines(text: Text) -> Iterator[list[Any]]:
    for lines in numbered_lines(text):
        values = []
        for number, line in lines:
            try:
                values.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{text.path}, line {number} is not JSON: {cause}") from None
        yield values
