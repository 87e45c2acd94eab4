"""Text from tokens that come one at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

_INCOMPLETE = "\ufffd"
_LONGEST_CONTEXT = 8


class TextStream:
    """A token's text may depend on the one before, as a word's leading space does. So each is decoded after that."""

    def __init__(self, decode: Callable[[Sequence[int]], str], prompt: Sequence[int]) -> None:
        self._decode = decode
        # The last tokens whose text has been given, and then those that are held back.
        self._tokens: list[int] = []
        self._given = ""
        for length in range(1, min(len(prompt), _LONGEST_CONTEXT) + 1):
            if (text := decode(prompt[-length:])) and _INCOMPLETE not in text:
                self._tokens, self._given = list(prompt[-length:]), text
                break
        self._first_held = len(self._tokens)

    def add(self, token: int, is_last: bool = False) -> str:
        """The new text. It is empty while a character is incomplete."""
        self._tokens.append(token)
        text = self._decode(self._tokens)
        if text == self._given or (text.endswith(_INCOMPLETE) and not is_last):
            return ""
        held = self._tokens[self._first_held :]
        # Some decoders answer a stray byte by spoiling the bytes before it too.
        new = text[len(self._given) :] if text.startswith(self._given) else self._decode(held)
        self._tokens, self._given, self._first_held = held, self._decode(held), len(held)
        return new


class StopStrings:
    """As in transformers, a stop string may begin in the prompt, and may be the spelling of a special token."""

    def __init__(self, strings: Sequence[str], decode: Callable[[Sequence[int]], str], prompt: Sequence[int]) -> None:
        self._strings, self._decode = strings, decode
        self._window = 4 * max(map(len, strings)) + _LONGEST_CONTEXT  # a character takes at most four tokens
        self._recent = list(prompt[-self._window :])

    def are_met_by(self, token: int) -> bool:
        old = len(self._decode(self._recent).rstrip(_INCOMPLETE))
        text = self._decode([*self._recent, token])
        self._recent = [*self._recent, token][-self._window :]
        return any(string in text[max(old - len(string) + 1, 0) :] for string in self._strings)
