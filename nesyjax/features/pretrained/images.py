"""Resizes, crops and normalises images as a pretrained model expects them."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real, UInt8
from PIL import Image

from nesyjax.core.devices import on_cpu
from nesyjax.errors import InputError

# Pillow's filters that JAX has too.
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")

_WHITE = 255
_CHANNELS = (1, 2, 3, 4)  # grey and RGB, each with and without alpha
_ROUNDING = 0.5 / _WHITE  # floats may stray this far past 0 and 1
_WHOLE_WITHIN = 1e-4  # float32's error in a byte that was divided by 255; a 16-bit step is 4e-3
_BYTES_ABOVE = 2.0  # well past what an augmentation makes of floats from 0 to 1
_LONGEST_WHOLE = 32  # sides; of a longer strip only the crop is resized, to bound the memory
_CPU_BATCH = 4  # at the usual side more is no faster there, and one image pays for a whole batch
_USUAL_SIDE = 224
_ACCELERATOR_BATCH = 32

# From 0 to 255: uint8, or float32 if the image has finer steps.
Pixels = Real[np.ndarray, "height width channels"]


@dataclasses.dataclass(frozen=True)
class ImageInputs:
    """A model's preprocessing: resize, crop the centre, and normalise.

    Attributes:
        side: of the crop.
        resized: the shorter side before the crop, or both sides if not `keeps_aspect`.
        rounds_margin: an odd margin is halved by rounding, as in timm, and not downward.
        mean, deviation: of each colour, for pixels from 0 to 1.
    """

    side: int
    resized: int
    keeps_aspect: bool
    interpolation: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    rounds_margin: bool = False

    def __post_init__(self) -> None:
        for name in ("mean", "deviation"):  # as tuples, since `jit` hashes them
            colours = np.broadcast_to(np.array(getattr(self, name), float), 3)
            object.__setattr__(self, name, tuple(colours.tolist()))
        if not min(self.deviation) > 0:
            raise ValueError(f"the images' deviation is {self.deviation}")

    @staticmethod
    def check(image: Any, taker: str = "encoder") -> Pixels:
        try:
            pixels = np.asarray(_to_rgba(image) if isinstance(image, Image.Image) else image)
        except ValueError:
            raise InputError("is not a rectangular array") from None
        if pixels.dtype.kind in "OSU":
            raise InputError(f"is of type {type(image).__name__}, but this {taker} takes images")
        shape = pixels.shape
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or not pixels.size:
            raise InputError(
                f"has shape {shape}; an image is [height, width], or [height, width, channels] "
                f"with up to {max(_CHANNELS)} channels"
            )
        return np.ascontiguousarray(_scale_to_255(pixels))

    def prepare(self, pixels: Pixels) -> Real[np.ndarray, "side side 3"]:
        if pixels.dtype != np.uint8:  # Pillow holds floats in one channel only
            planes = np.moveaxis(_lay_on_white(pixels, _WHITE), 2, 0)
            resized = (self._resize_and_crop(Image.fromarray(plane)) for plane in planes)
            fitted = np.dstack([np.asarray(plane) for plane in resized])
            return np.broadcast_to(fitted.clip(0, _WHITE), (self.side, self.side, 3))
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if image.has_transparency_data:  # laid on white, as image files are when read
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        return np.asarray(self._resize_and_crop(image).convert("RGB"))

    def stretch(self, pixels: np.ndarray, height: int, width: int) -> np.ndarray:
        """Resizes a whole RGB image of bytes to this size, with no crop."""
        resampling = Image.Resampling[self.interpolation.upper()]
        return np.asarray(Image.fromarray(pixels).resize((width, height), resampling))

    def batch_size(self, length: int) -> int:
        as_many_pixels = _CPU_BATCH * max(1, _USUAL_SIDE // self.side) ** 2
        return min(as_many_pixels, _ACCELERATOR_BATCH) if on_cpu() else _ACCELERATOR_BATCH

    def finish(self, pixels: Array) -> Float[Array, "batch side side 3"]:
        """Normalises pixels of 0 to 255. This is the one step that runs on the device."""
        mean, deviation = np.array([self.mean, self.deviation], np.float32)
        return (pixels.astype(jnp.float32) / _WHITE - mean) / deviation

    def preprocess(self, images: Float[Array, "batch height width ..."]) -> Array:
        """Runs `prepare` and `finish` in JAX, for a learner's batches. Only rounding differs."""
        shape = images.shape[1:]
        images = images[..., None] if images.ndim == 3 else images
        if images.ndim != 4 or images.shape[3] not in _CHANNELS:
            raise InputError(f"a pretrained network takes channels-last images; got shape {shape}")
        # A learner casts bytes to floats, so that only their values show what they were.
        in_bytes = images.max(axis=(1, 2, 3), keepdims=True) > _BYTES_ABOVE
        images = jnp.where(in_bytes, images / _WHITE, images)
        images = _lay_on_white(images, 1)
        (height, top), (width, left) = self._geometry(*images.shape[1:3])
        size = (images.shape[0], height, width, images.shape[3])
        method = "lanczos3" if self.interpolation == "lanczos" else self.interpolation
        resized = jax.image.resize(images, size, method)
        crop = resized[:, top : top + self.side, left : left + self.side]
        return self.finish(_WHITE * crop.clip(0, 1))

    def _resize_and_crop(self, image: Image.Image) -> Image.Image:
        (height, top), (width, left) = self._geometry(image.height, image.width)
        resampling = Image.Resampling[self.interpolation.upper()]
        if max(height, width) <= _LONGEST_WHOLE * self.side:
            # Pillow orders its two passes by the sizes, so resizing only the crop rounds otherwise.
            crop = left, top, left + self.side, top + self.side
            return image.resize((width, height), resampling).crop(crop)
        across, down = image.width / width, image.height / height
        box = (
            left * across,
            top * down,
            min((left + self.side) * across, image.width),
            min((top + self.side) * down, image.height),
        )
        return image.resize((self.side, self.side), resampling, box)

    def _geometry(self, height: int, width: int) -> list[tuple[int, int]]:
        """Returns for each axis its length once resized, and where the crop starts on it."""
        shorter = min(height, width)
        lengths = [
            self.resized * length // shorter if self.keeps_aspect else self.resized
            for length in (height, width)
        ]
        whole = round if self.rounds_margin else int
        return [(length, whole((length - self.side) / 2)) for length in lengths]


