"""Reads CLIP's tokenizer, which is byte-level BPE on lower-case words."""

from nesyjax.features.pretrained.repository import Repository
from nesyjax.features.pretrained.texts import TextInputs

_START, _END = "<|startoftext|>", "<|endoftext|>"
# CLIP's words: English contractions, runs of letters, single digits, and runs of anything else.
_WORD = r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def read_clip_tokenizer(repository: Repository, longest: int) -> TextInputs:
    """Reads `vocab.json` and `merges.txt`, or else the `tokenizer.json` that replaced them."""
    if vocabulary := repository.json("vocab.json", default={}):
        lines = repository.text("merges.txt").splitlines()
        merges = [line for line in lines if line and not line.startswith("#version")]
    else:
        stored = repository.json("tokenizer.json")["model"]
        vocabulary, merges = stored["vocab"], stored["merges"]
    words = {"type": "Split", "pattern": {"Regex": _WORD}, "behavior": "Removed", "invert": True}
    in_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    frame = {"cls": [_START, vocabulary[_START]], "sep": [_END, vocabulary[_END]]}
    pieces = {"vocab": vocabulary, "merges": merges, "end_of_word_suffix": "</w>"}
    settings = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, in_bytes]},
        "post_processor": {"type": "BertProcessing", **frame},
        "model": {"type": "BPE", "unk_token": _END, **pieces},
    }
    return TextInputs(settings, longest, lower_case=True)
