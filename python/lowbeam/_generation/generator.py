"""The compiled language model."""

from __future__ import annotations

import json
import os
import tempfile
import threading
from collections.abc import Generator as ClosableIterator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowbeam import _native
from lowbeam._generation.prompts import Prompt, as_prompts, plain, tokens_of
from lowbeam._generation.settings import HELP, Settings
from lowbeam._native import Error
from lowbeam._progress import step
from lowbeam._text.stream import StopStrings, TextStream

if TYPE_CHECKING:
    from lowbeam._text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Piece:
    """One generated token. Printing it prints its text."""

    token: int
    text: str | None
    """It is empty while a character is incomplete, and None without a tokenizer."""
    finish_reason: str | None
    """None but for the last token."""
    logprob: float | None = None
    top_logprobs: dict[int, float] | None = None

    def __str__(self) -> str:
        return f"{self.token} " if self.text is None else self.text


@dataclass(frozen=True)
class Generation:
    """What followed one prompt. Printing it prints its text."""

    tokens: list[int]
    """The new tokens, a stop token included."""
    text: str | None
    """Their text, without special tokens. None without a tokenizer."""
    finish_reason: str
    """"stop" after a stop token or a stop string, and "length" otherwise."""
    prompt_length: int
    logprobs: list[float] | None = None
    top_logprobs: list[dict[int, float]] | None = None

    def __str__(self) -> str:
        return " ".join(map(str, self.tokens)) if self.text is None else self.text


class Stream(Iterator[Piece]):
    """The pieces of one answer, as they come."""

    def __init__(self, request: _Request) -> None:
        self.prompt_length = request.prompt_length
        self._cancel, self._pieces, self._is_closed = request.native.cancel, _pieces_of([request]), False

    def __next__(self) -> Piece:
        if self._is_closed:
            raise StopIteration
        return next(self._pieces)[1]

    def close(self) -> None:
        """Cancels the request. Any thread may do so, even while another waits for a piece."""
        self._is_closed = True
        self._cancel()


class Generator:
    """A language model, made by `lowbeam.compile_generator` or `lowbeam.load_generator`.

    Any number of threads may use it at once. Their requests are batched, and each gets what it would get alone.
    It can be pickled, and used in a forked child.
    """

    def __init__(self, native: _native.Generator, tokenizer: Tokenizer | None, settings: dict[str, Any]) -> None:
        """`settings` are the options that say how it runs."""
        self._native, self._tokenizer, self._settings = native, tokenizer, settings
        try:
            self._defaults = {name: json.loads(value) for name, value in native.defaults.items()}
        except ValueError as error:
            raise Error(f"the generator's defaults are damaged ({error}); compile it again") from None

    def generate(self, prompts: Prompt | Sequence[Prompt], **options: Any) -> Any:
        """Returns a `Generation` for one prompt, or a list of them for a list of prompts.

        A prompt is a string, a list of token ids, or a list of chat messages. The model's `generation_config` gives
        the options' defaults, and None switches one off.

        Args:"""
        each, is_single = as_prompts(prompts)
        requests = self._submit(each, options)
        pieces: list[list[Piece]] = [[] for _ in requests]
        for index, piece in _pieces_of(requests):
            pieces[index].append(piece)
        results = [request.result(own) for request, own in zip(requests, pieces, strict=True)]
        return results[0] if is_single else results

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """Yields a `Piece` for each token. It takes `generate`'s options. Closing or dropping it cancels it."""
        return Stream(*self._submit([prompt], options))

    def score(self, tokens: Prompt) -> list[float]:
        """The log-probability of each token after the first, given those before it."""
        return self._native.score(self.encode(tokens), _is_main_thread())

    def encode(self, prompt: Prompt, chat_template_kwargs: dict[str, Any] | None = None) -> list[int]:
        """The tokens that the model gets for a prompt."""
        return tokens_of(prompt, self._tokenizer, chat_template_kwargs)

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        if self._tokenizer is None:
            raise Error("this generator has no tokenizer; give compile_generator one")
        ids = ids if isinstance(ids := plain(tokens), list | tuple) else [ids]
        for token in ids:
            if not isinstance(plain(token), int) or not 0 <= token < self.vocabulary_size:
                raise Error(f"{token!r:.80} is no token; the model's ids run from 0 to {self.vocabulary_size - 1}")
        return self._tokenizer.decode(ids, skip_special_tokens)

    def _submit(self, prompts: list[Any], options: dict[str, Any]) -> list[_Request]:
        settings = Settings.parse(options, self._defaults)
        requests: list[_Request] = []
        try:
            for prompt in prompts:
                tokens = self.encode(prompt, settings.template_variables)
                requests.append(_Request(self._native, self._tokenizer, tokens, settings))
        except BaseException as error:
            for request in requests:
                request.native.cancel()
            if isinstance(error, Error) and len(prompts) > 1:
                raise Error(f"prompts[{len(requests)}]: {error}") from None
            raise
        return requests

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one engine file with the graph, the weights, the tokenizer, the chat template and the defaults."""
        with step("saving"):
            self._native.save(os.fsencode(path))

    def usage(self) -> dict[str, int]:
        """The cache's limit, size and use in bytes, the unfinished requests, and totals of steps and reused tokens."""
        return self._native.usage()

    @property
    def context_length(self) -> int:
        return self._native.context_length

    @property
    def vocabulary_size(self) -> int:
        return self._native.vocabulary_size

    @property
    def defaults(self) -> dict[str, Any]:
        """The options that the model's `generation_config` sets."""
        return dict(self._defaults)

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    @property
    def has_chat_template(self) -> bool:
        return self._tokenizer is not None and self._tokenizer.has_chat_template

    @property
    def threads(self) -> int:
        return self._native.threads

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "generator.lbe"))
            return unpickled, (path.read_bytes(), self._settings)

    def __repr__(self) -> str:
        return f"<lowbeam.Generator (vocabulary of {self.vocabulary_size}, context of {self.context_length})>"


