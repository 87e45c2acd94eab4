"""OpenAI's `/v1/embeddings`."""

from __future__ import annotations

import base64
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic_core
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from lowbeam._embedding.embedder import BATCH_TOKENS, Embedder, Vectors, batches_by_length, normalized
from lowbeam.serve._batching import Batcher
from lowbeam.serve._errors import Refusal, blaming_the_request
from lowbeam.serve._limits import Limits
from lowbeam.serve._metrics import Metrics
from lowbeam.serve._requests import Embedding

if TYPE_CHECKING:
    from lowbeam._embedding.inputs import Passage

# Less text than this is tokenized sooner than a thread could be woken.
_SMALL = 1024


class ServedEmbedder:
    def __init__(self, name: str, embedder: Embedder, limits: Limits, metrics: Metrics) -> None:
        self._name, self._embedder, self._limits = name, embedder, limits.for_embeddings()
        self._rows, self._tokens = metrics.batch_rows.labels(name), metrics.tokens.labels(name, "prompt")
        self._batcher = Batcher(self._run, BATCH_TOKENS)

    async def embed(self, asked: Embedding) -> Response:
        texts = [asked.input] if isinstance(asked.input, str) else asked.input
        if not all(isinstance(text, str) for text in texts):
            raise Refusal(
                400, "input must be text, not token ids; in LangChain, set check_embedding_ctx_length=False", "input"
            )
        self._limits.check_characters(size := sum(map(len, texts)))
        with blaming_the_request():
            vectors = np.empty((len(texts), self._embedder.checked_dimension(asked.dimensions)), "<f4")
            tokenize, arguments = self._embedder.inputs.tokenize, (texts, asked.prompt_name, None)
            passages = tokenize(*arguments) if size < _SMALL else await run_in_threadpool(tokenize, *arguments)
        truncated = [index for index, passage in enumerate(passages) if passage.is_truncated]
        if truncated and not asked.truncate:
            message = f"input[{truncated[0]}] has more than the model's {self._embedder.max_seq_length} tokens"
            raise Refusal(400, message, "input", "context_length_exceeded")
        self._limits.check_tokens(count := sum(len(passage.ids) for passage in passages))
        for batch in batches_by_length(passages):  # one at a time, so that a long request holds up no other
            own = [passages[index] for index in batch]
            found = await self._batcher.result_for(own, sum(len(passage.ids) for passage in own))
            vectors[batch] = found[:, : vectors.shape[1]]
        self._tokens.inc(count)
        is_cut = vectors.shape[1] < self._embedder.dimension
        data = [
            {"object": "embedding", "index": index, "embedding": _encoded(vector, asked.encoding_format)}
            for index, vector in enumerate(normalized(vectors) if is_cut else vectors)
        ]
        usage = {"prompt_tokens": count, "total_tokens": count}
        body = pydantic_core.to_json({"object": "list", "model": self._name, "data": data, "usage": usage})
        return Response(body, 200, {"Lowbeam-Truncated-Inputs": str(len(truncated))}, "application/json")

    def _run(self, requests: list[list[Passage]]) -> list[Vectors]:
        passages = list(itertools.chain.from_iterable(requests))
        batches = list(batches_by_length(passages))
        found = np.concatenate([self._embedder.embed([passages[index] for index in batch]) for batch in batches])
        self._rows.observe(len(passages))
        return np.split(found[np.argsort(np.concatenate(batches))], np.cumsum(list(map(len, requests)))[:-1])


def _encoded(vector: Vectors, form: str) -> Any:
    return base64.b64encode(vector.tobytes()).decode() if form == "base64" else vector.tolist()
