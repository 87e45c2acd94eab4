"""Isolates a trace from other threads.

`torch.export` sets flags and replaces methods for the whole process, and puts fake tensors into the module that it
traces. So only one trace runs at a time. Meanwhile other threads wait before calling a module, and see its real
weights.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from lowbeam import _torch_private

# The wait is bounded, because the trace may itself be waiting for the thread that it blocks.
_MAX_WAIT_SECONDS = 120


class _ThreadState(threading.local):
    depth = 0


_this_thread = _ThreadState()


@contextlib.contextmanager
def tracing_alone() -> Iterator[None]:
    """Holds the process-wide tracing lock, so that no other thread traces meanwhile."""
    with _torch_private.tracing_lock():
        _this_thread.depth += 1
        try:
            yield
        finally:
            _this_thread.depth -= 1


@contextlib.contextmanager
def exporting_alone() -> Iterator[None]:
    """Wraps a call into `torch.export`.

    During an export, `torch.compile` silently returns the model uncompiled, on any thread. So it is patched to wait.
    """
    with tracing_alone():
        compile_now = torch.compile

        @functools.wraps(compile_now)
        def compile_afterwards(*args: Any, **kwargs: Any) -> Any:
            with _torch_private.tracing_lock():
                return compile_now(*args, **kwargs)

        with mock.patch.object(torch, "compile", compile_afterwards), _torch_private.global_hooks_for_models_only():
            yield


def is_tracing() -> bool:
    """Whether this thread is tracing, for lowbeam or for anything else."""
    return _torch_private.is_tracing_on_this_thread() or _this_thread.depth > 0


@contextlib.contextmanager
def hidden_from_other_threads(module: torch.nn.Module) -> Iterator[None]:
    """Wraps an export of the module. Other threads see its real weights, and their module calls wait."""
    registries = (table for part in module.modules() for table in _torch_private.registries_of(part))
    real = {id(table): dict(table) for table in registries}
    tracer, untraced = threading.get_ident(), _torch_private.untraced_module_methods()

    is_over, has_waited_too_long = threading.Event(), threading.Event()

    def real_attribute(module: torch.nn.Module, name: str) -> Any:
        value = untraced["__getattr__"](module, name)
        tables = _torch_private.registries_of(module) if _torch_private.is_fake(value) else ()
        return next((real.get(id(table), table)[name] for table in tables if name in table), value)

    def call_afterwards(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Waits for the export, as libraries such as transformers assume one thread while `is_compiling()` is true."""
        if not has_waited_too_long.is_set() and not is_over.wait(_MAX_WAIT_SECONDS):
            has_waited_too_long.set()
        return untraced["__call__"](module, *args, **kwargs)

    def for_the_tracer_only(name: str, traced: Callable[..., Any]) -> Callable[..., Any]:
        for_others = real_attribute if name == "__getattr__" else call_afterwards

        def method(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            is_tracer = torch.compiler.is_dynamo_compiling() or threading.get_ident() == tracer
            return (traced if is_tracer else for_others)(module, *args, **kwargs)

        return method

    try:
        with _torch_private.wrapping_module_methods(for_the_tracer_only):
            yield
    finally:
        is_over.set()
