"""Errors that callers of PyTorch already catch."""

from __future__ import annotations

import functools
import sys
from typing import Any

from lowbeam._native import Error


def linalg_error(message: bytes) -> Error:
    """An `Error` that is also a `torch.linalg.LinAlgError`, if torch is loaded."""
    torch = sys.modules.get("torch")
    return (_error_that_is_also(torch.linalg.LinAlgError) if torch else Error)(message.decode(errors="replace"))


@functools.cache
def _error_that_is_also(base: type[Exception]) -> type[Error]:
    def reduce(error: Error) -> Any:
        return linalg_error, (str(error).encode(),)

    return type("LinAlgError", (Error, base), {"__module__": "lowbeam", "__reduce__": reduce})
