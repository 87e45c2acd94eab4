"""Which Python code a trace runs, and which of its calls no graph can repeat."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import time
import types
from collections.abc import Callable
from typing import Any

import torch

from lowbeam import _native, _torch_private
from lowbeam._tracing import floats
from lowbeam._tracing.code import Code, is_followed, is_installed
from lowbeam._tracing.snapshot import Snapshot

_IMPURE_FILES = {"queue.py", "random.py", "secrets.py", "socket.py", "subprocess.py", "threading.py", "uuid.py"}


class Observer:
    def __init__(self, snapshot: Snapshot, code: list[Code], note_effect: Callable[[str], None]) -> None:
        """Each function is added to `snapshot` and to `code` just before it first runs."""
        self._snapshot, self._code, self._note_effect = snapshot, code, note_effect
        self._float_checks: contextlib.ExitStack | None = None

    def allow_traced_floats(self, stack: contextlib.ExitStack) -> None:
        """Until the stack closes, the code that runs takes a traced float for an instance of `float`."""
        self._float_checks = stack

    def observe(self, run: Callable[[], Any]) -> Any:
        # Inside a branch or a loop, Dynamo would take these for the model's functions.
        return _native.CodeObserver(*map(torch.compiler.disable, (self._on_code, self._on_call))).observe(run)

    def _on_code(self, frame: types.FrameType) -> bool:
        namespace, module = frame.f_globals, str(frame.f_globals.get("__name__"))
        if frame.f_code is logging.Logger.handle.__code__:
            self._on_log(frame)
        if not is_followed(module) and not _torch_private.is_control_flow(module):
            return False
        if self._float_checks and "isinstance" not in namespace and not module.startswith("torch."):
            namespace["isinstance"] = floats.is_instance
            self._float_checks.callback(namespace.pop, "isinstance")
        self._code.append(code := Code(frame.f_code, namespace))
        self._snapshot.add_code(code)
        return not is_installed(namespace)  # what libraries print or time is no part of a model

    def _on_call(self, frame: types.FrameType, callee: Any) -> None:
        if callee is next and self._snapshot.iterators:
            self._note_effect(f"advances {self._snapshot.iterators[0].path()}")
        elif name := _impure_name(callee):
            self._note_effect(f"calls {name} in {frame.f_code.co_name}")

    def _on_log(self, frame: Any) -> None:
        while frame.f_globals is vars(logging):
            frame = frame.f_back
        if not is_installed(frame.f_globals):
            self._note_effect(f"logs a message in {frame.f_code.co_name}")


def _impure_name(callee: Any) -> str | None:
    if isinstance(callee, types.CodeType):
        folder, file = os.path.split(callee.co_filename)
        if file in _IMPURE_FILES and folder == os.path.dirname(os.__file__):
            return f"{file.removesuffix('.py')}.{callee.co_name}"
        return None
    owner = getattr(callee, "__self__", None)
    is_impure = callee in (print, input, open, os.urandom) or owner is time or isinstance(owner, io.IOBase)
    return str(callee.__qualname__) if is_impure else None
