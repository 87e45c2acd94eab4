"""From what users give as a prompt, or as text to calibrate with, to token ids."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lowbeam._native import Error
from lowbeam._text.passages import texts_in

if TYPE_CHECKING:
    from lowbeam._text.tokenizer import Tokenizer

Prompt: TypeAlias = "str | Sequence[int] | Sequence[Mapping[str, Any]]"

_CALIBRATION_LENGTH = 512


def as_prompts(given: Any) -> tuple[list[Any], bool]:
    """Returns the prompts, and whether `given` was a single one."""
    given = plain(given)
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        return [given], True
    items = [plain(item) for item in given]
    is_single = bool(items) and isinstance(items[0], int | Mapping)
    return [items] if is_single else items, is_single


def tokens_of(prompt: Any, tokenizer: Tokenizer | None, template_variables: Any = None) -> list[int]:
    if not isinstance(template_variables, Mapping | None):
        raise Error(f"chat_template_kwargs must be a dict, not {template_variables!r:.80}")
    prompt = plain(prompt)
    is_list = isinstance(prompt, list | tuple | range)
    if isinstance(prompt, str) or (is_list and prompt and isinstance(prompt[0], Mapping)):
        if tokenizer is None:
            raise Error("this generator has no tokenizer, so it takes token ids; give compile_generator a tokenizer")
        return (
            tokenizer.encode(prompt)
            if isinstance(prompt, str)
            else tokenizer.encode_chat(prompt, template_variables or {})
        )
    try:
        if is_list and all(abs(operator.index(token)) < 2**63 for token in prompt):
            return list(map(operator.index, prompt))
    except TypeError:
        pass
    raise Error(f"a prompt is a string, a list of token ids or a list of messages, not {prompt!r:.80}")


def calibration_calls(given: Any, tokenizer: Tokenizer | None, context_length: int) -> list[list[Any]]:
    """Cuts prompts, or the text files that paths name, into calls of a decoder."""
    calls, length = [], min(_CALIBRATION_LENGTH, context_length)
    for text in texts_in(as_prompts(given)[0]):
        tokens = np.array(tokens_of(text, tokenizer), np.int64)
        passages = (tokens[start : start + length] for start in range(0, len(tokens), length))
        calls += [[passage, np.arange(len(passage))] for passage in passages]
    if not calls:
        raise Error("calibration has no text; give some, or leave it out")
    return calls


def plain(value: Any) -> Any:
    """An array, a tensor or one of their numbers as Python's own list or number."""
    return value.tolist() if hasattr(value, "tolist") else value
