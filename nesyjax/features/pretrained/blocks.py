"""Reads a stack of transformer blocks from the configuration and weights of `transformers`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nesyjax.features.pretrained.repository import Repository, Tensors
from nesyjax.nets.transformer import TransformerConfig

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


def transformer_config(repository: Repository) -> TransformerConfig:
    config = repository.config
    for name, usual in _FIXED.items():
        if config.get(name, usual) != usual:
            raise repository.unsupported(f"architecture, with {name} {config[name]}", f"{usual}")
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


def body_tensors(repository: Repository) -> Tensors:
    """Reads the weights, without a head's prefix or early checkpoints' names for LayerNorm's."""
    prefix = f"{repository.config['model_type']}."
    return {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in repository.tensors().items()
    }


def block_params(kind: str, config: TransformerConfig, tensors: Tensors) -> dict[str, Any]:
    attention = "attention.self" if kind == "bert" else "attention.attention"

    def block(at: str) -> dict[str, Any]:
        parts = [_dense(tensors, f"{at}.{attention}.{name}") for name in ("query", "key", "value")]
        scales = _SCALES if config.layer_scale else {}
        return {
            "qkv": {name: np.concatenate([p[name] for p in parts], axis=-1) for name in parts[0]},
            "projection": _dense(tensors, f"{at}.attention.output.dense"),
            **{ours: _dense(tensors, f"{at}.{name}") for ours, name in _LAYERS[kind].items()},
            **{ours: norm(tensors, f"{at}.{name}") for ours, name in _NORMS[kind].items()},
            **{ours: tensors[f"{at}.{name}"] for ours, name in scales.items()},
        }

    return {f"block_{index}": block(f"encoder.layer.{index}") for index in range(config.depth)}


def norm(tensors: Mapping[str, np.ndarray], name: str) -> Tensors:
    return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}


def _dense(tensors: Tensors, name: str) -> Tensors:
    return {"kernel": tensors[f"{name}.weight"].T, "bias": tensors[f"{name}.bias"]}
