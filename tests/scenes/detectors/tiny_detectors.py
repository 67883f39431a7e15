"""A tiny random DETR and OWL-ViT in the files of transformers, and NumPy references for them.

The references read the stored names and layouts, for one image with no padding, in float64.
"""

import string

import numpy as np
from PIL import Image
from scipy.special import erf, expit, softmax

from tests.features.pretrained import tiny
from tests.features.pretrained.tiny import DEVIATION, HEADS, MEAN, WIDTH, _layer

SIDE, LONGEST, QUERIES, PATCH, TOKENS = 48, 80, 12, 16, 24
LABELS = ["N/A", "cat", "dog", "teddy bear"]
NO_OBJECT_WEIGHT = 0.5
BACKBONE = "model.backbone.conv_encoder.model."
LETTERS = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
PIECES = [*LETTERS, "ca", "<|startoftext|>", "<|endoftext|>"]
_PROCESSOR = {"image_mean": MEAN, "image_std": DEVIATION}


def _block_shapes(at, attentions, norms, mlp):
    shapes = _layer(f"{at}.{mlp}fc1", 2 * WIDTH, WIDTH) | _layer(f"{at}.{mlp}fc2", WIDTH, 2 * WIDTH)
    for name in (f"{each}.{part}_proj" for each in attentions for part in ("q", "k", "v", "out")):
        shapes |= _layer(f"{at}.{name}", WIDTH, WIDTH)
    for name in norms:
        shapes |= _layer(f"{at}.{name}", WIDTH)
    return shapes


def write_detr(folder, seed=0):
    config = {"model_type": "detr", "backbone": "resnet18", "d_model": WIDTH}
    config |= {"num_queries": QUERIES, "eos_coefficient": NO_OBJECT_WEIGHT}
    config["id2label"] = dict(enumerate(LABELS))
    shapes = {BACKBONE + name: shape for name, shape in tiny._resnet("resnet18")[1].items()}
    for stack, names in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        sizes = {"layers": 1, "attention_heads": HEADS, "ffn_dim": 2 * WIDTH}
        config |= {f"{stack}_{name}": size for name, size in sizes.items()}
        norms = [f"{name}_layer_norm" for name in (*names, "final")]
        shapes |= _block_shapes(f"model.{stack}.layers.0", names, norms, "")
    shapes |= _layer("model.input_projection", WIDTH, 7, 1, 1)
    shapes |= _layer("model.decoder.layernorm", WIDTH)
    shapes |= _layer("class_labels_classifier", len(LABELS) + 1, WIDTH)
    shapes["model.query_position_embeddings.weight"] = QUERIES, WIDTH
    for index, outputs in enumerate((WIDTH, WIDTH, 4)):
        shapes |= _layer(f"bbox_predictor.layers.{index}", outputs, WIDTH)
    processor = _PROCESSOR | {"size": {"shortest_edge": SIDE, "longest_edge": LONGEST}}
    files = {"config.json": config, "preprocessor_config.json": processor}
    return tiny.write_files(folder, files, shapes, seed)


def write_owl(folder, seed=0):
    tower = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": HEADS}
    tower |= {"intermediate_size": 2 * WIDTH, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}
    config = {
        "model_type": "owlvit",
        "projection_dim": WIDTH,
        "vision_config": tower | {"image_size": SIDE, "patch_size": PATCH},
        "text_config": tower | {"max_position_embeddings": TOKENS, "vocab_size": len(PIECES)},
    }
    vision, text = "owlvit.vision_model", "owlvit.text_model"
    shapes = {
        f"{vision}.embeddings.class_embedding": (WIDTH,),
        f"{vision}.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        f"{vision}.embeddings.position_embedding.weight": (1 + (SIDE // PATCH) ** 2, WIDTH),
        f"{text}.embeddings.token_embedding.weight": (len(PIECES), WIDTH),
        f"{text}.embeddings.position_embedding.weight": (TOKENS, WIDTH),
        "owlvit.text_projection.weight": (WIDTH, WIDTH),
    }
    for at in (f"{vision}.encoder.layers.0", f"{text}.encoder.layers.0"):
        shapes |= _block_shapes(at, ["self_attn"], ["layer_norm1", "layer_norm2"], "mlp.")
    for name in (f"{vision}.pre_layernorm", f"{vision}.post_layernorm", "layer_norm"):
        shapes |= _layer(name, WIDTH)
    shapes |= _layer(f"{text}.final_layer_norm", WIDTH)
    for name, outputs in {"dense0": WIDTH, "logit_shift": 1, "logit_scale": 1}.items():
        shapes |= _layer(f"class_head.{name}", outputs, WIDTH)
    for index, outputs in enumerate((WIDTH, WIDTH, 4)):
        shapes |= _layer(f"box_head.dense{index}", outputs, WIDTH)
    files = {"config.json": config, "preprocessor_config.json": _PROCESSOR}
    files["vocab.json"] = {piece: number for number, piece in enumerate(PIECES)}
    files["merges.txt"] = "#version: 0.2\nc a\n"
    return tiny.write_files(folder, files, shapes, seed)


