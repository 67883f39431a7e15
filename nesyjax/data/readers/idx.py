"""Reads IDX, the file format of MNIST."""

import gzip
import math
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from nesyjax.errors import InputError

# The format's type codes; its numbers are big-endian.
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_BYTES = 2**32  # so that a damaged header cannot ask for all memory


def read_idx(path: Path) -> np.ndarray:
    """Reads one IDX file, gzipped or not, whatever its name says."""
    try:
        with open(path, "rb") as file:
            gzipped = file.peek(2)[:2] == b"\x1f\x8b"
            return _parse(gzip.GzipFile(fileobj=file) if gzipped else file, path)  # type: ignore[arg-type]
    except EOFError:
        raise InputError(f"{path} is truncated: its gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def _parse(file: IO[bytes], path: Path) -> np.ndarray:
    magic = file.read(4)
    if len(magic) < 4:
        raise InputError(f"{path} is truncated: it has only {len(magic)} bytes")
    if magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= 8:
        raise InputError(f"{path} is not an IDX file: it starts with the bytes {magic.hex(' ')}")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise InputError(f"{path} is truncated inside its header")
    shape = tuple(np.frombuffer(sizes, ">u4").tolist())
    dtype = np.dtype(_TYPES[magic[2]])
    expected = math.prod(shape) * dtype.itemsize
    if expected > MAX_BYTES:
        raise InputError(f"{path} declares shape {shape}, over the limit of {MAX_BYTES} bytes")
    body = file.read(expected + 1)
    if len(body) < expected:
        raise InputError(
            f"{path} is truncated: shape {shape} needs {expected} bytes, and it has {len(body)}"
        )
    if len(body) > expected:
        raise InputError(f"{path} goes on past the {expected} bytes that shape {shape} needs")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="))
