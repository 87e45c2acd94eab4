"""A tokenizer as an engine file holds it."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers

from lowbeam._native import Error


class Tokenizer:
    def __init__(self, definition: bytes, settings: bytes) -> None:
        """The arguments are the JSON of `tokenizers`, and that of the chat templates and the special tokens."""
        try:
            self._backend = _whole(tokenizers.Tokenizer.from_buffer(definition))
            parsed = json.loads(settings)
            self._templates: dict[str, str] = dict(parsed["chat_templates"])
            self._named_tokens: dict[str, str] = dict(parsed["special_tokens"])
        except Exception as error:  # `tokenizers` raises nothing more particular
            raise Error(f"the tokenizer cannot be read ({error}); upgrade the package tokenizers") from error

    @property
    def has_chat_template(self) -> bool:
        return bool(self._templates)

    def encode(self, text: str) -> list[int]:
        return _ids(self._backend, text, add_special_tokens=True)

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens))

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> list[int]:
        """Only the template can make a special token. One that is spelt out in a message stays text."""
        from lowbeam._text.chat import render

        template = (variables.get("tools") and self._templates.get("tool_use")) or self._templates.get("default")
        if not template:
            raise Error("the model has no chat template; give the prompt as a string")
        given = {"tools": None, "documents": None, **variables, "messages": list(map(_with_plain_content, messages))}
        given = _map_strings(given, self._break_special_tokens)
        text = render(template, {**self._named_tokens, "add_generation_prompt": True, **given})
        return _ids(self._mending_backend if self._break in text else self._backend, text, add_special_tokens=False)

    @cached_property
    def _break(self) -> str:
        """Goes into a special token's spelling, so that it is not recognized. Digits survive a template's filters."""
        return str(secrets.randbits(128))

    @cached_property
    def _special_starts(self) -> re.Pattern[str]:
        """Matches the first character of a special token, and of its beginning at the end of a string."""
        added = self._backend.get_added_tokens_decoder().values()
        whole = [token.content for token in added if token.special and len(token.content) > 1]
        beginnings = {spelling[:end] for spelling in whole for end in range(1, len(spelling))}
        choices = [*map(re.escape, whole), *(re.escape(beginning) + r"\Z" for beginning in beginnings), "(?!)"]
        return re.compile(f"(?={'|'.join(choices)}).", re.DOTALL)

    def _break_special_tokens(self, text: str) -> str:
        return self._special_starts.sub(lambda first: first[0] + self._break, text)

    @cached_property
    def _mending_backend(self) -> tokenizers.Tokenizer:
        """It looks for special tokens first, and takes the breaks out of the text afterwards."""
        definition = json.loads(self._backend.to_str())
        for token in definition["added_tokens"]:
            token["normalized"] &= not token["special"]
        mend = {"type": "Replace", "pattern": {"String": self._break}, "content": ""}
        others = [definition["normalizer"]] if definition["normalizer"] else []
        definition["normalizer"] = {"type": "Sequence", "normalizers": [mend, *others]}
        return tokenizers.Tokenizer.from_str(json.dumps(definition))


def _whole(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """A saved tokenizer may be set to cut or pad every text."""
    backend.no_truncation()
    backend.no_padding()
    return backend


def _ids(backend: tokenizers.Tokenizer, text: str, add_special_tokens: bool) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"the prompt is not valid Unicode: it has the lone surrogate {text[error.start]!r}") from None
    return list(backend.encode(text, add_special_tokens=add_special_tokens).ids)


def _with_plain_content(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """Content may come as a list of parts, as in OpenAI's API."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise Error(f"a message is a dict such as {{'role': 'user', 'content': 'Hello'}}, not {message!r:.80}")
    content = message.get("content")
    if isinstance(content, str) or (content is None and message["role"] == "assistant"):
        return message
    parts: Any = content if isinstance(content, list | tuple) else [None]
    if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in parts):
        raise Error(f"a message's content must be text, not {content!r:.80}")
    return {**message, "content": "".join(part["text"] for part in parts)}


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """It leaves only plain data, so that a template can reach no other object."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_map_strings(key, change): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise Error(f"a chat holds only strings, numbers, lists and dicts, not {type(value).__name__}")
