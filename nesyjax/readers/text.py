"""Opens text in the encodings that editors and spreadsheets write."""

import codecs
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from nesyjax.core.errors import InputError

_BLOCK = 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
    b"PAR1": "a Parquet file",
}


def encoding_of(path: Path) -> str:
    """By its byte-order mark; else UTF-16 or UTF-8 if it is that, and Windows-1252 if not."""
    with path.open("rb") as file:
        start = file.read(4096)
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        for mark, what in _NOT_TEXT.items():
            if start.startswith(mark):
                raise InputError(f"{path} is {what}, not text; save or unpack it as CSV")
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 40:
            return "utf-16-le" if odd > even else "utf-16-be"
        if even or odd:
            raise InputError(f"{path} is not text, or in any other format that can be read")
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: file.read(_BLOCK), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Every kind of line ending reads as a newline."""
    try:
        with path.open(encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text ({error}); save it as UTF-8") from None


def read_text(path: Path) -> str:
    if path.suffix == ".gz":
        import gzip

        return gzip.decompress(path.read_bytes()).decode()
    with open_text(path, encoding_of(path)) as file:
        return file.read()


def ending_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
