"""Reads Weka's ARFF, whose data is CSV below a list of attributes."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from nesyjax.data.readers.source import Options, Reread, Source, Tell
from nesyjax.data.readers.tables import read_table
from nesyjax.data.readers.text import Text
from nesyjax.data.readers.ucr import read_ts
from nesyjax.errors import InputError

_ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute\s+(['"]?)(.+?)\1(?:\s+|(?=\{))(\S+)""")
_HEAD_BLOCKS = 8  # enough for the most columns


def read_arff(text: Text, options: Options, tell: Tell) -> Source:
    """Reads ARFF, labelled by its last attribute by default. A relational one holds channels."""
    parts = re.split(
        r"(?im)^[ \t]*@data\b", "".join(itertools.islice(text, _HEAD_BLOCKS)), maxsplit=1
    )
    if len(parts) == 1 or re.search(r"(?m)^[ \t]*\{", parts[1]):
        raise InputError(f"{text.path} has no line @data, or is sparse ARFF, which is not read")
    _, names, types = zip(*_ATTRIBUTE.findall(parts[0]) or [("", "", "")], strict=True)
    relational = "relational" in map(str.lower, types)

    def data() -> Iterator[str]:
        for block in text:
            block = re.sub(r"(?m)^[ \t]*[%@].*", "", block)
            if relational:  # as `.ts` has it
                block = re.sub(r"""\\n|['"] ?,(?=[^,\n]*\n)""", ":", block)
                block = block.replace("'", "").replace('"', "")
            yield re.sub(", +'", ",'", block)

    if relational:
        return read_ts(str(text.path), Reread(data))
    if len(set(names)) < len(names):  # as in series, whose steps need no names
        names = tuple(f"{name} {number}" for number, name in enumerate(names, 1))
    quote = max("'\"", key=parts[1].count)
    plain = options._replace(decimal=".")
    source = read_table(text.path, Reread(data), plain, tell, ",", quote, list(names))
    series = bool(re.search(r"_(TRAIN|TEST)\.", text.path.name))
    return dataclasses.replace(source, usual_label=len(names) - 1, is_series=series)
