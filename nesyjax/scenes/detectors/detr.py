"""Reads DETR as `transformers` stores it, and turns its outputs into probable objects."""

import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image
from scipy.special import logsumexp, softmax

from nesyjax.core.compiling import quick_jit
from nesyjax.errors import InputError
from nesyjax.features.pretrained.images import ImageInputs
from nesyjax.features.pretrained.pipeline import Weights
from nesyjax.features.pretrained.repository import Repository, Tensors
from nesyjax.features.pretrained.timm_resnet import RESNETS, resnet_variables
from nesyjax.features.pretrained.transformers import (
    dense_params,
    norm_params,
    read_processor,
    require_usual,
)
from nesyjax.nets.detr import STRIDE, Detr
from nesyjax.nets.transformer import TransformerConfig
from nesyjax.scenes.detectors.detections import Detections, Photograph, box_corners
from nesyjax.storage.arrays import Arrays, arrays_under

SIDE = 400  # pixels; DETR's own 800 finds smaller objects, in four times the time
# Images are padded to one of these shapes or to the longest, since each shape compiles once.
_USUAL_ASPECTS = (1, 4 / 3, 3 / 2)
_STRIP_STEPS = 3  # a panorama falls short of the side, and is padded to so many parts of it
_EPSILON = 1e-5  # PyTorch's default for LayerNorm
_FIXED = {"activation_function": "relu", "dilation": False, "position_embedding_type": "sine"}
_BACKBONE = "model.backbone.conv_encoder.model."
_ATTENTIONS = {"self": "self_attn", "cross": "encoder_attn"}
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "projection": "out_proj"}
# COCO reserves these ids, such as for "hat", but never annotated them, so DETR cannot find them.
_UNUSED_IN_COCO = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_ENDS_OF_COCO = {1: "person", 90: "toothbrush"}


