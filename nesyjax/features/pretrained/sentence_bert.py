"""Reads a BERT sentence encoder, as sentence-transformers stores it."""

from pathlib import PurePosixPath
from typing import Any

from nesyjax.errors import InputError
from nesyjax.features.pretrained.blocks import block_params, body_tensors, norm, transformer_config
from nesyjax.features.pretrained.pipeline import Pipeline
from nesyjax.features.pretrained.repository import Repository
from nesyjax.features.pretrained.texts import TextInputs
from nesyjax.nets.transformer import POOLINGS, SentenceTransformer

_MODULES = ["Transformer", "Pooling", "Normalize"]  # the last is optional


def read_bert(repository: Repository, side: int | None) -> Pipeline:
    if side is not None:
        raise InputError(f"side is for images, and {repository.name} takes text")
    config = transformer_config(repository)
    pooling, normalise = _head(repository)
    inputs = _inputs(repository)
    tensors = body_tensors(repository)
    words = tensors["embeddings.word_embeddings.weight"]
    if inputs.vocabulary > len(words):
        raise ValueError(f"it has {inputs.vocabulary} tokens, but {len(words)} embeddings")
    positions = tensors["embeddings.position_embeddings.weight"]
    params = {
        "words": {"embedding": words},
        # A single text is all of the first token type.
        "positions": positions + tensors["embeddings.token_type_embeddings.weight"][0],
        "norm": norm(tensors, "embeddings.LayerNorm"),
        **block_params("bert", config, tensors),
    }
    longest = repository.config["max_position_embeddings"]
    module = SentenceTransformer(config, len(words), longest, pooling, normalise)
    return Pipeline(inputs, module, {"params": params})


def _head(repository: Repository) -> tuple[str, bool]:
    """Returns the pooling, and whether to normalise. A bare BERT gets the mean of its tokens."""
    modules = repository.json("modules.json", default=[])
    if not modules:
        return "mean", False
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (_MODULES, _MODULES[:-1]) or modules[0]["path"]:
        raise repository.unsupported(f"architecture, {' + '.join(kinds)}", " + ".join(_MODULES))
    folder = PurePosixPath(modules[1]["path"]).name
    modes = _pooling_modes(repository.json(f"{folder}/config.json"))
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise repository.unsupported(f"pooling, {' + '.join(modes)}", ", ".join(POOLINGS))
    return modes[0], kinds == _MODULES


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Reads the pooling modes, which newer files name and older ones flag."""
    prefix = "pooling_mode_"
    flagged = [
        name.removeprefix(prefix) for name in config if name.startswith(prefix) and config[name]
    ]
    named = config.get("pooling_mode", flagged)
    modes = [named] if isinstance(named, str) else named
    return [mode.removesuffix("_tokens").removesuffix("_token") for mode in modes]


def _inputs(repository: Repository) -> TextInputs:
    given = repository.json("sentence_bert_config.json", default={})
    positions = repository.config["max_position_embeddings"]
    longest = given.get("max_seq_length")
    if longest is None:
        tokenizer = repository.json("tokenizer_config.json", default={})
        longest = tokenizer.get("model_max_length", positions)
    lower_case = given.get("do_lower_case", False)
    return TextInputs(repository.json("tokenizer.json"), min(longest, positions), lower_case)