class Preprocessed(nn.Module):
    """`body` after its preprocessing. The variables keep the names that `body` gives them."""

    inputs: ImageInputs
    body: nn.Module

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> Array:
        nn.share_scope(self, self.body)
        return self.body(self.inputs.preprocess(images), train)


def rgb_bytes(image: Any) -> UInt8[np.ndarray, "height width 3"]:
    """Brings any image that an encoder takes to 8-bit RGB on white, for a detector."""
    pixels = ImageInputs.check(image, "detector")
    if pixels.dtype != np.uint8 or pixels.shape[2] % 2 == 0:
        pixels = np.rint(_lay_on_white(pixels.astype(np.float32), _WHITE)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _to_rgba(image: Image.Image) -> Image.Image:
    """Converts to RGBA, since the array of a palette or of CMYK would pass for grey or RGBA."""
    return image if image.mode.startswith(("I", "F")) else image.convert("RGBA")


def _lay_on_white(pixels: Any, white: int) -> Any:
    """Removes the alpha channel of an array of floats, if it has one."""
    if pixels.shape[-1] % 2:
        return pixels
    return white + pixels[..., -1:] / white * (pixels[..., :-1] - white)


def _scale_to_255(pixels: np.ndarray) -> Pixels:
    """Returns bytes if they lose nothing, so that every form of an 8-bit image is the same."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind in "cMm":
        raise InputError(f"holds {pixels.dtype}, not pixels")
    if pixels.dtype == np.uint16:  # as 16-bit files are read
        white = np.iinfo(np.uint16).max
    else:
        white = _WHITE if pixels.dtype.kind in "iu" else 1
    scaled = pixels.astype(np.float32) / white
    if not (scaled.min() >= -_ROUNDING and scaled.max() <= 1 + _ROUNDING):
        raise InputError(
            f"has values from {pixels.min():g} to {pixels.max():g}; an image holds whole numbers "
            f"from 0 to {_WHITE}, or floats from 0 to 1, and is not normalised"
        )
    scaled = _WHITE * scaled.clip(0, 1)
    whole = np.rint(scaled)
    return whole.astype(np.uint8) if np.abs(scaled - whole).max() <= _WHOLE_WITHIN else scaled
