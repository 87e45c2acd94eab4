"""Lets one thread temporarily redirect the calls of some modules, without modifying those modules."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from lowbeam import _torch_private
from lowbeam._tracing.threads import is_tracing

Router: TypeAlias = Callable[[torch.nn.Module], Callable[..., Any] | None]
"""Returns the function to call in place of a module's hooks and `forward`, or None to call the module as usual."""


class _Override(threading.local):
    """A descriptor that is installed on `nn.Module` only while some thread has a router."""

    router: Router | None = None

    def __get__(self, module: torch.nn.Module | None, _cls: type | None = None) -> Callable[..., Any] | None:
        if torch.compiler.is_dynamo_compiling() or module is None or self.router is None or is_tracing():
            return None
        return self.router(module)


_override = _Override()
_lock = threading.Lock()
_users = 0


@contextlib.contextmanager
def routed_by(router: Router) -> Iterator[None]:
    _count_user(1)
    outer, _override.router = _override.router, router
    try:
        yield
    finally:
        _override.router = outer
        _count_user(-1)


def unrouted(call: Callable[..., Any], *args: Any) -> Any:
    outer, _override.router = _override.router, None
    try:
        return call(*args)
    finally:
        _override.router = outer


def _count_user(change: int) -> None:
    global _users
    with _lock:
        _users += change
        if _users == max(change, 0):
            _torch_private.set_call_override(_override if _users else None)
