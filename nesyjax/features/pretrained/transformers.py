"""Reads ViT, DINOv2 and BERT, as `transformers` and sentence-transformers store them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from nesyjax.errors import InputError
from nesyjax.features.pretrained.images import INTERPOLATIONS, ImageInputs
from nesyjax.features.pretrained.pipeline import Pipeline, TextPipeline
from nesyjax.features.pretrained.repository import Repository, Tensors
from nesyjax.features.pretrained.sentences import read_sentence_model
from nesyjax.nets.transformer import SentenceTransformer, TransformerConfig, VisionTransformer

_PREPROCESSING = "a resize, a square crop and a normalisation"
_CUBIC = -0.75  # the parameter of Keys' kernel in PyTorch; Pillow and JAX have -0.5
# For each `model_type`: our name for a block's part, and theirs.
_DENSE = {"expand": "intermediate.dense", "contract": "output.dense"}
_LAYERS = {
    "bert": _DENSE,
    "vit": _DENSE,
    "dinov2": {"expand": "mlp.fc1", "contract": "mlp.fc2"},
}
_NORMS = {
    "bert": {"attention_norm": "attention.output.LayerNorm", "mlp_norm": "output.LayerNorm"},
    "vit": {"attention_norm": "layernorm_before", "mlp_norm": "layernorm_after"},
    "dinov2": {"attention_norm": "norm1", "mlp_norm": "norm2"},
}
_SCALES = {"attention_scale": "layer_scale1.lambda1", "mlp_scale": "layer_scale2.lambda1"}
# Settings of which only the usual value is built.
_FIXED = {
    "hidden_act": "gelu",
    "is_decoder": False,
    "num_channels": 3,
    "position_embedding_type": "absolute",
    "qkv_bias": True,
    "use_swiglu_ffn": False,
}


def read_vit(repository: Repository, side: int | None) -> Pipeline:
    config, patch = _transformer_config(repository), repository.config["patch_size"]
    inputs = _image_inputs(repository, side)
    if inputs.side % patch:
        raise InputError(
            f"side must be a multiple of {patch}, the side of {repository.name}'s patches; "
            f"got {inputs.side}"
        )
    tensors = _body_tensors(repository)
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
        "norm": norm_params(tensors, "layernorm"),
        **_block_params(repository.config["model_type"], config, tensors),
    }
    return Pipeline(inputs, VisionTransformer(config, patch), {"params": params}, params_for)


def read_processor(
    repository: Repository, resampling: Image.Resampling
) -> tuple[dict[str, Any], ImageInputs]:
    """Returns an image processor's settings, and its filter and normalisation with no size yet."""
    given = repository.json("preprocessor_config.json")
    interpolation = Image.Resampling(given.get("resample", resampling)).name.lower()
    if (
        not (given.get("do_resize", True) and given.get("do_rescale", True))
        or not math.isclose(given.get("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-4)
        or interpolation not in INTERPOLATIONS
    ):
        raise repository.unsupported("preprocessing", _PREPROCESSING)
    normalises = given.get("do_normalize", True)
    return given, ImageInputs(
        side=0,
        resized=0,
        keeps_aspect=False,
        interpolation=interpolation,
        mean=given["image_mean"] if normalises else (0,),
        deviation=given["image_std"] if normalises else (1,),
    )


def _image_inputs(repository: Repository, side: int | None) -> ImageInputs:
    """Reads the preprocessing. What the file leaves out has that kind of model's defaults."""
    is_vit = repository.config["model_type"] == "vit"
    resampling = Image.Resampling.BILINEAR if is_vit else Image.Resampling.BICUBIC
    given, inputs = read_processor(repository, resampling)
    size = given["size"]
    keeps_aspect = "shortest_edge" in size if isinstance(size, dict) else not is_vit
    resized = _square(size)
    crops = given.get("do_center_crop", not is_vit)
    own_side = _square(given["crop_size"]) if crops else resized
    if own_side > resized or (keeps_aspect and not crops):
        raise repository.unsupported("preprocessing", _PREPROCESSING)
    side = side or own_side
    resized = round(resized * side / own_side)
    return dataclasses.replace(inputs, side=side, resized=resized, keeps_aspect=keeps_aspect)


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


def read_bert(repository: Repository, side: int | None) -> Pipeline:
    if side is not None:
        raise InputError(f"side is for images, and {repository.name} takes text")
    config = _transformer_config(repository)
    inputs, pooling, width = read_sentence_model(repository, config.width)
    tensors = _body_tensors(repository)
    words = tensors["embeddings.word_embeddings.weight"]
    if len(inputs.vocabulary) > len(words):
        raise ValueError(f"it has {len(inputs.vocabulary)} tokens, but {len(words)} embeddings")
    positions = tensors["embeddings.position_embeddings.weight"]
    params = {
        "words": {"embedding": words},
        # A single text is all of the first token type.
        "positions": positions + tensors["embeddings.token_type_embeddings.weight"][0],
        "norm": norm_params(tensors, "embeddings.LayerNorm"),
        **_block_params("bert", config, tensors),
    }
    longest = repository.config["max_position_embeddings"]
    module = SentenceTransformer(config, len(words), longest, **pooling)
    return TextPipeline(inputs, module, {"params": params}, width)


def require_usual(repository: Repository, fixed: Mapping[str, Any]) -> None:
    """Refuses a model in which one of these settings has another value."""
    config = repository.config
    for name, usual in fixed.items():
        if config.get(name, usual) != usual:
            raise repository.unsupported(f"architecture, with {name} {config[name]}", f"{usual}")


def _transformer_config(repository: Repository) -> TransformerConfig:
    require_usual(repository, _FIXED)
    config = repository.config
    kind, width = config["model_type"], config["hidden_size"]
    return TransformerConfig(
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        hidden=int(
            width * config["mlp_ratio"] if kind == "dinov2" else config["intermediate_size"]
        ),
        epsilon=float(config["layer_norm_eps"]),
        norm_first=kind != "bert",
        layer_scale=kind == "dinov2",
    )


def _body_tensors(repository: Repository) -> Tensors:
    """Reads the weights, without a head's prefix or early checkpoints' names for LayerNorm's."""
    prefix = f"{repository.config['model_type']}."
    return {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in repository.tensors().items()
    }


def _block_params(kind: str, config: TransformerConfig, tensors: Tensors) -> dict[str, Any]:
    attention = "attention.self" if kind == "bert" else "attention.attention"

    def block(at: str) -> dict[str, Any]:
        parts = [f"{at}.{attention}.{name}" for name in ("query", "key", "value")]
        scales = _SCALES if config.layer_scale else {}
        return {
            "qkv": joined_params(tensors, parts),
            "projection": dense_params(tensors, f"{at}.attention.output.dense"),
            **{ours: dense_params(tensors, f"{at}.{name}") for ours, name in _LAYERS[kind].items()},
            **{ours: norm_params(tensors, f"{at}.{name}") for ours, name in _NORMS[kind].items()},
            **{ours: tensors[f"{at}.{name}"] for ours, name in scales.items()},
        }

    return {f"block_{index}": block(f"encoder.layer.{index}") for index in range(config.depth)}


def joined_params(tensors: Tensors, names: list[str]) -> Tensors:
    """Returns one dense layer that has the outputs of all these."""
    parts = [dense_params(tensors, name) for name in names]
    return {name: np.concatenate([each[name] for each in parts], axis=-1) for name in parts[0]}


def norm_params(tensors: Mapping[str, np.ndarray], name: str) -> Tensors:
    return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}


def dense_params(tensors: Tensors, name: str) -> Tensors:
    return {"kernel": tensors[f"{name}.weight"].T, "bias": tensors[f"{name}.bias"]}
