"""Reads image files, and folders with one folder of images for each class."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from nesyjax.data.readers.folders import files_under, top_folder
from nesyjax.data.readers.source import Chunk, Source, Tell
from nesyjax.errors import InputError

MAX_PIXELS = 120_000_000  # against decompression bombs
# Pillow's other decoders are never tried.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
ENDINGS = frozenset(".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .ppm .pgm .pbm".split())  # noqa: SIM905
FLOAT_WHITE = 2  # floats up to here run to about 1, and others to 255
_IMAGES_AT_ONCE = 1024  # in a chunk of small images
_BYTES_AT_ONCE = 2**27  # bounds a chunk's memory where images are large


def read_image(path: Path) -> UInt8[np.ndarray, "height width channels"]:
    """Reads an image as `upright_pixels` gives it, but always in 8 bits."""
    return to_uint8(_read_pixels(path))


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Converts one image to 8 bits. In floats, white is 1 if they stay near it, or else 255."""
    if pixels.dtype == np.uint8:
        return pixels
    white = 65535 if pixels.dtype == np.uint16 else 1 if pixels.max() <= FLOAT_WHITE else 255
    return np.rint(pixels * (255 / white)).clip(0, 255).astype(np.uint8)


def _read_pixels(path: Path, tell: Tell = lambda line: None) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # A phone's JPEG may hold a depth map as a second frame.
            several = getattr(image, "is_animated", False) and image.format != "MPO"
            pixels = upright_pixels(image)
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is broken, or is none of {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as an image: {reason}") from None
    if several:
        tell(f"of {path.suffix} files with several frames, only the first frame is read")
    return pixels


def read_images(path: Path, tell: Tell) -> Source:
    """Reads one image, or all under a folder in order of name, labelled by their top folders."""
    files = _list_images(path, tell) if path.is_dir() else [path]
    loose = [file for file in files if file == path or file.parent == path]
    if not loose and not any(file.parent.parent == path for file in files):
        top = files[0].relative_to(path).parts[0]
        tell(f"{path}: its top folders, such as {top}, are the classes, not the folders in them")

    def chunk(files: list[Path], images: list[np.ndarray]) -> Chunk:
        labels = None if loose else [top_folder(file, path) for file in files]
        return Chunk(images, labels, [str(file) for file in files])

    def chunks() -> Iterator[Chunk]:
        first, size, images = 0, 0, []
        for count, file in enumerate(files, 1):
            images.append(_read_pixels(file, tell))
            size += images[-1].nbytes
            if len(images) == _IMAGES_AT_ONCE or size > _BYTES_AT_ONCE or count == len(files):
                yield chunk(files[first:count], images)
                first, size, images = count, 0, []

    unlabelled = f"{loose[0]} is in no class's folder" if loose else ""
    return Source(
        name=str(path), form="image", chunks=chunks, count=len(files), unlabelled=unlabelled
    )


def list_labelled_images(folder: Path, tell: Tell) -> dict[Path, str]:
    """Returns each image under a folder with its top folder's name, without opening any."""
    files = _list_images(folder, tell)
    if loose := [file for file in files if file.parent == folder]:
        raise InputError(f"{loose[0]} is in no class's folder")
    return {file: top_folder(file, folder) for file in files}


def upright_pixels(image: Image.Image) -> np.ndarray:
    """Returns 1 or 3 channels of 8 or 16 bits or floats, turned by the EXIF tag, laid on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # converting would clip these at 255
        values = np.nan_to_num(np.asarray(image, float))
        if values.min() < 0 or values.max() > 65535:
            raise InputError("its values lie outside 0 to 65535; scale them, or use an array")
        return values.astype(np.float32 if image.mode == "F" else np.uint16)[..., None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB")))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _list_images(folder: Path, tell: Tell) -> list[Path]:
    files = files_under(folder)
    images = [file for file in files if file.suffix.lower() in ENDINGS and file.is_file()]
    others = sorted(set(files) - set(images))
    if not images:
        hint = f"; to read a file such as {others[0].name}, name it" if others else ""
        raise InputError(f"{folder} holds no images{hint}")
    if others:
        tell(f"{folder}: skipped {len(others)} files that are no images, such as {others[0]}")
    return images