class DetrNetwork:
    """A `DetectionNetwork` for a fixed list of categories."""

    def __init__(self, repository: Repository, side: int | None) -> None:
        config = repository.config
        require_usual(repository, _FIXED)
        given, self._inputs = read_processor(repository, Image.Resampling.BILINEAR)
        size = given["size"]
        if not isinstance(size, dict):  # as early releases wrote it
            size = {"shortest_edge": size, "longest_edge": given["max_size"]}
        self.name = repository.name
        self.side: int = side or min(SIDE, size["shortest_edge"])
        self._longest: int = self.side * size["longest_edge"] // size["shortest_edge"]
        if not 0 < self.side <= self._longest:
            raise ValueError(f"its images have the size {size}")
        self.category_ids: Mapping[str, int] = _read_categories(config["id2label"])
        # Training counted "no object" at this weight, which inflated the odds of every class.
        self._no_object_shift = -math.log(config["eos_coefficient"])
        self._module, variables = _read_network(repository)
        image = jax.ShapeDtypeStruct((1, STRIDE, STRIDE, 3), np.float32)
        present = jax.ShapeDtypeStruct(image.shape[:3], bool)
        self._weights = Weights(self._module, variables, image, present)

    def run(self, image: Photograph) -> Arrays:
        (height, width), canvas = self._geometry(*image.shape[:2])
        pixels, present = np.zeros((*canvas, 3), np.uint8), np.zeros(canvas, np.bool_)
        pixels[:height, :width] = self._inputs.stretch(image, height, width)
        present[:height, :width] = True
        variables = self._weights.on_device()
        return jax.device_get(_forward(self._module, self._inputs, variables, pixels, present))

    def raw_scores(self, outputs: Arrays, names: Sequence[str]) -> Float[np.ndarray, "boxes names"]:
        return softmax(outputs["logits"], axis=1)[:, self._columns(names)]

    def decode(self, outputs: Arrays, names: Sequence[str]) -> Detections:
        logits = outputs["logits"].astype(float)
        logits[:, -1] += self._no_object_shift
        named = logits[:, self._columns(names)]
        presence = np.exp(logsumexp(named, axis=1) - logsumexp(logits, axis=1))
        raw = self.raw_scores(outputs, names).max(axis=1)
        return Detections(presence, softmax(named, axis=1), box_corners(outputs["boxes"]), raw)

    def check_name(self, name: str) -> None:
        if name not in self.category_ids:
            near = difflib.get_close_matches(name, self.category_ids, 1)
            hint = f"did you mean {near[0]!r}? " if near else ""
            raise InputError(
                f"{self.name} knows no {name!r}; {hint}google/owlvit-base-patch32 takes any words"
            )

    def _geometry(self, height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns an image's size once resized, as `transformers` rounds it, and once padded."""
        short, long = sorted((height, width))
        exact = min(self.side, self._longest * short / long)
        size = max(round(exact), 1), int(exact * long / short)
        longs = [self.side * aspect for aspect in _USUAL_ASPECTS] + [self._longest]
        choices = (
            [math.ceil(self.side * (step + 1) / _STRIP_STEPS) for step in range(_STRIP_STEPS)],
            [STRIDE * math.ceil(each / STRIDE) for each in longs],
        )
        pairs = zip(size, choices, strict=True)
        canvas = tuple(min(each for each in own if each >= length) for length, own in pairs)
        return (size[::-1], canvas[::-1]) if height > width else (size, canvas)

    def _columns(self, names: Sequence[str]) -> list[int]:
        return [self.category_ids[name] for name in names]


def _apply(
    module: nn.Module,
    inputs: ImageInputs,
    variables: Any,
    pixels: UInt8[Array, "height width 3"],
    present: Array,
) -> dict[str, Array]:
    with jax.default_matmul_precision("highest"):
        image = jnp.where(present[..., None], inputs.finish(pixels), 0)
        outputs: Any = module.apply(variables, image[None], present[None])
    return {name: batch[0] for name, batch in outputs.items()}


_forward = quick_jit(_apply, work="loop", static_argnums=(0, 1))


def _read_categories(labels: Mapping[str, str]) -> dict[str, int]:
    names = {int(number): str(name) for number, name in labels.items()}
    if sorted(names) != list(range(len(names))):
        raise ValueError("its id2label does not count from 0")
    unused = _UNUSED_IN_COCO if _ENDS_OF_COCO.items() <= names.items() else ()
    return {name: n for n, name in sorted(names.items()) if n not in unused and name != "N/A"}


def _read_network(repository: Repository) -> tuple[Detr, dict[str, Any]]:
    config = repository.config
    kind = config.get("backbone") or (config.get("backbone_config") or {}).get("backbone")
    if kind not in RESNETS or config.get("use_timm_backbone") is False:
        raise repository.unsupported("backbone", f"timm's {', '.join(RESNETS)}")
    tensors = repository.tensors()
    backbone, variables = resnet_variables(kind, arrays_under(_BACKBONE, tensors))
    projection = tensors["model.input_projection.weight"][:, :, 0, 0].T
    params = {
        "backbone": variables["params"],
        "projection": {"kernel": projection, "bias": tensors["model.input_projection.bias"]},
        "queries": tensors["model.query_position_embeddings.weight"],
        "norm": norm_params(tensors, "model.decoder.layernorm"),
        "classes": dense_params(tensors, "class_labels_classifier"),
        **{f"box_{n}": dense_params(tensors, f"bbox_predictor.layers.{n}") for n in range(3)},
    }
    stacks = []
    for stack, attentions in (("encoder", ["self"]), ("decoder", ["self", "cross"])):
        sizes = (config[f"{stack}_{size}"] for size in ("layers", "attention_heads", "ffn_dim"))
        depth, heads, hidden = sizes
        stacks.append(
            TransformerConfig(config["d_model"], depth, heads, hidden, _EPSILON, activation="relu")
        )
        for index in range(depth):
            at = f"model.{stack}.layers.{index}"
            params[f"{stack}_{index}"] = _layer_params(tensors, at, attentions)
    module = Detr(backbone, stacks[0], stacks[1], config["num_queries"], len(config["id2label"]))
    return module, {"params": params, "batch_stats": {"backbone": variables["batch_stats"]}}


def _layer_params(tensors: Tensors, at: str, attentions: list[str]) -> dict[str, Any]:
    params = {
        "expand": dense_params(tensors, f"{at}.fc1"),
        "contract": dense_params(tensors, f"{at}.fc2"),
        "mlp_norm": norm_params(tensors, f"{at}.final_layer_norm"),
    }
    for name in attentions:
        stored = f"{at}.{_ATTENTIONS[name]}"
        params[f"{name}_norm"] = norm_params(tensors, f"{stored}_layer_norm")
        for ours, theirs in _PROJECTIONS.items():
            params[f"{name}_{ours}"] = dense_params(tensors, f"{stored}.{theirs}")
    return params
