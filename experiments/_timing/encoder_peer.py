"""Encodes a file of work with PyTorch: `python encoder_peer.py WORK.npz RESULT.json`.

It runs in the peer's own environment, so it imports nothing from this project.
`experiments._timing.encoders` writes the file.
"""

import functools
import importlib.metadata
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

Encode = Callable[[list[Any], int], np.ndarray]  # from examples and a batch size

# The faster of these counts.
# A detector takes one image at a time, since padding a batch changes DETR's outputs.
_BATCH_SIZES = {"image": (4, 16), "text": (32, 128), "detector": (1,)}


def timm_encoder(name: str, side: int | None) -> Encode:
    import timm

    source = "local-dir" if os.path.isdir(name) else "hf-hub"
    model = timm.create_model(f"{source}:{name}", pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)  # the faster layout on a CPU
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(
        **config | ({"input_size": (3, side, side)} if side else {})
    )

    def encode(images: list[Image.Image]) -> torch.Tensor:
        x = torch.stack([transform(image) for image in images])
        return model(x.contiguous(memory_format=torch.channels_last))

    return functools.partial(in_batches, encode)


def transformers_encoder(name: str, side: int | None) -> Encode:
    import transformers

    model = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    is_vit = model.config.model_type == "vit"
    sizes: dict[str, Any] = {}
    if side and is_vit:
        sizes = {"size": {"height": side, "width": side}}
    elif side:
        shorter = round(side * processor.size["shortest_edge"] / processor.crop_size["height"])
        sizes = {"size": {"shortest_edge": shorter}, "crop_size": {"height": side, "width": side}}
    options = {"interpolate_pos_encoding": True} if is_vit else {}

    def encode(images: list[Image.Image]) -> torch.Tensor:
        x = processor(images, return_tensors="pt", **sizes)
        return model(**x, **options).last_hidden_state[:, 0]

    return functools.partial(in_batches, encode)


def sentence_encoder(name: str, side: None) -> Encode:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    return lambda texts, size: model.encode(texts, batch_size=size, show_progress_bar=False)


def detector(name: str, side: int, prompts: list[str]) -> Encode:
    """Gives each box's four numbers, and then its score for each class or prompt."""
    import transformers

    # Pillow resizes on both sides, since DETR's outputs move with the last bit of a pixel.
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    options: dict[str, Any] = {}
    if prompts:
        model = transformers.OwlViTForObjectDetection.from_pretrained(name).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokens = tokenizer(prompts, padding="max_length", return_tensors="pt")
        with torch.inference_mode():  # once, as on our side
            texts = model.owlvit.text_projection(model.owlvit.text_model(**tokens)[1])
            queries = torch.nn.functional.normalize(texts, dim=-1)
    else:
        model = transformers.DetrForObjectDetection.from_pretrained(name).eval()
        model = model.to(memory_format=torch.channels_last)  # the faster layout on a CPU
        longest = side * processor.size["longest_edge"] // processor.size["shortest_edge"]
        options["size"] = {"shortest_edge": side, "longest_edge": longest}

    def detect(images: list[Image.Image]) -> torch.Tensor:
        x = processor(images, return_tensors="pt", **options)
        if not prompts:
            found = model(**x)
            return torch.cat([found.pred_boxes, found.logits.softmax(-1)], dim=-1)
        maps = model.image_embedder(x.pixel_values)[0]
        patches = maps.flatten(1, 2)
        logits = model.class_predictor(patches, queries.expand(len(images), -1, -1))[0]
        return torch.cat([model.box_predictor(patches, maps), logits.sigmoid()], dim=-1)

    return functools.partial(in_batches, detect)


def in_batches(encode: Callable[[list[Any]], torch.Tensor], x: list[Any], size: int) -> np.ndarray:
    with torch.inference_mode():
        return torch.cat([encode(x[i : i + size]) for i in range(0, len(x), size)]).numpy()


def library_of(name: str, takes_text: bool) -> str:
    from transformers import PretrainedConfig

    if takes_text:
        return "sentence-transformers"
    return "timm" if "architecture" in PretrainedConfig.get_config_dict(name)[0] else "transformers"


_LOADERS: dict[str, Callable[..., Encode]] = {
    "timm": timm_encoder,
    "transformers": transformers_encoder,
    "sentence-transformers": sentence_encoder,
}


def main(work_path: str, result_path: str) -> None:
    torch.set_flush_denormal(True)  # as XLA does
    if hasattr(os, "sched_getaffinity"):
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    with np.load(work_path) as stored:
        settings = json.loads(stored["settings"].item())
        images = [stored[f"image{index}"] for index in range(len(stored) - 1)]
    examples = settings["texts"] or [Image.fromarray(image) for image in images]
    if "prompts" in settings:
        kind, library = "detector", "transformers"
        encode = detector(settings["name"], settings["side"], settings["prompts"])
    else:
        kind = "text" if settings["texts"] else "image"
        library = library_of(settings["name"], kind == "text")
        encode = _LOADERS[library](settings["name"], settings["side"])
    runs = []
    for size in _BATCH_SIZES[kind]:
        encode(examples[:size], size)  # warms up
        ends = time.perf_counter() + settings["seconds"]
        while (started := time.perf_counter()) < ends:
            cpu_started = time.process_time()
            features = encode(examples, size)
            times = {
                "seconds": time.perf_counter() - started,
                "cpu_seconds": time.process_time() - cpu_started,
            }
            runs.append(times | {"batch_size": size})
    versions = {name: importlib.metadata.version(name) for name in ("torch", library)}
    result = min(runs, key=lambda run: run["seconds"]) | {"versions": versions}
    Path(result_path).write_text(json.dumps(result | {"features": features.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
