"""Turns texts into tokens, padded to one of a few lengths."""

import json
from typing import Any

import numpy as np
from jaxtyping import Array, Int

from nesyjax.core.batching import resize
from nesyjax.core.devices import on_cpu
from nesyjax.errors import InputError
from nesyjax.features.pretrained.repository import import_extra
from nesyjax.nets.transformer import PADDING

# Each length compiles once. They lie closest where most queries and sentences do.
_BUCKETS = (8, 12, 16, 24, 32, 64, 128, 256)
_CPU_TOKENS = 512  # in a batch; more is no faster there
_ACCELERATOR_TOKENS = 8192
# A longer text is cut before it is split. WordPiece's longest word has 100 characters.
_CHARACTERS_PER_TOKEN = 128


class TextInputs:
    """A model's tokenizer, from the contents of its `tokenizer.json`."""

    def __init__(self, settings: dict[str, Any], longest: int, lower_case: bool) -> None:
        self.longest = longest
        self.lower_case = lower_case
        cut = {"max_length": longest, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
        text = json.dumps(settings | {"padding": None, "truncation": cut})
        tokenizers = import_extra("tokenizers")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # it raises the base class
            raise ValueError(f"tokenizer.json: {error}") from None
        self.vocabulary: int = self._tokenizer.get_vocab_size()

    def check(self, text: Any) -> str:
        if not isinstance(text, str):
            raise InputError(f"is of type {type(text).__name__}, but this encoder takes strings")
        text = text.strip()[: _CHARACTERS_PER_TOKEN * self.longest]
        return text.encode(errors="ignore").decode()  # the tokenizer refuses lone surrogates

    def prepare(self, text: str) -> Int[np.ndarray, " tokens"]:
        tokens = self._tokenizer.encode(text.lower() if self.lower_case else text).ids
        length = min(bucket for bucket in (*_BUCKETS, self.longest) if bucket >= len(tokens))
        return resize(np.array(tokens, np.int32), length, PADDING)

    def count_unknown(self, text: str) -> int:
        """Counts the words or symbols of a text that the vocabulary cannot spell."""
        unknown = getattr(self._tokenizer.model, "unk_token", None)
        return self._tokenizer.encode(text).tokens.count(unknown)

    def batch_size(self, length: int) -> int:
        return max((_CPU_TOKENS if on_cpu() else _ACCELERATOR_TOKENS) // length, 1)

    @staticmethod
    def finish(tokens: Array) -> Array:
        return tokens
