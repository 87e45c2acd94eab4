"""Refusals, and their form in each protocol."""

from __future__ import annotations

import contextlib
import json
import traceback
from collections.abc import Iterator
from typing import Any, TypeVar

import pydantic
from starlette.responses import Response

from lowbeam._native import Error
from lowbeam._progress import logger

Schema = TypeVar("Schema", bound=pydantic.BaseModel)

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self._param, self._code = status, param, code

    def as_openai(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self._param, "code": self._code}}

    def response(self, path: str) -> Response:
        body = {"error": str(self)} if "/v2/" in f"{path}/" else self.as_openai()
        return Response(json.dumps(body), self.status, _HEADERS.get(self.status), "application/json")


def as_refusal(error: Exception) -> Refusal:
    """Anything else is lowbeam's own fault. Its message may quote a prompt, so the log gets only its place."""
    if isinstance(error, Refusal):
        return error
    logger.error(
        "a request failed with %s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    )
    return Refusal(500, f"the server failed with {type(error).__name__}; its log says where")


@contextlib.contextmanager
def blaming_the_request() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Refusal(400, str(error)) from None


def parsed(schema: type[Schema], body: bytes | bytearray) -> Schema:
    try:
        return schema.model_validate_json(body)
    except pydantic.ValidationError as error:
        # Of a union's alternatives, the one that got furthest is what the client meant.
        fault = max(error.errors(include_input=False, include_url=False), key=_progress)
        path = [str(part) for part in fault["loc"] if "[" not in str(part) and part not in ("str", "constrained-str")]
        complaint = "this server does not support it" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise Refusal(400, f"{'.'.join(path) or 'the body':.200}: {complaint}", next(iter(path), None)) from None


def _progress(fault: Any) -> tuple[int, bool]:
    return len(fault["loc"]), not fault["type"].endswith("_type")
