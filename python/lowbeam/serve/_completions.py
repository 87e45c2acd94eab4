"""OpenAI's `/v1/chat/completions` and `/v1/completions`."""

from __future__ import annotations

import abc
import contextlib
import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any, ClassVar

from starlette.responses import Response, StreamingResponse

from lowbeam.serve._errors import Refusal, as_refusal
from lowbeam.serve._generating import Answer, Delta, ServedGenerator
from lowbeam.serve._limits import Limits
from lowbeam.serve._requests import Chat, Completion, Generating

Record = dict[str, Any]

# JSON has no infinity. This is OpenAI's value for a token that cannot come.
_LOWEST_LOGPROB = -9999.0
# A message costs the template's own words too.
_CHARACTERS_TO_A_MESSAGE = 64


async def chat(served: ServedGenerator, asked: Chat, limits: Limits, cleanup: contextlib.ExitStack) -> Response:
    if asked.top_logprobs and not asked.logprobs:
        raise Refusal(400, "top_logprobs needs logprobs to be true", "top_logprobs")
    messages = [message.as_dict() for message in asked.messages]
    texts = [text for message in messages for text in message.values()] + [str(asked.chat_template_kwargs)]
    limits.check_characters(sum(map(len, texts)) + _CHARACTERS_TO_A_MESSAGE * len(messages))
    options = {
        "max_new_tokens": asked.max_completion_tokens or asked.max_tokens,
        "logprobs": asked.top_logprobs if asked.logprobs else None,
        "chat_template_kwargs": asked.chat_template_kwargs,
    }
    return await _ChatWriter(served, asked, await served.answer(asked, [messages], options, cleanup)).response()


async def complete(
    served: ServedGenerator, asked: Completion, limits: Limits, cleanup: contextlib.ExitStack
) -> Response:
    is_single = isinstance(asked.prompt, str) or isinstance(asked.prompt[0], int)
    prompts: Sequence[Any] = [asked.prompt] if is_single else asked.prompt
    limits.check_characters(sum(map(len, prompts)))
    options = {"max_new_tokens": asked.max_tokens, "logprobs": asked.logprobs}
    return await _TextWriter(served, asked, await served.answer(asked, prompts, options, cleanup)).response()


class _Writer(abc.ABC):
    PREFIX: ClassVar[str]
    WHOLE: ClassVar[str]
    CHUNK: ClassVar[str]

    def __init__(self, served: ServedGenerator, asked: Generating, answer: Answer) -> None:
        self._generator, self._asked, self._answer = served.generator, asked, answer
        self._head = {"id": f"{self.PREFIX}-{uuid.uuid4().hex}", "created": int(time.time()), "model": served.name}
        self._generated = 0

    async def response(self) -> Response:
        if self._asked.stream:
            return StreamingResponse(self._events(), 200, {"Cache-Control": "no-cache"}, "text/event-stream")
        choices: list[list[Delta]] = [[] for _ in range(self._answer.choices)]
        async for delta in self._answer.deltas:
            choices[delta.choice].append(delta)
        body = {**self._head, "object": self.WHOLE, "choices": list(map(self._choice, choices)), "usage": self._usage()}
        return Response(json.dumps(body), media_type="application/json")

    async def _events(self) -> AsyncIterator[str]:
        head = {**self._head, "object": self.CHUNK}
        for index in range(self._answer.choices):  # OpenAI's client needs the choices to first appear in order
            opening = {"index": index, **self._content("", is_first=True), "logprobs": None, "finish_reason": None}
            yield _event({**head, "choices": [opening]})
        try:
            async for delta in self._answer.deltas:
                yield _event({**head, "choices": [self._choice([delta])]})
            if self._asked.stream_options.include_usage:
                yield _event({**head, "choices": [], "usage": self._usage()})
        except Exception as error:
            yield _event(as_refusal(error).as_openai())
        yield "data: [DONE]\n\n"

    def _choice(self, deltas: list[Delta]) -> Record:
        index, has_logprobs = deltas[0].choice, deltas[0].piece.logprob is not None
        content = self._content("".join(delta.text for delta in deltas), is_first=not self._asked.stream)
        self._generated += len(deltas)
        logprobs = self._logprobs(deltas) if has_logprobs else None
        return {"index": index, **content, "logprobs": logprobs, "finish_reason": deltas[-1].finish_reason}

    def _usage(self) -> Record:
        read, generated = self._answer.prompt_tokens, self._generated
        return {"prompt_tokens": read, "completion_tokens": generated, "total_tokens": read + generated}

    def _scored(self, delta: Delta) -> list[tuple[str, float]]:
        """The token that came, and then the likeliest ones."""
        pairs = [(delta.piece.token, delta.piece.logprob or 0.0), *(delta.piece.top_logprobs or {}).items()]
        return [(self._generator.decode([token], False), max(_LOWEST_LOGPROB, logprob)) for token, logprob in pairs]

    @abc.abstractmethod
    def _content(self, text: str, is_first: bool) -> Record: ...

    @abc.abstractmethod
    def _logprobs(self, deltas: list[Delta]) -> Record: ...


class _ChatWriter(_Writer):
    PREFIX, WHOLE, CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _content(self, text: str, is_first: bool) -> Record:
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        return {"delta" if self._asked.stream else "message": message}

    def _logprobs(self, deltas: list[Delta]) -> Record:
        def entry(token: str, logprob: float) -> Record:
            return {"token": token, "logprob": logprob, "bytes": None if "\ufffd" in token else list(token.encode())}

        rows = ([entry(*pair) for pair in self._scored(delta)] for delta in deltas)
        return {"content": [own | {"top_logprobs": likeliest} for own, *likeliest in rows]}


class _TextWriter(_Writer):
    PREFIX, WHOLE, CHUNK = "cmpl", "text_completion", "text_completion"

    def _content(self, text: str, is_first: bool) -> Record:
        return {"text": text}

    def _logprobs(self, deltas: list[Delta]) -> Record:
        rows = list(map(self._scored, deltas))
        return {
            "tokens": [row[0][0] for row in rows],
            "token_logprobs": [row[0][1] for row in rows],
            "top_logprobs": [dict(reversed([*row[1:], row[0]])) for row in rows],
        }


def _event(record: Record) -> str:
    return f"data: {json.dumps(record)}\n\n"
