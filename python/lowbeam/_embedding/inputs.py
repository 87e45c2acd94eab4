"""From texts to the padded batches that an embedder's engine takes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from lowbeam._native import Error
from lowbeam._text.tokenizer import require_valid


@dataclass(frozen=True)
class Settings:
    """What an engine file says about its embedder."""

    inputs: list[str]
    """The engine's inputs: "input_ids" and "attention_mask", and perhaps "token_type_ids" and "pooling_mask"."""
    max_length: int
    truncation_side: str
    pad_token_id: int
    special_token_ids: list[int]
    prompts: dict[str, str]
    default_prompt_name: str | None
    truncate_dim: int | None

    def as_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()


class Passage(NamedTuple):
    """One text's tokens."""

    ids: list[int]
    type_ids: list[int]
    prompt_length: int
    is_truncated: bool


class Inputs:
    def __init__(self, tokenizer: bytes, settings: bytes) -> None:
        """The arguments are the JSON of `tokenizers`, and that of `Settings`."""
        self.files = tokenizer, settings
        try:
            self.settings = Settings(**json.loads(settings))
            self._tokenizer = tokenizers.Tokenizer.from_buffer(tokenizer)
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(self.settings.max_length, direction=self.settings.truncation_side)
        except Exception as error:  # `tokenizers` raises nothing more particular
            raise Error(f"the embedder cannot be read ({error}); install the newest tokenizers before 1.0") from error

    def tokenize(
        self, texts: Sequence[Any], prompt_name: str | None, prompt: str | None, first_index: int = 0
    ) -> list[Passage]:
        prompt = self._prompt(prompt_name, prompt)
        for index, text in enumerate(texts, first_index):
            if not isinstance(text, str):
                raise Error(f"texts[{index}] must be a string, not {text!r:.80}")
            require_valid(text, f"texts[{index}]")
        prompt_length = self._length_of(prompt) if prompt else 0
        encodings = self._tokenizer.encode_batch_fast([prompt + text for text in texts])
        passages = [Passage(each.ids, each.type_ids, prompt_length, bool(each.overflowing)) for each in encodings]
        for index, passage in enumerate(passages, first_index):
            if not passage.ids:
                raise Error(f"texts[{index}] has no tokens, and so no embedding")
        return passages

    def padded(self, passages: Sequence[Passage]) -> dict[str, NDArray[np.int64]]:
        lengths = np.array([[len(passage.ids)] for passage in passages])
        positions = np.arange(lengths.max())
        mask = positions < lengths
        ids, type_ids = np.full(mask.shape, self.settings.pad_token_id, np.int64), np.zeros(mask.shape, np.int64)
        ids[mask] = [token for passage in passages for token in passage.ids]
        type_ids[mask] = [kind for passage in passages for kind in passage.type_ids]
        is_pooled = mask & (positions >= np.array([[passage.prompt_length] for passage in passages]))
        arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": type_ids, "pooling_mask": is_pooled}
        return {name: arrays[name].astype(np.int64, copy=False) for name in self.settings.inputs}

    def _prompt(self, name: str | None, prompt: str | None) -> str:
        prompts = self.settings.prompts
        if prompt is not None:
            if name is not None or not isinstance(prompt, str):
                raise Error("give either prompt, which is a string, or prompt_name")
            return require_valid(prompt, "the prompt")
        if name is None:
            return prompts.get(self.settings.default_prompt_name or "", "")
        if not isinstance(name, str) or name not in prompts:
            raise Error(f"the model has no prompt named {name!r:.80}; it has {list(prompts)}")
        return prompts[name]

    def _length_of(self, prompt: str) -> int:
        """Its tokens, with the special one that starts a text, but without the one that ends it."""
        ids = self._tokenizer.encode(prompt).ids
        return len(ids) - (bool(ids) and ids[-1] in self.settings.special_token_ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Inputs, self.files
