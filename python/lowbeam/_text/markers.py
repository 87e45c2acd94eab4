"""Keeps a message from posing as another role.

A *marker* is a special token, or another added token that the chat template spells out. Before the template runs, a
secret mark goes after the first character of whatever in a message could become a marker. A marked spelling is not
recognized, and the tokenizer takes the marks out once it has looked for markers.
"""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property

import tokenizers

from lowbeam._native import Error


class MarkerGuard:
    def __init__(self, backend: tokenizers.Tokenizer, templates: str, unknown_token: str | None) -> None:
        self._backend = backend
        self._mark = str(secrets.randbits(128))  # digits survive a template's filters
        added = backend.get_added_tokens_decoder()
        self._markers = {
            number: token.content
            for number, token in added.items()
            if token.special or (token.content.strip() and token.content in templates)
        }
        # Any text that the vocabulary lacks gives the unknown token.
        self._forbidden = {number for number, spelling in self._markers.items() if spelling != unknown_token}
        self._marker = _first_character_of(self._markers.values())
        self._special_token = _first_character_of(token.content for token in added.values() if token.special)
        self._start = _first_character_of({spelling[0] for spelling in self._markers.values()})

    def mark_special_tokens(self, text: str) -> str:
        return self._special_token.sub(self._with_mark, text)

    def mark_markers(self, text: str) -> str:
        return self._marker.sub(self._with_mark, text)

    def mark_all(self, text: str) -> str:
        """A template may join texts or delete parts of one, so any first character of a marker could start one."""
        return self._start.sub(self._with_mark, text)

    def _with_mark(self, first: re.Match[str]) -> str:
        return first[0] + self._mark

    def with_needed_marks(self, rendered: str) -> str:
        """Drops each mark whose character starts no marker. An ordinary chat is left with none."""
        *pieces, last = rendered.split(self._mark)
        whole, end, kept = "".join(pieces) + last, 0, []
        for piece in pieces:
            end += len(piece)
            kept.append(piece + self._mark if self._marker.match(whole, max(end - 1, 0)) else piece)
        return "".join(kept) + last

    def backend_for(self, text: str, contents: Sequence[str]) -> tokenizers.Tokenizer:
        """The tokenizer for a rendered chat. It may find markers in other ways too, as after normalizing the text."""
        suspects = [content for content in contents if self._markers_in(self._backend, content)]
        if not suspects and self._mark not in text:
            return self._backend
        for content in suspects:
            if found := self._markers_in(self._mending_backend, self.mark_markers(content)):
                spelling = self._markers[min(found)]
                raise Error(f"a message has {spelling!r}, which this model's tokenizer cannot take as plain text")
        return self._mending_backend

    def _markers_in(self, backend: tokenizers.Tokenizer, text: str) -> set[int]:
        return self._forbidden.intersection(backend.encode(text, add_special_tokens=False).ids)

    @cached_property
    def _mending_backend(self) -> tokenizers.Tokenizer:
        """It looks for markers before it normalizes the text, and takes the marks out as it does."""
        definition = json.loads(self._backend.to_str())
        for token in definition["added_tokens"]:
            token["normalized"] &= token["id"] not in self._markers
        mend = {"type": "Replace", "pattern": {"String": self._mark}, "content": ""}
        others = [definition["normalizer"]] if definition["normalizer"] else []
        definition["normalizer"] = {"type": "Sequence", "normalizers": [mend, *others]}
        return tokenizers.Tokenizer.from_str(json.dumps(definition))


def _first_character_of(spellings: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"(?={'|'.join([*map(re.escape, spellings), '(?!)'])}).", re.DOTALL)
