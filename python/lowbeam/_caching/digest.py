"""Digests of Python values that are equal in two processes only if the values are."""

from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import hashlib
import pickle
import sys
import threading
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from lowbeam._tracing.code import is_installed
from lowbeam._tracing.snapshot import ByIdentity

_BY_REPR = {bool, int, float, str, complex, range, type(None), type(...), torch.device, torch.dtype}
# What an instance of these holds cannot change a trace. Which of them are one object, a snapshot already says.
_STATELESS = {object, type(threading.Lock()), type(threading.RLock()), type(vars(abc.ABC)["_abc_impl"])}
_DESCRIPTORS = {types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType}


class Unkeyable(Exception):
    """Something that a trace depended on cannot be compared between processes. The message follows "as"."""


def digest_of(value: Any) -> str:
    """It also covers the files in which the user's own classes and modules among the value are defined."""
    describer = _Describer()
    return _hashed(describer.describe(value) + sources_digest(describer.modules))


@functools.lru_cache(maxsize=16384)
def code_digest(code: types.CodeType) -> str:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    body = code.co_code, code.co_consts, getattr(code, "co_exceptiontable", b""), code.co_firstlineno
    return _hashed(_Describer().describe((arguments, names, body)))


def sources_digest(modules: Iterable[str]) -> str:
    paths = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in sorted(modules))
    return _hashed(str([_hashed(_content_of(path)) for path in paths if isinstance(path, str)]))


def _content_of(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:  # as for a notebook's cell, whose functions are still compared by their code
        return b""


def _hashed(content: Any) -> str:
    return hashlib.sha256(content.encode(errors="surrogatepass") if type(content) is str else content).hexdigest()[:32]


def is_users(module: str) -> bool:
    return not is_installed(getattr(sys.modules.get(module), "__dict__", {"__name__": module}))


class _Describer:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._classes: dict[type, str] = {}

    def describe(self, value: Any) -> str:
        cls = type(value)
        if cls in _BY_REPR:
            return repr(value)
        if cls is ByIdentity:
            return self.describe(value.value)
        if issubclass(cls, type):
            return self._classes.get(value) or self._classes.setdefault(value, self._class(value))
        if cls in (bytes, bytearray):
            return f"<{_hashed(value)}>"
        if cls in (list, tuple, torch.Size):
            return f"[{','.join(map(self.describe, value))}]"
        if cls is dict:
            return f"dict{self.describe(list(value.items()))}"
        if cls in (set, frozenset):
            return f"set{sorted(map(self.describe, value))}"
        if cls is types.CodeType:
            return code_digest(value)
        return f"{self.describe(cls)}({self._opaque(value)})"

    def _class(self, cls: type) -> str:
        self._note(cls.__module__)
        return f"{cls.__module__}.{cls.__qualname__}{getattr(cls, '_fields', '') if issubclass(cls, tuple) else ''}"

    def _note(self, module: str) -> None:
        if is_users(module):
            self.modules.add(module)

    def _opaque(self, value: Any) -> str:
        """An object into which a snapshot does not look."""
        cls = type(value)
        if cls in _STATELESS or cls.__name__ == "_tuplegetter":
            return ""
        if cls in _DESCRIPTORS:
            return str(value.__name__)
        if issubclass(cls, types.ModuleType):
            self._note(value.__name__)
            return str(value.__name__)
        if issubclass(cls, enum.Enum):
            return self.describe((value.name, value.value))
        if cls is dataclasses.Field:  # its default is part of the class's `__init__` too, which a snapshot follows
            return self.describe((value.name, value.init, value.compare, value.default, dict(value.metadata)))
        if cls is types.FunctionType:
            if is_users(value.__module__) or not is_installed(value.__globals__):
                raise Unkeyable(f"the function {value.__qualname__} is held where its closure is not followed")
            return f"{value.__module__}.{value.__qualname__} {code_digest(value.__code__)}"
        if issubclass(cls, torch.nn.Module | torch.Tensor):
            raise Unkeyable(f"a {cls.__name__} is held in a set, or by an object that cannot be looked into")
        if cls.__module__.startswith(("torch._ops", "torch._higher_order_ops")):
            return str(value)
        self._note(cls.__module__)
        self._note(str(getattr(value, "__module__", cls.__module__)))
        try:
            return _hashed(pickle.dumps(value))  # it is never loaded
        except Exception:  # a class may raise anything to say that it cannot be pickled
            raise Unkeyable(f"it can reach a {cls.__module__}.{cls.__qualname__}, whose state is hidden") from None
