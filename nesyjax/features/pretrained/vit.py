"""Reads ViT and DINOv2, as `transformers` stores them."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from nesyjax.errors import InputError
from nesyjax.features.pretrained.blocks import block_params, body_tensors, norm, transformer_config
from nesyjax.features.pretrained.images import INTERPOLATIONS, ImageInputs
from nesyjax.features.pretrained.pipeline import Pipeline
from nesyjax.features.pretrained.repository import Repository
from nesyjax.nets.transformer import VisionTransformer

_CUBIC = -0.75  # the parameter of Keys' kernel in PyTorch; Pillow and JAX have -0.5


def read_vit(repository: Repository, side: int | None) -> Pipeline:
    config, patch = transformer_config(repository), repository.config["patch_size"]
    inputs = _image_inputs(repository, side)
    if inputs.side % patch:
        raise InputError(
            f"side must be a multiple of {patch}, the side of {repository.name}'s patches; "
            f"got {inputs.side}"
        )
    tensors = body_tensors(repository)
    projection = "embeddings.patch_embeddings.projection"
    positions = np.array(tensors["embeddings.position_embeddings"][0])

    def params_for(rows: int, columns: int) -> dict[str, Any]:
        return {"positions": _resize_positions(positions, rows, columns)}

    params = {
        "patches": {
            "kernel": tensors[f"{projection}.weight"]
            .transpose(2, 3, 1, 0)
            .reshape(-1, config.width),
            "bias": tensors[f"{projection}.bias"],
        },
        "class_token": tensors["embeddings.cls_token"].ravel(),
        **params_for(inputs.side // patch, inputs.side // patch),
        "norm": norm(tensors, "layernorm"),
        **block_params(repository.config["model_type"], config, tensors),
    }
    return Pipeline(inputs, VisionTransformer(config, patch), {"params": params}, params_for)


def _image_inputs(repository: Repository, side: int | None) -> ImageInputs:
    """Reads the preprocessing. What the file leaves out has that kind of model's defaults."""
    given = repository.json("preprocessor_config.json")
    is_vit = repository.config["model_type"] == "vit"
    resampling = Image.Resampling.BILINEAR if is_vit else Image.Resampling.BICUBIC
    interpolation = Image.Resampling(given.get("resample", resampling)).name.lower()
    size = given["size"]
    keeps_aspect = "shortest_edge" in size if isinstance(size, dict) else not is_vit
    resized = _square(size)
    crops = given.get("do_center_crop", not is_vit)
    own_side = _square(given["crop_size"]) if crops else resized
    if (
        not (given.get("do_resize", True) and given.get("do_rescale", True))
        or not math.isclose(given.get("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-4)
        or interpolation not in INTERPOLATIONS
        or own_side > resized
        or (keeps_aspect and not crops)
    ):
        raise repository.unsupported("preprocessing", "a resize, a square crop and a normalisation")
    normalises = given.get("do_normalize", True)
    side = side or own_side
    return ImageInputs(
        side=side,
        resized=round(resized * side / own_side),
        keeps_aspect=keeps_aspect,
        interpolation=interpolation,
        mean=given["image_mean"] if normalises else (0,),
        deviation=given["image_std"] if normalises else (1,),
    )


def _square(size: Any) -> int:
    sides = set(size.values()) if isinstance(size, dict) else {size}
    if len(sides) != 1:
        raise ValueError(f"the size {size} is not square")
    return int(sides.pop())


def _resize_positions(
    stored: Float[np.ndarray, "tokens width"], rows: int, columns: int
) -> Float[np.ndarray, "1+rows*columns width"]:
    """Returns the position embeddings for this grid of patches. The class token's comes first."""
    before = math.isqrt(len(stored) - 1)
    down, across = _bicubic(before, rows), _bicubic(before, columns)
    grid = stored[1:].reshape(before, before, -1)
    grid = np.einsum("ia,jb,abw->ijw", down, across, grid, optimize=True)
    return np.concatenate([stored[:1], grid.reshape(rows * columns, -1)], dtype=np.float32)


def _bicubic(before: int, after: int) -> Float[np.ndarray, "after before"]:
    """Returns the matrix of PyTorch's interpolation: with no antialiasing, and edges repeated."""
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(taps - centres)
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    far = _CUBIC * (distance - 1) * (distance - 2) ** 2
    sources = np.eye(before)[taps.clip(0, before - 1)]
    return np.einsum("at,atb->ab", np.where(distance <= 1, near, far), sources)
