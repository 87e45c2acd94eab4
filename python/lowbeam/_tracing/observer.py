"""Observes which Python functions a trace runs, and which of their calls are side effects."""

from __future__ import annotations

import datetime
import io
import logging
import os
import random
import time
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch

from lowbeam import _native, _torch_private
from lowbeam._tracing.code import Code, is_installed, is_tracked
from lowbeam._tracing.effects import Effect, EffectKind
from lowbeam._tracing.snapshot import Snapshot

_IMPURE_MODULES = {"queue", "random", "secrets", "shutil", "socket", "subprocess", "threading", "uuid"}
_FILE_ACCESS = ("open", "read", "write", "touch", "mkdir", "unlink")
_NOW = ("now", "today", "utcnow")


class Observer:
    def __init__(
        self,
        on_code: Callable[[Code], None],
        snapshot: Snapshot,
        note_effect: Callable[[Effect], None],
        builtins: dict[str, Any],
    ) -> None:
        """Calls `on_code` just before each function first runs. In that function, `builtins` shadow Python's own."""
        self._on_new_code, self._snapshot, self._note_effect, self._builtins = on_code, snapshot, note_effect, builtins
        self._shadowed: list[tuple[dict[str, Any], str]] = []

    def observe(self, run: Callable[[], Any]) -> Any:
        # Without `disable`, Dynamo would trace these callbacks as the model's code inside a branch or a loop.
        observer = _native.CodeObserver(*map(torch.compiler.disable, (self._on_code, self._on_call)))
        try:
            return observer.observe(run)
        finally:
            for namespace, name in self._shadowed:
                del namespace[name]

    def _on_code(self, frame: types.FrameType) -> bool:
        """Returns whether `_on_call` should be told of this function's calls."""
        namespace, module = frame.f_globals, str(frame.f_globals.get("__name__"))
        if frame.f_code is logging.Logger.handle.__code__:
            self._on_log(frame)
        if not is_tracked(module) and not _torch_private.is_control_flow(module):
            return False
        if _torch_private.is_dynamo_guard_namespace(namespace):
            return False
        if any(outer.f_globals is vars(logging) for outer, _ in traceback.walk_stack(frame)):  # inside a log handler
            return False
        self._on_new_code(Code(frame.f_code, namespace))
        for name in self._builtins.keys() & frame.f_code.co_names if is_tracked(module) else ():
            if name not in namespace and not (name == "isinstance" and module.startswith("torch.")):
                namespace[name] = self._builtins[name]
                self._shadowed.append((namespace, name))
        return not is_installed(namespace)  # a library's printing or timing is not the model's side effect

    def _on_call(self, frame: types.FrameType, callee: Any) -> None:
        if callee is next and self._snapshot.iterators:
            self._note_effect(Effect(f"advances {self._snapshot.iterators[0].path()}"))
        elif impure := _impure_function(callee):
            name, kind = impure
            self._note_effect(Effect(f"calls {name} in {frame.f_code.co_name}", kind))

    def _on_log(self, frame: Any) -> None:
        while frame.f_globals is vars(logging):
            frame = frame.f_back
        if not is_installed(frame.f_globals):
            self._note_effect(Effect(f"logs a message in {frame.f_code.co_name}"))


def _impure_function(callee: Any) -> tuple[str, EffectKind] | None:
    """The name and the kind of effect of a code object or a C function. None if it is not known to be impure."""
    if isinstance(callee, types.CodeType):
        path = os.path.relpath(callee.co_filename, os.path.dirname(os.__file__))
        module = path.removesuffix(".py").partition(os.sep)[0]
        is_impure = module in _IMPURE_MODULES or (module == "pathlib" and callee.co_name.startswith(_FILE_ACCESS))
        kind = EffectKind.CALLS_RANDOM if module == "random" else EffectKind.OTHER
        return (f"{module}.{callee.co_name}", kind) if is_impure else None
    owner: Any = getattr(callee, "__self__", None)
    if isinstance(owner, random.Random):
        return f"random.{callee.__name__}", EffectKind.CALLS_RANDOM
    is_clock = owner is time or (
        callee.__name__ in _NOW and issubclass(type(owner), type) and issubclass(owner, datetime.date)
    )
    is_impure = callee in (print, input, open, os.urandom) or is_clock or isinstance(owner, io.IOBase)
    return (str(callee.__qualname__), EffectKind.OTHER) if is_impure else None
