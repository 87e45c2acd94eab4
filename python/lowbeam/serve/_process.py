"""Runs the application in this process, on uvicorn."""

from __future__ import annotations

import ctypes
import ipaddress
import signal
import socket
import sys
import threading
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lowbeam._native import Error
from lowbeam.serve._errors import Refusal
from lowbeam.serve._gate import PATIENCE_SECONDS, Gate

_M_ARENA_MAX = -8


def run(application: Gate, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serves what `app` gave until SIGTERM or Ctrl-C, and then finishes the requests that have begun.

    Args:
        port: 0 takes any free one. The address is printed either way.
    """
    # Any waiting thread may run a generator's step. With a heap for each, every one would keep a step's memory.
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    with _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        served: ASGIApp = application
        if not application.has_key and _is_loopback(address):
            served = _for_local_clients(application)
        elif not application.has_key:
            print("lowbeam: whoever can reach this address may use it; set LOWBEAM_API_KEY", file=sys.stderr)
        # A proxy or a client that reuses a connection just as the server closes it gets an error.
        config = uvicorn.Config(served, log_level="warning", ws="none", timeout_keep_alive=2 * PATIENCE_SECONDS)
        server = uvicorn.Server(config)
        # Once it has drained, uvicorn raises the signal again, for the handler that it found.
        is_main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGTERM, server.handle_exit) if is_main else None
        print(f"lowbeam: serving at http://{f'[{address}]' if ':' in address else address}:{port}", file=sys.stderr)
        try:
            server.run([listener])
        finally:
            if before is not None:
                signal.signal(signal.SIGTERM, before)


def _listening(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((address[0], port), family=family, backlog=2048)
    except (OSError, OverflowError, UnicodeError) as error:
        raise Error(f"cannot listen on {host!r}, port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a streamed token waits for an acknowledgement
    return listener


def _for_local_clients(application: ASGIApp) -> ASGIApp:
    """A web page can make the user's browser call a loopback address. Its own site then shows in one of two headers."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if all(map(_is_local_url, (f"//{headers.get('host', 'localhost')}", headers.get("origin", "//localhost")))):
            return await application(scope, receive, send)
        refusal = Refusal(403, "this request names another host or origin; for those, start the server with an API key")
        await refusal.response(scope["path"])(scope, receive, send)

    return checked


def _is_local_url(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or _is_loopback(host)
    except ValueError:
        return False


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
