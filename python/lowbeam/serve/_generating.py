"""Runs a request's sequences on a generator, and hands their tokens to the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool

from lowbeam._generation.generator import Generator, Piece, Stream
from lowbeam._generation.settings import FOR_SAMPLING
from lowbeam.serve._errors import Refusal, blaming_the_request
from lowbeam.serve._limits import Limits
from lowbeam.serve._metrics import Metrics
from lowbeam.serve._requests import Generating


class Delta(NamedTuple):
    """One token of one choice."""

    choice: int
    piece: Piece
    text: str
    """What may be shown now. It lags behind the pieces while they could be the start of a stop string."""
    finish_reason: str | None


@dataclass
class Answer:
    choices: int
    prompt_tokens: int
    deltas: AsyncIterator[Delta]


class ServedGenerator:
    """Each sequence has a thread that waits for its tokens. The generator batches whatever its callers wait for."""

    def __init__(self, name: str, generator: Generator, limits: Limits, metrics: Metrics) -> None:
        self.name, self.generator, self._limits = name, generator, limits
        self._threads = ThreadPoolExecutor(limits.max_requests, "lowbeam-sequence")
        self._sequences = 0
        self._read, self._generated = (metrics.tokens.labels(name, kind) for kind in ("prompt", "completion"))
        self._first_token = metrics.first_token.labels(name)
        metrics.cache_bytes.labels(name).set_function(lambda: generator.usage()["cache_in_use"])

    async def answer(
        self, asked: Generating, prompts: Sequence[Any], options: dict[str, Any], cleanup: contextlib.ExitStack
    ) -> Answer:
        """Whatever is wrong with the request is refused here, before any of the answer has been sent."""
        self._limits.check_choices(count := len(prompts) * asked.n)
        self._limits.check_queue(self._sequences + count)
        self._count(count)
        cleanup.callback(self._count, -count)
        start = time.perf_counter()
        with blaming_the_request():
            streams = await run_in_threadpool(self._submit, asked, prompts, options, cleanup)
        self._read.inc(prompt_tokens := sum(stream.prompt_length for stream in streams[:: asked.n]))
        return Answer(count, prompt_tokens, self._deltas(asked, streams, start))

    def _count(self, change: int) -> None:
        self._sequences += change

    def _submit(
        self, asked: Generating, prompts: Sequence[Any], options: dict[str, Any], cleanup: contextlib.ExitStack
    ) -> list[Stream]:
        tokens = [self.generator.encode(prompt, options.get("chat_template_kwargs")) for prompt in prompts]
        if (longest := max(map(len, tokens))) >= (context := self.generator.context_length):
            message = f"the prompt has {longest:,} tokens, which leaves no room in the model's context of {context:,}"
            raise Refusal(400, message, code="context_length_exceeded")
        count, brought = len(tokens) * asked.n, sum(map(len, tokens)) * asked.n
        wanted = options.get("max_new_tokens")
        self._limits.check_tokens(brought + count * (wanted or 1))
        options = options | _sampling(asked)
        if wanted is None:  # the context or the server's limit ends it, and not the model's default
            options |= {"max_new_tokens": None, "max_length": None}
        streams = []
        for prompt in tokens:
            for index in range(asked.n):
                seed = {} if asked.seed is None else {"seed": (asked.seed + index) % 2**63}
                stream = self.generator.stream(prompt, **options, **seed)
                streams.append(cleanup.enter_context(contextlib.closing(stream)))
        return streams

    async def _deltas(self, asked: Generating, streams: list[Stream], start: float) -> AsyncIterator[Delta]:
        queue: asyncio.Queue[list[Delta] | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(item: list[Delta] | Exception) -> None:
            loop.call_soon_threadsafe(queue.put_nowait, item)

        most = (self._limits.max_tokens - sum(stream.prompt_length for stream in streams)) // len(streams)
        stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop
        for index, stream in enumerate(streams):
            self._threads.submit(
                self._pump, _until_stopped(index, stream, stops, asked.min_tokens or 0, most), asked.stream, put, start
            )
        running = len(streams)
        while running:
            if isinstance(deltas := await queue.get(), Exception):
                raise deltas
            for delta in deltas:
                running -= delta.finish_reason is not None
                yield delta

    def _pump(self, deltas: Iterator[Delta], is_streamed: bool, put: Callable[[Any], Any], start: float) -> None:
        held = []
        try:
            for count, delta in enumerate(deltas):
                if count == 0:
                    self._first_token.observe(time.perf_counter() - start)
                self._generated.inc()
                held.append(delta)
                if is_streamed or delta.finish_reason:
                    put(held)
                    held = []
        except Exception as error:
            put(error)


def _sampling(asked: Generating) -> dict[str, Any]:
    """What a request leaves out is as the model's `generation_config` has it."""
    options = asked.model_dump(include={*FOR_SAMPLING, "repetition_penalty"}, exclude_none=True)
    if asked.seed is not None or asked.n > 1 or not options.keys().isdisjoint(FOR_SAMPLING):
        options["do_sample"] = True
    if options.get("top_k", 1) < 1:
        options["top_k"] = None
    return options | ({"min_new_tokens": asked.min_tokens} if asked.min_tokens else {})


def _until_stopped(choice: int, stream: Stream, stops: list[str], least: int, most: int) -> Iterator[Delta]:
    """In OpenAI's API, unlike in transformers, the text ends before a stop string."""
    held = ""
    for count, piece in enumerate(stream, 1):
        held += piece.text or ""
        reason = piece.finish_reason or ("length" if count == most else None)
        if count >= least and (places := [place for stop in stops if (place := held.find(stop)) >= 0]):
            held, reason = held[: min(places)], "stop"
        if reason:
            stream.close()
            yield Delta(choice, piece, held, reason)
            return
        end = next((i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in stops)), len(held))
        yield Delta(choice, piece, held[:end], None)
        held = held[end:]
    raise Refusal(503, "the request was cancelled")
