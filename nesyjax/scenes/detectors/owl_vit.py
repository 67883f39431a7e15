"""Reads OWL-ViT as `transformers` stores it, and finds the objects that words name."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image
from scipy.special import expit, logit

from nesyjax.core.batching import resize
from nesyjax.errors import InputError
from nesyjax.features.pretrained.clip_tokens import read_clip_tokenizer
from nesyjax.features.pretrained.images import ImageInputs
from nesyjax.features.pretrained.pipeline import Weights
from nesyjax.features.pretrained.repository import Repository, Tensors
from nesyjax.features.pretrained.transformers import (
    dense_params,
    joined_params,
    norm_params,
    read_processor,
)
from nesyjax.nets.owl_vit import OwlImages, OwlTexts
from nesyjax.nets.transformer import ACTIVATIONS, TransformerConfig
from nesyjax.scenes.detectors.detections import Detections, Photograph, box_corners
from nesyjax.scenes.detectors.scores import intersection_over_union
from nesyjax.scenes.graphs.scenes import FAINTEST
from nesyjax.storage.arrays import Arrays

PROMPT = "a photo of a {}"  # on COCO it finds more than the bare name does
# Both come from COCO's training photographs and their commonest names. This raw score, which has
# the best F1 there, becomes a probability of 0.5. The slope is that of Platt scaling.
_EVEN_SCORE, _SLOPE = 0.12, 1.7
_SAME_OBJECT = 0.5  # boxes of one name that overlap more are duplicates
_HEADS = {"embeddings": "dense0", "shifts": "logit_shift", "scales": "logit_scale"}
_LAYERS = {"projection": "self_attn.out_proj", "expand": "mlp.fc1", "contract": "mlp.fc2"}
_NORMS = {"attention_norm": "layer_norm1", "mlp_norm": "layer_norm2"}


class OwlNetwork:
    """A `DetectionNetwork` for any words. Each name is found as if there were no others."""

    def __init__(self, repository: Repository, side: int | None) -> None:
        vision, text = (repository.config[f"{tower}_config"] for tower in ("vision", "text"))
        self.name = repository.name
        self.side: int = vision["image_size"]
        self.category_ids: Mapping[str, int] = {}
        if side not in (None, self.side):
            raise InputError(f"{self.name} takes only a side of {self.side}; got {side}")
        given, self._inputs = read_processor(repository, Image.Resampling.BICUBIC)
        if given.get("do_center_crop"):
            raise repository.unsupported("preprocessing", "a resize and a normalisation")
        self._tokens = read_clip_tokenizer(repository, text["max_position_embeddings"])
        tensors, embedding = repository.tensors(), repository.config["projection_dim"]

        config = _transformer_config(repository, vision, causal=False)
        self._images = OwlImages(config, vision["patch_size"], embedding)
        image = jax.ShapeDtypeStruct((1, self.side, self.side, 3), np.float32)
        self._image_weights = Weights(self._images, _image_variables(config, tensors), image)

        config = _transformer_config(repository, text, causal=True)
        if len(self._tokens.vocabulary) > text["vocab_size"]:
            raise ValueError("it has more tokens than embeddings")
        self._texts = OwlTexts(config, text["vocab_size"], embedding)
        tokens = np.zeros((1, self._tokens.longest), np.int32)
        variables = _text_variables(config, tensors)
        self._text_weights = Weights(self._texts, variables, tokens, tokens[:, 0])
        self._embedded: dict[str, np.ndarray] = {}

    def run(self, image: Photograph) -> Arrays:
        pixels = self._inputs.stretch(image, self.side, self.side)
        variables = self._image_weights.on_device()
        outputs = jax.device_get(_see(self._images, self._inputs, variables, pixels))
        # Half precision halves the cache, and moves no score by as much as 0.001.
        return outputs | {"embeddings": outputs["embeddings"].astype(np.float16)}

    def raw_scores(self, outputs: Arrays, names: Sequence[str]) -> Float[np.ndarray, "boxes names"]:
        return expit(self._logits(outputs, names))

    def decode(self, outputs: Arrays, names: Sequence[str]) -> Detections:
        logits, boxes = self._logits(outputs, names), box_corners(outputs["boxes"])
        presence = expit(_SLOPE * (logits - logit(_EVEN_SCORE)))
        kept = [_suppress_duplicates(boxes, each) for each in presence.T]
        rows, columns = np.concatenate(kept), np.repeat(range(len(names)), list(map(len, kept)))
        categories = columns[:, None] == np.arange(len(names))
        raw = expit(logits[rows, columns])
        return Detections(presence[rows, columns], categories, boxes[rows], raw)

    def check_name(self, name: str) -> None:
        if (spare := self._tokens.longest - len(self._tokenize(name))) < 0:
            raise InputError(f"the name {name!r} is {-spare} tokens too long for {self.name}")

    def _logits(self, outputs: Arrays, names: Sequence[str]) -> Float[np.ndarray, "boxes names"]:
        patches = outputs["embeddings"].astype(np.float32)
        # One product for each name, so that not even rounding depends on the other names.
        cosines = np.stack([patches @ self._embed(name) for name in names], axis=1)
        return (cosines.astype(float) + outputs["shifts"]) * outputs["scales"]

    def _tokenize(self, name: str) -> Int[np.ndarray, " tokens"]:
        return self._tokens.prepare(self._tokens.check(PROMPT.format(name)))

    def _embed(self, name: str) -> Float[np.ndarray, " embedding"]:
        if name not in self._embedded:
            tokens = self._tokenize(name)
            padded, variables = resize(tokens, self._tokens.longest), self._text_weights.on_device()
            found = _read(self._texts, variables, padded, np.int32(len(tokens) - 1))
            self._embedded[name] = np.asarray(found)
        return self._embedded[name]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _see(
    module: nn.Module, inputs: ImageInputs, variables: Any, pixels: UInt8[Array, "side side 3"]
) -> dict[str, Array]:
    with jax.default_matmul_precision("highest"):
        outputs: Any = module.apply(variables, inputs.finish(pixels[None]))
    return {name: batch[0] for name, batch in outputs.items()}


@functools.partial(jax.jit, static_argnums=0)
def _read(module: nn.Module, variables: Any, tokens: Int[Array, " tokens"], end: Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return module.apply(variables, tokens[None], end[None])[0]


def _suppress_duplicates(
    boxes: Float[np.ndarray, "boxes 4"], presence: Float[np.ndarray, " boxes"]
) -> Int[np.ndarray, " kept"]:
    """Returns the boxes that survive greedy non-maximum suppression."""
    order = np.argsort(-presence, kind="stable")[: (presence >= FAINTEST).sum()]
    same = intersection_over_union(boxes[None, order], boxes[None, order])[0] > _SAME_OBJECT
    kept: list[int] = []
    for index in range(len(order)):
        if not same[index, kept].any():
            kept.append(index)
    return order[kept]


def _transformer_config(repository: Repository, given: Any, causal: bool) -> TransformerConfig:
    if (activation := given["hidden_act"]) not in ACTIVATIONS:
        raise repository.unsupported(f"activation, {activation}", ", ".join(ACTIVATIONS))
    return TransformerConfig(
        width=given["hidden_size"],
        depth=given["num_hidden_layers"],
        heads=given["num_attention_heads"],
        hidden=given["intermediate_size"],
        epsilon=float(given["layer_norm_eps"]),
        activation=activation,
        causal=causal,
    )


def _image_variables(config: TransformerConfig, tensors: Tensors) -> dict[str, Any]:
    at = "owlvit.vision_model"
    kernel = tensors[f"{at}.embeddings.patch_embedding.weight"].transpose(2, 3, 1, 0)
    no_bias = np.zeros(config.width, np.float32)
    body = {
        "patches": {"kernel": kernel.reshape(-1, config.width), "bias": no_bias},
        "class_token": tensors[f"{at}.embeddings.class_embedding"],
        "positions": tensors[f"{at}.embeddings.position_embedding.weight"],
        "input_norm": norm_params(tensors, f"{at}.pre_layernorm"),
        "norm": norm_params(tensors, f"{at}.post_layernorm"),
        **_block_params(config, tensors, at),
    }
    heads = {ours: f"class_head.{theirs}" for ours, theirs in _HEADS.items()}
    heads |= {f"box_{n}": f"box_head.dense{n}" for n in range(3)}
    params = {ours: dense_params(tensors, theirs) for ours, theirs in heads.items()}
    return {"params": {"body": body, "norm": norm_params(tensors, "layer_norm"), **params}}


def _text_variables(config: TransformerConfig, tensors: Tensors) -> dict[str, Any]:
    at = "owlvit.text_model"
    params = {
        "words": {"embedding": tensors[f"{at}.embeddings.token_embedding.weight"]},
        "positions": tensors[f"{at}.embeddings.position_embedding.weight"],
        "norm": norm_params(tensors, f"{at}.final_layer_norm"),
        "embeddings": {"kernel": tensors["owlvit.text_projection.weight"].T},
        **_block_params(config, tensors, at),
    }
    return {"params": params}


def _block_params(config: TransformerConfig, tensors: Tensors, tower: str) -> dict[str, Any]:
    def block(at: str) -> dict[str, Any]:
        return {
            "qkv": joined_params(tensors, [f"{at}.self_attn.{part}_proj" for part in "qkv"]),
            **{ours: dense_params(tensors, f"{at}.{name}") for ours, name in _LAYERS.items()},
            **{ours: norm_params(tensors, f"{at}.{name}") for ours, name in _NORMS.items()},
        }

    return {f"block_{n}": block(f"{tower}.encoder.layers.{n}") for n in range(config.depth)}
