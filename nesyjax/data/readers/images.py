"""Reads image files, and folders or zip archives with one folder of images for each class."""

import contextlib
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps

from nesyjax.data.audit import Audit
from nesyjax.data.readers.folders import files_under, find_splits, top_folder
from nesyjax.data.readers.source import Chunk, Source, Tell
from nesyjax.errors import InputError

MAX_PIXELS = 120_000_000  # against decompression bombs
MAX_MEMBER_BYTES = 2**30  # of an image in a zip, which is unpacked in memory
# Pillow runs Ghostscript for EPS, which IPTC may hold. The others it names, but does not decode.
_UNREAD = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "PALM", "PDF", "WMF")
_HEIC_ENDINGS = (".heic", ".heif", ".hif")
_HEIC = "is HEIC, which Pillow has no decoder for; convert it to JPEG or PNG"
ENDINGS = frozenset(
    [
        *_HEIC_ENDINGS,
        *(end for end, of in Image.registered_extensions().items() if of not in _UNREAD),
    ]
)
FLOAT_WHITE = 2  # floats up to here run to about 1, and others to 255
_WHITE_16 = 65535
_IMAGES_AT_ONCE = 1024  # in a chunk of small images
_BYTES_AT_ONCE = 2**27  # bounds a chunk's memory where images are large
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF's orientations that swap an image's sides

Opener = Callable[[Path], IO[bytes]]


def read_image(path: Path) -> UInt8[np.ndarray, "height width channels"]:
    """Reads an image in 8 bits. In floats, white is 1 if they stay near it, or else 255."""
    pixels = _read_pixels(path, _open_file, Audit())
    if pixels.dtype == np.uint8:
        return pixels
    bright = pixels.dtype == np.float32 and pixels.max() > FLOAT_WHITE
    white = _WHITE_16 if pixels.dtype == np.uint16 else 255 if bright else 1
    if pixels.min() < 0 or pixels.max() > FLOAT_WHITE * white:  # one image shows no other scale
        raise InputError(f"{path} has values below 0 or far above white; scale them")
    return np.rint(pixels * (255 / white)).clip(0, 255).astype(np.uint8)


def upright_size(path: Path) -> tuple[int, ...]:
    """Returns the height and width that `read_image` would give, from the header where it can."""
    try:
        with Image.open(path) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            return image.size if turned else image.size[::-1]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return read_image(path).shape[:2]  # which says what is wrong with it


def read_images(path: Path, members: Mapping[Path, zipfile.ZipInfo], tell: Tell) -> Source:
    """Reads one image, or all in a folder or a zip's `members`, labelled by their top folders."""
    root, files, audit = path, [path], Audit()
    if members or path.is_dir():
        files = _list_images(path, members or files_under(path), tell)
    inner = [file.relative_to(path).parts for file in files]
    if members and len({each[0] for each in inner}) == 1 and max(map(len, inner)) > 2:
        root = path / inner[0][0]  # the folder that was zipped
    unlabelled = _why_unlabelled(root, files, zipped=bool(members))
    if not unlabelled and root != path:  # it may as well be one class, with folders of its own
        tell(
            f"{path}: took the folders in {root.name!r} for the classes, such as "
            f"{top_folder(files[0], root)}; if {root.name!r} is the class, zip the folder above it"
        )
    if not unlabelled and not any(file.parent.parent == root for file in files):
        top = top_folder(files[0], root)
        tell(f"{root}: its top folders, such as {top}, are the classes, not the folders in them")

    def chunk(files: list[Path], images: list[np.ndarray]) -> Chunk:
        labels = None if unlabelled else [top_folder(file, root) for file in files]
        return Chunk(images, labels, [str(file) for file in files])

    def chunks() -> Iterator[Chunk]:
        first, size, images = 0, 0, []
        with _open_archive(path, members) if members else contextlib.nullcontext(_open_file) as own:
            for count, file in enumerate(files, 1):
                images.append(_read_pixels(file, own, audit))
                size += images[-1].nbytes
                if len(images) == _IMAGES_AT_ONCE or size > _BYTES_AT_ONCE or count == len(files):
                    yield chunk(files[first:count], images)
                    first, size, images = count, 0, []

    return Source(
        name=str(path),
        form="image",
        chunks=chunks,
        count=len(files),
        unlabelled=unlabelled,
        audit=audit,
    )


