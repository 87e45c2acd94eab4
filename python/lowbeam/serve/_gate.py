"""What every request goes through: the key, the limits, the metrics, and cancellation when its client leaves."""

from __future__ import annotations

import contextlib
import hmac
import time
from collections.abc import Collection

import anyio
from starlette.datastructures import Headers
from starlette.routing import Match, Router
from starlette.types import Message, Receive, Scope, Send

from lowbeam.serve._errors import Refusal, as_refusal
from lowbeam.serve._limits import Limits
from lowbeam.serve._metrics import Metrics

# A client may take this long to send its body, or to accept a part of the answer. Meanwhile it holds a place.
PATIENCE_SECONDS = 60
_CLIENT_LEFT = 499


class Gate:
    """An ASGI application. A route finds the body in `scope["body"]`, and an `ExitStack` in `scope["cleanup"]`."""

    def __init__(
        self, router: Router, open_routes: Collection[str], api_key: str | None, limits: Limits, metrics: Metrics
    ) -> None:
        """`open_routes` are the names of those that need no key."""
        self._router, self._open_routes, self._limits, self._metrics = router, open_routes, limits, metrics
        self._key = None if api_key is None else api_key.encode()
        self._in_flight = 0
        metrics.in_flight.set_function(lambda: self._in_flight)

    @property
    def has_key(self) -> bool:
        return self._key is not None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        start, reply = time.perf_counter(), _Reply(send)
        matches = (route for route in self._router.routes if route.matches(scope)[0] is Match.FULL)
        route = getattr(next(matches, None), "name", "unknown")
        try:
            with contextlib.ExitStack() as cleanup:
                self._admit(scope, route, cleanup)
                scope = {**scope, "body": await self._body(scope, receive), "cleanup": cleanup}
                await self._until_client_leaves(scope, receive, reply)
        except _ClientLeft:
            pass
        except Exception as error:
            # A variable that held the error would form a cycle with its traceback, and keep the body in memory.
            response = as_refusal(error).response(scope["path"])
            if reply.status is None:
                with contextlib.suppress(_ClientLeft):
                    await response(scope, receive, reply)
        self._metrics.requests.labels(route, reply.status if reply.is_whole else _CLIENT_LEFT).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - start)

    def _admit(self, scope: Scope, route: str, cleanup: contextlib.ExitStack) -> None:
        headers = Headers(scope=scope)
        if self._key is not None and route not in self._open_routes:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(key.strip().encode("latin-1"), self._key):
                raise Refusal(401, "send this server's key as 'Authorization: Bearer KEY'", code="invalid_api_key")
        if route == "unknown":
            is_known = any(each.matches(scope)[0] is Match.PARTIAL for each in self._router.routes)
            raise Refusal(405 if is_known else 404, f"this server has no {scope['method']} {scope['path']:.200}")
        if headers.get("content-encoding", "identity") != "identity":
            raise Refusal(415, "this server takes no compressed requests")
        if (length := headers.get("content-length", "")).isdecimal():
            self._check_size(int(length))
        if scope["method"] == "POST":
            self._limits.check_queue(self._in_flight + 1)
            self._in_flight += 1
            cleanup.callback(self._leave)

    def _leave(self) -> None:
        self._in_flight -= 1

    def _check_size(self, size: int) -> None:
        if size > (most := self._limits.max_body_bytes):
            raise Refusal(413, f"the body has {size:,} bytes or more, and this server takes {most:,}")

    async def _body(self, scope: Scope, receive: Receive) -> bytearray:
        body = bytearray()
        with anyio.move_on_after(PATIENCE_SECONDS):
            while scope["method"] == "POST":
                if (message := await receive())["type"] == "http.disconnect":
                    raise _ClientLeft
                body += message.get("body", b"")
                self._check_size(len(body))
                if not message.get("more_body"):
                    break
            return body
        raise Refusal(408, f"the body did not arrive within {PATIENCE_SECONDS} seconds")

    async def _until_client_leaves(self, scope: Scope, receive: Receive, reply: _Reply) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not reply.is_ending:
                tasks.cancel_scope.cancel()

        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            try:
                await self._router(scope, _nothing_more, reply)
            except Exception as error:  # the task group would wrap it
                failure = error
            tasks.cancel_scope.cancel()
        if failure:
            try:
                raise failure
            finally:
                del failure  # its traceback holds this frame, and so the body


class _ClientLeft(Exception):
    pass


class _Reply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.status: int | None = None
        self.is_ending = self.is_whole = False

    async def __call__(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        self.is_ending = message["type"] == "http.response.body" and not message.get("more_body")
        with anyio.move_on_after(PATIENCE_SECONDS), contextlib.suppress(OSError):
            await self._send(message)
            self.is_whole = self.is_ending
            return
        raise _ClientLeft


async def _nothing_more() -> Message:
    await anyio.sleep_forever()
    raise AssertionError
