"""Puts the server together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from lowbeam import _api, _native
from lowbeam._embedding.api import ATTACHMENT, load_embedder
from lowbeam._embedding.embedder import Embedder
from lowbeam._engine import Engine
from lowbeam._generation.api import load_generator
from lowbeam._generation.generator import Generator
from lowbeam._native import Error
from lowbeam._options import OPTIONS
from lowbeam.serve import _kserve, _openai
from lowbeam.serve._embeddings import ServedEmbedder
from lowbeam.serve._gate import Gate
from lowbeam.serve._generating import ServedGenerator
from lowbeam.serve._limits import Limits
from lowbeam.serve._metrics import Metrics

Model: TypeAlias = Generator | Embedder | Engine


def app(
    models: Mapping[str, Model],
    *,
    api_key: str | None = None,
    max_body_bytes: int = 32 << 20,
    max_requests: int = 256,
    max_tokens: int = 65536,
    max_batch_size: int = 32,
) -> Gate:
    """An ASGI application: OpenAI's API for generators and embedders, and the Open Inference Protocol for engines.

    Args:
        models: Each model under the name that clients are to call it by.
        api_key: What clients must send as a bearer token. By default, `LOWBEAM_API_KEY` if that is set.
        max_body_bytes: A larger request gets 413.
        max_requests: How many may run or wait at once. A further one gets 429.
        max_tokens: How many one request may bring and ask for together. A larger one gets 413.
        max_batch_size: How many rows of several requests an engine gets in one call.
    """
    if not isinstance(models, Mapping) or not models:
        raise Error("models must be a dict from names to generators, embedders and engines, with at least one")
    api_key = os.environ.get("LOWBEAM_API_KEY") if api_key is None else api_key
    if api_key is not None and (not isinstance(api_key, str) or not api_key or api_key != api_key.strip()):
        raise Error("the API key is empty, or has white space at an end; give a proper one, or none")
    limits, metrics = Limits(max_body_bytes, max_requests, max_tokens, max_batch_size), Metrics()
    served = {name: _served(name, model, limits, metrics) for name, model in models.items()}
    routes = [
        *_openai.routes(served, limits),
        *_kserve.routes({name: each for name, each in served.items() if isinstance(each, _kserve.ServedEngine)}),
        *(Route(path, health) for path in ("/health", "/v2/health/live", "/v2/health/ready")),
        Route("/metrics", metrics.report, name="metrics"),
    ]
    return Gate(Router(routes), {"health"}, api_key, limits, metrics)


async def health(_: Request) -> Response:
    """Models are loaded before the server listens, so one that answers is ready."""
    return JSONResponse({"live": True, "ready": True})


def _served(name: str, model: Model, limits: Limits, metrics: Metrics) -> object:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise Error(f"a model's name must be printable text, not {name!r}")
    if isinstance(model, Generator):
        if not model.has_tokenizer:
            raise Error(f"{name!r} has no tokenizer, and so gives no text; give compile_generator one")
        return ServedGenerator(name, model, limits, metrics)
    if isinstance(model, Embedder):
        return ServedEmbedder(name, model, limits, metrics)
    if isinstance(model, Engine):
        return _kserve.ServedEngine(name, model, limits, metrics)
    raise Error(f"{name!r} is a {type(model).__name__}; compile it, or open its file with lowbeam.serve.load")


def load(path: str | os.PathLike[str], **options: Any) -> Model:
    """Opens a generator, an embedder or an engine, as the file says. Only a generator gets the cache's options."""
    attachments = _native.attachments_of(os.fsencode(path))
    if "generator" in attachments:
        return load_generator(path, **options)
    options = without_generator_options(options)
    return load_embedder(path, **options) if ATTACHMENT in attachments else _api.load(path, **options)


def without_generator_options(options: Mapping[str, Any]) -> dict[str, Any]:
    own = {name for name, option in OPTIONS.items() if option.targets == _native.FOR_GENERATORS}
    return {name: value for name, value in options.items() if name not in own}