def _pixels(image, size, resampling):
    return (np.asarray(Image.fromarray(image).resize(size, resampling)) / 255 - MEAN) / DEVIATION


def _dense(w, name, x):
    return x @ w[f"{name}.weight"].reshape(-1, x.shape[-1]).T + w[f"{name}.bias"]


def _norm(w, name, x):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def _attend(w, at, *inputs, mask=0):
    parts = (_dense(w, f"{at}.{name}_proj", x) for name, x in zip("qkv", inputs, strict=True))
    heads = zip(*(np.hsplit(each, HEADS) for each in parts), strict=True)
    found = [softmax(q @ k.T / np.sqrt(WIDTH / HEADS) + mask, axis=1) @ v for q, k, v in heads]
    return _dense(w, f"{at}.out_proj", np.hstack(found))


def detr(w, image, size):
    """Returns the boxes and the logits, for the image at `size`, which is (width, height)."""
    body = {name.removeprefix(BACKBONE): w[name] for name in w if name.startswith(BACKBONE)}
    cells = tiny.resnet_map(body, _pixels(image, size, Image.Resampling.BILINEAR))
    rows, columns = cells.shape[:2]
    waves = [(np.sin, 1), (np.cos, 1), (np.sin, 100), (np.cos, 100)]
    turns = [((y + 1) / rows, (x + 1) / columns) for y, x in np.ndindex(rows, columns)]
    places = np.array([[f(2 * np.pi * t / n) for t in own for f, n in waves] for own in turns])

    def attend(at, x, *inputs):
        return _norm(w, f"{at}_layer_norm", x + _attend(w, at, *inputs))

    def mlp(at, x):
        x = x + _dense(w, f"{at}.fc2", _dense(w, f"{at}.fc1", x).clip(0))
        return _norm(w, f"{at}.final_layer_norm", x)

    x, at = _dense(w, "model.input_projection", np.vstack(cells)), "model.encoder.layers.0"
    memory = mlp(at, attend(f"{at}.self_attn", x, x + places, x + places, x))
    queries, at = w["model.query_position_embeddings.weight"], "model.decoder.layers.0"
    x = attend(f"{at}.self_attn", 0, queries, queries, 0 * queries)
    x = mlp(at, attend(f"{at}.encoder_attn", x, x + queries, memory + places, memory))
    boxes = x = _norm(w, "model.decoder.layernorm", x)
    for index in range(3):
        boxes = _dense(w, f"bbox_predictor.layers.{index}", boxes.clip(0) if index else boxes)
    return expit(boxes), _dense(w, "class_labels_classifier", x)


def owl(w, image, pieces):
    """Returns the boxes, and their scores for the text of these pieces."""

    def block(tower, x, mask=0):
        at = f"{tower}.encoder.layers.0"
        x = x + _attend(w, f"{at}.self_attn", *[_norm(w, f"{at}.layer_norm1", x)] * 3, mask=mask)
        hidden = _dense(w, f"{at}.mlp.fc1", _norm(w, f"{at}.layer_norm2", x))
        return x + _dense(w, f"{at}.mlp.fc2", hidden * expit(1.702 * hidden))

    at, ids = "owlvit.text_model", [-2, *map(PIECES.index, pieces), -1]
    x = w[f"{at}.embeddings.token_embedding.weight"][ids]
    x = x + w[f"{at}.embeddings.position_embedding.weight"][: len(ids)]
    x = block(at, x, np.triu(np.full((len(ids),) * 2, -np.inf), 1))
    text = w["owlvit.text_projection.weight"] @ _norm(w, f"{at}.final_layer_norm", x[-1])

    at, x = "owlvit.vision_model", _pixels(image, (SIDE, SIDE), Image.Resampling.BICUBIC)
    x = np.vstack(tiny._convolve(x, w[f"{at}.embeddings.patch_embedding.weight"], PATCH, 0))
    x = np.vstack([w[f"{at}.embeddings.class_embedding"], x])
    x = _norm(w, f"{at}.pre_layernorm", x + w[f"{at}.embeddings.position_embedding.weight"])
    x = _norm(w, f"{at}.post_layernorm", block(at, x))
    boxes = x = _norm(w, "layer_norm", x[1:] * x[0])
    for index in range(3):
        hidden = boxes * (1 + erf(boxes / np.sqrt(2))) / 2 if index else boxes
        boxes = _dense(w, f"box_head.dense{index}", hidden)
    count = SIDE // PATCH
    priors = np.array([[j + 1, i + 1, 1, 1] for i, j in np.ndindex(count, count)]) / count
    boxes = expit(boxes + np.log(priors + 1e-4) - np.log(1 - priors + 1e-4))
    own, shift, scale = (
        _dense(w, f"class_head.{name}", x) for name in ("dense0", "logit_shift", "logit_scale")
    )
    cosines = own @ text / np.linalg.norm(own, axis=1) / np.linalg.norm(text)
    return boxes, expit((cosines[:, None] + shift) * np.where(scale > 0, scale + 1, np.exp(scale)))
