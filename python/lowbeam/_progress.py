"""What lowbeam says of its work: to the logger named "lowbeam", and, of long steps, to a terminal."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import logging
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

logger = logging.getLogger("lowbeam")

_CLEAR_LINE = "\r\033[K"
_shown: contextvars.ContextVar[list[str]] = contextvars.ContextVar("what the ticker shows")


class FallbackWarning(UserWarning):
    """Some of a model's work runs in PyTorch. The message says which, and why."""


@contextlib.contextmanager
def step(activity: str) -> Iterator[None]:
    start, is_done = time.perf_counter(), threading.Event()
    shown, ticker = [activity], None
    token = _shown.set(shown)
    if sys.stderr is not None and sys.stderr.isatty():
        ticker = threading.Thread(target=_tick, args=(shown, is_done, sys.stderr), daemon=True)
        ticker.start()
    try:
        yield
    finally:
        _shown.reset(token)
        is_done.set()
        if ticker:
            ticker.join()
    logger.info("%s took %.2f s", activity, time.perf_counter() - start)


def show(part: str) -> None:
    """Says how far the present step has come."""
    _shown.get([""])[0] = part
    logger.debug("%s", part)


def _tick(shown: list[str], is_done: threading.Event, terminal: TextIO) -> None:
    for seconds in itertools.count():
        if is_done.wait(1):
            print(_CLEAR_LINE if seconds else "", end="", file=terminal, flush=True)
            return
        print(f"{_CLEAR_LINE}lowbeam: {shown[0]} ({seconds + 1} s)", end="", file=terminal, flush=True)


@contextlib.contextmanager
def debugging(is_on: bool) -> Iterator[None]:
    """Shows all that is logged meanwhile, on standard error unless logging has been set up."""
    if not is_on:
        yield
        return
    level, handler = logger.level, logging.NullHandler() if logger.hasHandlers() else logging.StreamHandler()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
