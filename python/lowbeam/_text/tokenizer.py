"""A tokenizer as an engine file holds it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers

from lowbeam._native import Error
from lowbeam._text.markers import MarkerGuard


class Tokenizer:
    def __init__(self, definition: bytes, settings: bytes) -> None:
        """The arguments are the JSON of `tokenizers`, and that of the chat templates and the special tokens."""
        try:
            self._backend = _whole(tokenizers.Tokenizer.from_buffer(definition))
            parsed = json.loads(settings)
            self._templates: dict[str, str] = dict(parsed["chat_templates"])
            self._named_tokens: dict[str, str] = dict(parsed["special_tokens"])
        except Exception as error:  # `tokenizers` raises nothing more particular
            raise Error(f"the tokenizer cannot be read ({error}); install the newest tokenizers before 1.0") from error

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
        if variables.get("continue_final_message"):
            raise Error("continue_final_message is not supported; give the whole prompt as a string")
        guard, messages = self._guard, list(map(_with_plain_content, messages))
        given = {"tools": None, "documents": None, **_map_strings(variables, guard.mark_markers)}
        given["messages"] = list(map(self._marked, messages))
        text = guard.with_needed_marks(render(template, {**self._named_tokens, "add_generation_prompt": True, **given}))
        contents = [message["content"] for message in messages if message["role"] != "assistant"]
        return _ids(guard.backend_for(text, list(map(require_valid, contents))), text, add_special_tokens=False)

    def _marked(self, message: Mapping[str, Any]) -> Any:
        """A model's own words keep the markers that its template looks for in them, such as the end of its thoughts."""
        if message["role"] == "assistant":
            return _map_strings(message, self._guard.mark_special_tokens)
        return _map_strings(message, self._guard.mark_markers) | {"content": self._guard.mark_all(message["content"])}

    @cached_property
    def _guard(self) -> MarkerGuard:
        return MarkerGuard(self._backend, "".join(self._templates.values()), self._named_tokens.get("unk_token"))


def _whole(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """A saved tokenizer may be set to cut or pad every text."""
    backend.no_truncation()
    backend.no_padding()
    return backend


def _ids(backend: tokenizers.Tokenizer, text: str, add_special_tokens: bool) -> list[int]:
    return list(backend.encode(require_valid(text), add_special_tokens=add_special_tokens).ids)


def require_valid(text: str, name: str = "the prompt") -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{name} is not valid Unicode: it has the lone surrogate {text[error.start]!r}") from None
    return text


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
