"""Opens text files, compressed or not, and reads their lines or their JSON."""

import bz2
import contextlib
import gzip
import io
import itertools
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import chardet

from nesyjax.data.readers.folders import list_members
from nesyjax.data.readers.source import Tell
from nesyjax.errors import InputError, option
from nesyjax.storage.atomic import unpacked_limit

MAX_LINE = 2**24  # characters
_BLOCK = 2**20
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_READ_ERRORS = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
# A short table says too little to tell one legacy code page from another.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_FORMATS = "CSV and its kin, Parquet, Excel, JSON Lines, ARFF, .ts, .npy, .npz, IDX and images"


def ending_of(path: Path) -> str:
    """Returns a file's ending in lower case, without that of any compression."""
    ending = path.suffix.lower()
    return Path(path.stem).suffix.lower() if ending in (*_UNPACKERS, ".zip") else ending


def format_error(path: Path, what: str) -> InputError:
    return InputError(f"{path} is {what}; nesyjax reads {_FORMATS}")


class Text:
    """A text file that can be read again and again, in blocks of whole lines."""

    def __init__(self, path: Path, encoding: str | None, tell: Tell) -> None:
        self.path = path
        with self._open() as file:
            sample = block = file.read(_BLOCK) + file.readline(_BLOCK)
            while block and file.tell() <= unpacked_limit(path):
                block = file.read(_BLOCK) + file.readline(_BLOCK)
                if sample.isascii() and not block.isascii():  # ASCII fits most encodings
                    sample += block
            if block:
                raise InputError(f"{path} unpacks past its limit of {unpacked_limit(path):,} bytes")
        guess = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)
        self.encoding = encoding or guess["encoding"]
        if self.encoding is None:
            raise format_error(path, f"not text, but {guess['mime_type']}")
        if not encoding and not self.encoding.lower().startswith(("utf", "ascii")):
            tell(
                f"{path} is not UTF-8, so it was read as {self.encoding}; "
                + option("encoding")
                + " names another"
            )

    def __iter__(self) -> Iterator[str]:
        """Yields blocks of whole lines, in which every kind of line ending is a newline."""
        with self._open() as binary, io.TextIOWrapper(binary, self.encoding) as file:
            while block := file.read(_BLOCK) + (rest := file.readline(MAX_LINE)):
                if len(rest) == MAX_LINE:
                    raise InputError(
                        f"{self.path} has a line over the limit of {MAX_LINE:,} characters"
                    )
                yield block.replace("\ufeff", "").replace("\x1a", "").removesuffix("\n") + "\n"

    def whole(self) -> str:
        with self._open() as file:
            return file.read().decode(self.encoding).removeprefix("\ufeff")

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        path = self.path
        unpack = (_UNPACKERS | {".zip": _open_only_member}).get(path.suffix.lower(), open)
        try:
            with unpack(path, "rb") as file:
                yield file
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path} cannot be decoded ({error}); name its " + option("encoding")
            ) from None
        except _READ_ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{path} cannot be read: {reason}") from None


def _open_only_member(path: Path, mode: str) -> Any:
    if len(members := list(list_members(path).values())) != 1:
        raise format_error(path, f"a zip archive of {len(members)} files, and of no images")
    with zipfile.ZipFile(path) as archive:
        return archive.open(members[0].filename)


def number_lines(blocks: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    """Yields the lines that are not blank with their numbers, block by block."""
    first = 1
    for lines in (block.split("\n")[:-1] for block in blocks):
        if found := [(n, line.strip()) for n, line in enumerate(lines, first) if line.strip()]:
            yield found
        first += len(lines)


def read_json(text: Text) -> Any:
    """Returns a JSON file's value, or a list if it has one value on each line."""
    contents = text.whole()
    try:
        return json.loads(contents)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return list(itertools.chain.from_iterable(read_json_lines(text)))
        raise InputError(f"{text.path} is not JSON: {error}") from None


def read_json_lines(text: Text) -> Iterator[list[Any]]:
    """Yields the values of JSON Lines, block by block."""
    for lines in number_lines(text):
        values = []
        for number, line in lines:
            try:
                values.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{text.path}, line {number} is not JSON: {cause}") from None
        yield values
