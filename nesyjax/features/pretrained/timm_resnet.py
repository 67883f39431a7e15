"""Reads a ResNet, as timm stores it."""

import math
from typing import Any

from flax.traverse_util import unflatten_dict

from nesyjax.features.pretrained.images import INTERPOLATIONS, ImageInputs
from nesyjax.features.pretrained.pipeline import Pipeline
from nesyjax.features.pretrained.repository import Repository, Tensors
from nesyjax.nets.resnet import ImageNetResNet

# Blocks in each stage, and whether they are bottlenecks.
RESNETS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}


def read_resnet(repository: Repository, side: int | None) -> Pipeline:
    config = repository.config
    if config.get("model_args") or config.get("global_pool", "avg") != "avg":
        raise repository.unsupported("architecture, with model_args or other pooling", "plain ones")
    inputs = _inputs(repository, side)
    return Pipeline(inputs, *resnet_variables(config["architecture"], repository.tensors()))


def resnet_variables(kind: str, tensors: Tensors) -> tuple[ImageNetResNet, dict[str, Any]]:
    """Returns the module for one of `RESNETS`, and its variables."""
    blocks, bottleneck = RESNETS[kind]
    widths = tuple(len(tensors[f"layer{stage + 1}.0.conv1.weight"]) for stage in range(len(blocks)))
    places = [f"layer{s + 1}.{block}" for s, count in enumerate(blocks) for block in range(count)]
    flat = _conv_norm(tensors, "stem", "conv1", "bn1")
    for index, at in enumerate(places):
        for layer in range(3 if bottleneck else 2):
            ours = f"block_{index}/layer_{layer}"
            flat |= _conv_norm(tensors, ours, f"{at}.conv{layer + 1}", f"{at}.bn{layer + 1}")
        if f"{at}.downsample.0.weight" in tensors:
            ours = f"block_{index}/shortcut"
            flat |= _conv_norm(tensors, ours, f"{at}.downsample.0", f"{at}.downsample.1")
    return ImageNetResNet(widths, blocks, bottleneck), unflatten_dict(flat, sep="/")


def _inputs(repository: Repository, side: int | None) -> ImageInputs:
    given = repository.config["pretrained_cfg"]
    colours, height, width = given["input_size"]
    mode = given.get("crop_mode", "center")
    if (
        (colours, height) != (3, width)
        or mode not in ("center", "squash")
        or given["interpolation"] not in INTERPOLATIONS
        or not 0 < given["crop_pct"] <= 1
    ):
        raise repository.unsupported("preprocessing", "a resize, a square crop and a normalisation")
    side = side or height
    return ImageInputs(
        side=side,
        resized=math.floor(side / given["crop_pct"]),
        keeps_aspect=mode == "center",
        interpolation=given["interpolation"],
        mean=given["mean"],
        deviation=given["std"],
        rounds_margin=True,
    )


def _conv_norm(tensors: Tensors, ours: str, conv: str, norm: str) -> dict[str, Any]:
    return {
        f"params/{ours}/conv/kernel": tensors[f"{conv}.weight"].transpose(2, 3, 1, 0),
        f"params/{ours}/norm/scale": tensors[f"{norm}.weight"],
        f"params/{ours}/norm/bias": tensors[f"{norm}.bias"],
        f"batch_stats/{ours}/norm/mean": tensors[f"{norm}.running_mean"],
        f"batch_stats/{ours}/norm/var": tensors[f"{norm}.running_var"],
    }
