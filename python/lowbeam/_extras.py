"""The libraries that only some of lowbeam's functions need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from lowbeam._native import Error


@contextlib.contextmanager
def needing(message: str) -> Iterator[None]:
    """Wraps imports. The message says what to install."""
    try:
        yield
    except ImportError as error:
        raise Error(f"{message} ({error})") from error
