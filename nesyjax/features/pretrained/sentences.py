"""Reads what sentence-transformers puts around a network: tokenizer, prompt, pooling and width."""

from pathlib import PurePosixPath
from typing import Any

from nesyjax.errors import require_count
from nesyjax.features.pretrained.repository import Repository
from nesyjax.features.pretrained.texts import TextInputs
from nesyjax.nets.transformer import POOLINGS

_MODULES = ["Transformer", "Pooling", "Normalize"]  # the last is optional
_TOKENIZER_OPTIONS = "tokenizer_config.json"
# These classes of `transformers` follow their options, whatever `tokenizer.json` says.
_BERT_TOKENIZERS = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MPNetTokenizer")


def read_sentence_model(
    repository: Repository, outputs: int
) -> tuple[TextInputs, dict[str, Any], int]:
    """Returns the inputs, `SentenceTransformer`'s arguments for pooling, and the width to keep."""
    modules = repository.json("modules.json", default=[])
    if not modules:  # a bare BERT gets the mean of its tokens
        return _read_inputs(repository, ""), {}, outputs
    given = repository.read_overrides("config_sentence_transformers.json")
    name, width = given.get("default_prompt_name"), given.get("truncate_dim")
    prompt = "" if name is None else given["prompts"][name] or ""
    prompt = repository.override("prompt", "", prompt)
    width = outputs if width is None else width
    require_count(f"{repository.name}'s truncate_dim", width)
    inputs = _read_inputs(repository, prompt)
    pooling = _read_pooling(repository, modules, inputs)
    return inputs, pooling, repository.override("width", outputs, min(width, outputs))


def _read_pooling(repository: Repository, modules: Any, inputs: TextInputs) -> dict[str, Any]:
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (_MODULES, _MODULES[:-1]) or modules[0]["path"]:
        raise repository.unsupported(f"architecture, {' + '.join(kinds)}", " + ".join(_MODULES))
    given = repository.json(f"{PurePosixPath(modules[1]['path']).name}/config.json")
    modes = _pooling_modes(given)
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise repository.unsupported(f"pooling, {' + '.join(modes)}", ", ".join(POOLINGS))
    unpooled = inputs.opening if inputs.prompt and not given.get("include_prompt", True) else 0
    if unpooled and modes[0] == "cls":  # releases of sentence-transformers take different tokens
        raise repository.unsupported("pooling, cls without its prompt", "cls with include_prompt")
    return {"pooling": modes[0], "normalise": kinds == _MODULES, "unpooled": unpooled}


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Reads the pooling modes, which newer files name and older ones flag."""
    prefix = "pooling_mode_"
    flagged = [
        name.removeprefix(prefix) for name in config if name.startswith(prefix) and config[name]
    ]
    named = config.get("pooling_mode", flagged)
    modes = [named] if isinstance(named, str) else named
    return [mode.removesuffix("_tokens").removesuffix("_token") for mode in modes]


def _read_inputs(repository: Repository, prompt: str) -> TextInputs:
    given = repository.json("sentence_bert_config.json", default={})
    positions = repository.config["max_position_embeddings"]
    longest = given.get("max_seq_length")
    if longest is None:
        longest = repository.json(_TOKENIZER_OPTIONS, default={}).get("model_max_length", positions)
    options = repository.read_overrides(_TOKENIZER_OPTIONS)
    tokenizer = repository.json("tokenizer.json")
    kind = options.get("tokenizer_class") or repository.config.get("tokenizer_class")
    is_bert = kind is None or kind.removesuffix("Fast") in _BERT_TOKENIZERS
    normalizer = tokenizer.get("normalizer") or {}
    if options and is_bert and normalizer.get("type") == "BertNormalizer":
        tokenizer["normalizer"] = _apply_options(repository, normalizer, options)
    lower_case = given.get("do_lower_case", False)
    inputs = TextInputs(tokenizer, min(longest, positions), lower_case, prompt)
    named = [*options.get("added_tokens_decoder", {}).items()]
    if is_bert and len(frame := inputs.prepare("")):
        special = {"cls_token": frame[0], "sep_token": frame[-1], "unk_token": inputs.unknown}
        named += [(number, options[role]) for role, number in special.items() if options.get(role)]
    for number, token in named:
        spelling = token if isinstance(token, str) else token["content"]
        if str(inputs.vocabulary.get(spelling)) != str(number):
            what = f"token in {_TOKENIZER_OPTIONS}, {spelling!r}"
            raise repository.unsupported(what, "those of tokenizer.json")
    return inputs


def _apply_options(repository: Repository, normalizer: Any, options: dict[str, Any]) -> Any:
    """Returns the normalizer of `tokenizer.json`, as the tokenizer's class would change it."""

    def spell_out(lowercase: bool, strip_accents: bool | None, chinese: bool) -> dict[str, Any]:
        strips = lowercase if strip_accents is None else strip_accents
        changes = {"lowercase": lowercase, "strip_accents": strips, "handle_chinese_chars": chinese}
        return normalizer | changes

    stored = spell_out(
        normalizer["lowercase"], normalizer.get("strip_accents"), normalizer["handle_chinese_chars"]
    )
    asked = spell_out(
        options.get("do_lower_case", True),
        options.get("strip_accents"),
        options.get("tokenize_chinese_chars", True),
    )
    return repository.override("normalizer", stored, asked)
