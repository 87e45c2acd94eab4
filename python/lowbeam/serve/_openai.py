"""The routes of OpenAI's API."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lowbeam.serve import _completions
from lowbeam.serve._embeddings import ServedEmbedder
from lowbeam.serve._errors import Refusal, Schema, parsed
from lowbeam.serve._generating import ServedGenerator
from lowbeam.serve._limits import Limits
from lowbeam.serve._requests import Chat, Completion, Embedding

Served = TypeVar("Served")


def routes(served: Mapping[str, object], limits: Limits) -> list[Route]:
    created = int(time.time())

    def named(name: str, kind: type[Served], noun: str) -> Served:
        if not isinstance(found := served.get(name), kind) or found is None:
            others = [own for own, each in served.items() if isinstance(each, kind)]
            message = f"there is no {noun} named {name!r:.80}; this server has {others}"
            raise Refusal(404, message, "model", "model_not_found")
        return found

    def described(name: str) -> dict[str, Any]:
        named(name, object, "model")
        return {"id": name, "object": "model", "created": created, "owned_by": "lowbeam"}

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": list(map(described, served))})

    async def model(request: Request) -> Response:
        return JSONResponse(described(request.path_params["name"]))

    async def chat_completions(request: Request) -> Response:
        asked = _read(Chat, request, limits)
        generator = named(asked.model, ServedGenerator, "generator")
        return await _completions.chat(generator, asked, limits, request.scope["cleanup"])

    async def completions(request: Request) -> Response:
        asked = _read(Completion, request, limits)
        generator = named(asked.model, ServedGenerator, "generator")
        return await _completions.complete(generator, asked, limits, request.scope["cleanup"])

    async def embeddings(request: Request) -> Response:
        asked = _read(Embedding, request, limits.for_embeddings())
        return await named(asked.model, ServedEmbedder, "embedder").embed(asked)

    return [
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/v1/chat/completions", chat_completions, methods=["POST"]),
        Route("/v1/completions", completions, methods=["POST"]),
        Route("/v1/embeddings", embeddings, methods=["POST"]),
    ]


def _read(schema: type[Schema], request: Request, limits: Limits) -> Schema:
    limits.check_text_body(len(request.scope["body"]))
    return parsed(schema, request.scope["body"])