Generator.generate.__doc__ = f"{Generator.generate.__doc__}" + "".join(
    f"\n            {name}: {text}." for name, text in HELP.items()
)


def unpickled(engine_file: bytes, settings: dict[str, Any]) -> Generator:
    """Pickles name this function, so it stays where it is, and goes on taking these arguments."""
    from lowbeam._generation.api import load_generator

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "generator.lbe")).write_bytes(engine_file)
        return load_generator(path, **settings)


class _Request:
    """Adds the text to a native request, and stops it at a stop string."""

    def __init__(
        self, generator: _native.Generator, tokenizer: Tokenizer | None, prompt: list[int], settings: Settings
    ) -> None:
        if settings.stop_strings and not tokenizer:
            raise Error("stop_strings needs a tokenizer, and this generator has none; use eos_token_id")
        self.native = generator.submit(prompt, settings.native)
        self.is_over = False
        self.prompt_length, self._has_logprobs = len(prompt) or 1, settings.has_logprobs
        self._text = TextStream(tokenizer.decode, prompt) if tokenizer else None
        self._stops = None
        if tokenizer and settings.stop_strings:
            self._stops = StopStrings(
                settings.stop_strings, partial(tokenizer.decode, skip_special_tokens=False), prompt
            )

    def pieces(self, tokens: list[tuple[int, float, dict[int, float]]], finish_reason: str) -> list[Piece]:
        self.is_over = bool(finish_reason)
        pieces: list[Piece] = []
        for token, logprob, likeliest in tokens:
            reason = finish_reason if len(pieces) + 1 == len(tokens) else ""
            if self._stops and self._stops.are_met_by(token):
                reason, self.is_over = "stop", True
                self.native.cancel()
            text = self._text.add(token, is_last=bool(reason)) if self._text else None
            scores = (logprob, likeliest) if self._has_logprobs else (None, None)
            pieces.append(Piece(token, text, reason or None, *scores))
            if reason:
                break
        return pieces

    def result(self, pieces: list[Any]) -> Generation:
        return Generation(
            [piece.token for piece in pieces],
            "".join(piece.text for piece in pieces) if self._text else None,
            pieces[-1].finish_reason if pieces else "length",
            self.prompt_length,
            [piece.logprob for piece in pieces] if self._has_logprobs else None,
            [piece.top_logprobs for piece in pieces] if self._has_logprobs else None,
        )


def _pieces_of(requests: list[_Request]) -> ClosableIterator[tuple[int, Piece], None, None]:
    """Yields each token as it comes, with the index of its request."""
    waiting = list(range(len(requests)))
    try:
        while waiting:
            natives = [requests[index].native for index in waiting]
            for place, tokens, finish_reason in _native.wait_for_any(natives, _is_main_thread()):
                for piece in requests[waiting[place]].pieces(tokens, finish_reason):
                    yield waiting[place], piece
            waiting = [index for index in waiting if not requests[index].is_over]
    finally:
        for index in waiting:
            requests[index].native.cancel()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
