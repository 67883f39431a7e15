"""Tiny random models in the files of timm and transformers, and NumPy references for them.

The references read the stored names and layouts, one example at a time, in float64.
"""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

WIDTH, HEADS, DEPTH, PATCH, SIDE, LONGEST = 8, 2, 2, 4, 12, 10
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
EPSILON = 1e-3
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "red", "green", "blue", "fox", "##es"]
# The names of a block's attention, its two norms and its MLP's two layers.
PARTS = {
    "vit": "attention layernorm_before layernorm_after intermediate.dense output.dense",
    "dinov2": "attention norm1 norm2 mlp.fc1 mlp.fc2",
    "bert": "self attention.output.LayerNorm output.LayerNorm intermediate.dense output.dense",
}


def images(count, shape=(14, 19, 3), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def edit(folder, file="config.json", **changes):
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))


def write_model(folder, kind, seed=0):
    files, shapes = _resnet(kind) if kind.startswith("resnet") else _transformer(kind)
    return write_files(folder, files, shapes, seed)


def write_files(folder, files, shapes, seed=0):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    rng = np.random.default_rng(seed)

    def random(name, shape):
        if len(shape) == 1 and name.endswith(("weight", "running_var")):
            return rng.uniform(0.5, 1.5, shape)
        fan_in = np.prod(shape[1:]) if len(shape) > 1 else 10
        return rng.normal(size=shape) / np.sqrt(fan_in)

    tensors = {name: random(name, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    files = {name: f"model-{1 + index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "model.safetensors").unlink()
    return folder


def _layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _transformer(kind):
    config = {"model_type": kind, "hidden_size": WIDTH, "num_hidden_layers": DEPTH}
    config |= {"num_attention_heads": HEADS, "layer_norm_eps": EPSILON, "patch_size": PATCH}
    config |= {"mlp_ratio": 2, "intermediate_size": 2 * WIDTH, "max_position_embeddings": 16}
    attention, first, second, expand, contract = PARTS[kind].split()
    shapes = {}
    for at in (f"encoder.layer.{index}" for index in range(DEPTH)):
        for name in (f"{attention}.query", f"{attention}.key", f"{attention}.value"):
            shapes |= _layer(f"{at}.attention.{name}", WIDTH, WIDTH)
        shapes |= _layer(f"{at}.attention.output.dense", WIDTH, WIDTH)
        shapes |= _layer(f"{at}.{first}", WIDTH) | _layer(f"{at}.{second}", WIDTH)
        shapes |= _layer(f"{at}.{expand}", 2 * WIDTH, WIDTH)
        shapes |= _layer(f"{at}.{contract}", WIDTH, 2 * WIDTH)
        if kind == "dinov2":
            shapes |= {f"{at}.layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)}
    if kind == "bert":
        for name, rows in (("word", len(WORDS)), ("position", 16), ("token_type", 2)):
            shapes[f"embeddings.{name}_embeddings.weight"] = (rows, WIDTH)
        shapes |= _layer("embeddings.LayerNorm", WIDTH)
        return {"config.json": config, **_sentence_files()}, shapes
    shapes |= _layer("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    shapes |= _layer("layernorm", WIDTH) | {"embeddings.cls_token": (1, 1, WIDTH)}
    shapes["embeddings.position_embeddings"] = (1, 1 + (SIDE // PATCH) ** 2, WIDTH)
    processor = {"image_mean": MEAN, "image_std": DEVIATION, "size": SIDE}
    if kind == "dinov2":
        processor |= {"size": {"shortest_edge": 18}, "crop_size": {"height": SIDE, "width": SIDE}}
    else:  # stored under a classifier, as Google's is
        shapes = {f"vit.{name}": shape for name, shape in shapes.items()}
    return {"config.json": config, "preprocessor_config.json": processor}, shapes


def _sentence_files():
    pieces = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    pieces |= {"max_input_chars_per_word": 100, "vocab": {w: i for i, w in enumerate(WORDS)}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": pieces,
    }
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    return {
        "tokenizer.json": tokenizer,
        "modules.json": [{"type": f"models.{n}", "path": path} for n, path in modules.items()],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": LONGEST},
    }


def _resnet(kind):
    def conv_norm(conv, norm, outputs, inputs, side):
        fields = ("weight", "bias", "running_mean", "running_var")
        norms = {f"{norm}.{field}": (outputs,) for field in fields}
        return {f"{conv}.weight": (outputs, inputs, side, side), **norms}

    channels = 4
    shapes = conv_norm("conv1", "bn1", channels, 3, 7)
    for stage, blocks in enumerate((2, 2, 2, 2) if kind == "resnet18" else (3, 4, 6, 3)):
        width = 4 + stage
        layers = (
            [(width, 3)] * 2 if kind == "resnet18" else [(width, 1), (width, 3), (4 * width, 1)]
        )
        for at in (f"layer{stage + 1}.{block}" for block in range(blocks)):
            if layers[-1][0] != channels:
                names = (f"{at}.downsample.0", f"{at}.downsample.1")
                shapes |= conv_norm(*names, layers[-1][0], channels, 1)
            for n, (outputs, side) in enumerate(layers, 1):
                shapes |= conv_norm(f"{at}.conv{n}", f"{at}.bn{n}", outputs, channels, side)
                channels = outputs
    settings = {"input_size": [3, 40, 40], "crop_pct": 0.8, "interpolation": "bicubic"}
    settings |= {"mean": MEAN, "std": DEVIATION}
    return {"config.json": {"architecture": kind, "pretrained_cfg": settings}}, shapes


def weights(folder):
    stored = load_file(folder / "model.safetensors")
    return {name.removeprefix("vit."): tensor.astype(float) for name, tensor in stored.items()}


def normalised(image, size, corner, side, resampling):
    """Resized whole to `size`, and cropped at `corner`; both are (x, y)."""
    resized = np.asarray(Image.fromarray(image).resize(size, resampling))
    return (resized[corner[1] :, corner[0] :][:side, :side] / 255 - MEAN) / DEVIATION


def _convolve(x, kernel, stride, padding):
    x = np.pad(x, ((padding, padding), (padding, padding), (0, 0)))
    windows = sliding_window_view(x, kernel.shape[2:], (0, 1))[::stride, ::stride]
    return np.einsum("yxcij,ocij->yxo", windows, kernel)


def resnet(w, x):
    return resnet_map(w, x).mean(axis=(0, 1))


def resnet_map(w, x):
    def conv_norm(x, conv, norm, stride):
        kernel = w[f"{conv}.weight"]
        x = _convolve(x, kernel, stride, kernel.shape[2] // 2) - w[f"{norm}.running_mean"]
        return (
            x / np.sqrt(w[f"{norm}.running_var"] + 1e-5) * w[f"{norm}.weight"] + w[f"{norm}.bias"]
        )

    x = np.pad(conv_norm(x, "conv1", "bn1", 2).clip(0), ((1, 1), (1, 1), (0, 0)))
    x = sliding_window_view(x, (3, 3), (0, 1))[::2, ::2].max(axis=(3, 4))
    for at in sorted({name[:8] for name in w if name.startswith("layer")}):
        stride = 2 if at.endswith(".0") and at != "layer1.0" else 1
        strides = (1, stride, 1) if f"{at}.conv3.weight" in w else (stride, 1)
        y = x
        for n, each in enumerate(strides, 1):
            y = conv_norm(y.clip(0), f"{at}.conv{n}", f"{at}.bn{n}", each)
        if f"{at}.downsample.0.weight" in w:
            x = conv_norm(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = (x + y).clip(0)
    return x


def _norm(w, name, x):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def _block(w, kind, at, x):
    attention, first, second, expand, contract = PARTS[kind].split()

    def dense(name, x):
        return x @ w[f"{at}.{name}.weight"].T + w[f"{at}.{name}.bias"]

    def attend(x):
        names = (f"attention.{attention}.{name}" for name in ("query", "key", "value"))
        heads = zip(*(np.hsplit(dense(name, x), HEADS) for name in names), strict=True)
        found = [softmax(q @ k.T / np.sqrt(WIDTH / HEADS), axis=1) @ v for q, k, v in heads]
        return dense("attention.output.dense", np.hstack(found))

    def mlp(x):
        x = dense(expand, x)
        return dense(contract, x * (1 + erf(x / np.sqrt(2))) / 2)

    for n, (norm, branch) in enumerate([(first, attend), (second, mlp)], 1):
        if kind == "bert":
            x = _norm(w, f"{at}.{norm}", x + branch(x))
        else:
            scale = w.get(f"{at}.layer_scale{n}.lambda1", 1)
            x = x + scale * branch(_norm(w, f"{at}.{norm}", x))
    return x


def vit(w, kind, x, resizing=None):
    """`resizing` is a matrix from one axis of the stored grid of positions to that of `x`."""
    name = "embeddings.patch_embeddings.projection"
    x = _convolve(x, w[f"{name}.weight"], PATCH, 0).reshape(-1, WIDTH) + w[f"{name}.bias"]
    first, rest = np.vsplit(w["embeddings.position_embeddings"][0], [1])
    rest = rest if resizing is None else np.kron(resizing, resizing) @ rest
    x = np.vstack([w["embeddings.cls_token"][0] + first, x + rest])
    for index in range(DEPTH):
        x = _block(w, kind, f"encoder.layer.{index}", x)
    return _norm(w, "layernorm", x)[0]


def bert(w, pieces):
    """Each token's output."""
    ids = [WORDS.index(piece) for piece in ["[CLS]", *pieces, "[SEP]"]]
    x = w["embeddings.word_embeddings.weight"][ids]
    x = x + w["embeddings.position_embeddings.weight"][: len(ids)]
    x = _norm(w, "embeddings.LayerNorm", x + w["embeddings.token_type_embeddings.weight"][0])
    for index in range(DEPTH):
        x = _block(w, "bert", f"encoder.layer.{index}", x)
    return x