def list_labelled_images(folder: Path, tell: Tell) -> dict[Path, str]:
    """Returns each image under a folder with its top folder's name, without opening any."""
    files = _list_images(folder, files_under(folder), tell)
    if cause := _why_unlabelled(folder, files, zipped=False):
        raise InputError(f"{folder} has no labels: {cause}")
    return {file: top_folder(file, folder) for file in files}


def upright_pixels(image: Image.Image) -> np.ndarray:
    """Returns 1 or 3 channels, turned by the EXIF tag and laid on white.

    They have 8 or 16 bits, or are floats of any range. Signed and 32-bit integers become float64,
    in which the white of 16 bits is 1.
    """
    tags = getattr(image, "tag_v2", None)
    unsigned = tags and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,)
    short = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # converting would clip these at 255
        values = np.asarray(image)[..., None]
        if image.mode == "F":
            return values
        values = values.astype(np.uint32) if unsigned else values  # Pillow takes all for signed
        return values.astype(np.uint16) if short else values / _WHITE_16
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB")))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _read_pixels(path: Path, open_file: Opener, audit: Audit) -> np.ndarray:
    formats = [each for each in Image.ID if each not in _UNREAD]
    start = b""
    try:
        with warnings.catch_warnings(action="ignore"), open_file(path) as file:
            start = file.read(64)
            image = Image.open(file, formats=formats)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # A phone's JPEG may hold a depth map as a second frame, and Photoshop's are layers.
            several = getattr(image, "is_animated", False) and image.format not in ("MPO", "PSD")
            pixels = upright_pixels(image)
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = f"cannot be read as an image: {getattr(error, 'strerror', None) or error}"
        if re.match(rb"(?s)....ftyp.*he[iv][cxms]", start):
            cause = _HEIC
        elif isinstance(error, Image.UnidentifiedImageError):
            cause = "is broken, or is in no format that Pillow decodes by itself"
        raise InputError(f"{path} {cause}") from None
    audit.count("frames", several, example=f", first of {path}")
    if pixels.dtype.kind == "f" and (gaps := np.isnan(pixels)).any():
        audit.count("blackened", gaps.sum(), example=f", first in {path}")
        return np.where(gaps, np.float32(0), pixels)
    return pixels


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


@contextlib.contextmanager
def _open_archive(path: Path, members: Mapping[Path, zipfile.ZipInfo]) -> Iterator[Opener]:
    def open_member(file: Path) -> IO[bytes]:
        if members[file].flag_bits & 1:
            raise OSError("it is encrypted")
        if members[file].file_size > MAX_MEMBER_BYTES:
            raise OSError(f"it unpacks past the limit of {MAX_MEMBER_BYTES:,} bytes for one image")
        with archive.open(members[file]) as packed:  # no further than its stated size
            return io.BytesIO(packed.read(members[file].file_size))

    with zipfile.ZipFile(path) as archive:
        yield open_member


def _list_images(folder: Path, files: Collection[Path], tell: Tell) -> list[Path]:
    zipped = folder.is_file()
    images = [f for f in files if f.suffix.lower() in ENDINGS and (zipped or f.is_file())]
    others = sorted(set(files) - set(images))
    if not images:
        hint = f"; to read a file such as {others[0].name}, name it" if others else ""
        raise InputError(f"{folder} holds no images{hint}")
    if heic := next((file for file in images if file.suffix.lower() in _HEIC_ENDINGS), None):
        raise InputError(f"{heic} {_HEIC}")
    if others:
        tell(f"{folder}: skipped {len(others)} files that are no images, such as {others[0]}")
    return images


def _why_unlabelled(root: Path, files: list[Path], zipped: bool) -> str:
    """Returns why the folders in `root` are not these images' classes, or else empty text."""
    inner = [file.relative_to(root).parts for file in files]
    folders = {parts[0] for parts in inner if len(parts) > 1}
    if splits := find_splits(folders, nested=min(map(len, inner)) > 2):
        advice = f"unpack it, and give {splits[0]}" if zipped else f"give {root / splits[0]}"
        return f"it holds splits ({', '.join(splits)}), not classes; {advice} or another split"
    loose = next((file for file, parts in zip(files, inner, strict=True) if len(parts) < 2), None)
    return f"{loose} is in no class's folder" if loose else ""
