"""Analyses the code that a trace runs: who owns it, and which globals and attributes it can reach."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from torch.compiler import is_dynamo_compiling

# These are no part of any model. Snapshots leave out their Python state, and errors do not cite their lines.
LIBRARY_PACKAGES = {"lowbeam", "mpmath", "numpy", "sympy", "torch"} | sys.stdlib_module_names
_MODULE_BASE = "torch.nn.modules.module"
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
# These reach attributes without naming them.
_REFLECTION = {"__dict__", "vars", "asdict", "astuple", "attrgetter", "methodcaller", "getmembers"}


class Code(NamedTuple):
    """A function's code, with the globals that it ran with."""

    code: CodeType
    namespace: dict[str, Any]


def is_tracked(module_name: object) -> bool:
    """Whether this Python module can hold model state. PyTorch's layers can, unlike the rest of PyTorch."""
    name = str(module_name)
    return name.partition(".")[0] not in LIBRARY_PACKAGES or name.startswith(
        ("torch.nn.", "torch.ao.", "torch.distributions.")
    )


def is_installed(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals belong to a library rather than to the user's own code."""
    path = str(namespace.get("__file__"))
    return "site-packages" in path or "dist-packages" in path or not is_tracked(namespace.get("__name__"))


class Names(NamedTuple):
    """The names that a function's code uses, including the code of its inner functions."""

    globals: list[str]
    imported: list[str]
    any: list[str]
    """Every name, attributes included."""
    assigned: list[str]
    """The attributes that the code sets or deletes."""
    reflected: list[str]
    """The objects whose attributes the code reaches by reflection: "self", or "any" object."""


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    instructions = list(dis.get_instructions(code))
    named = [each.argval for each in instructions if each.opname.endswith("_GLOBAL")]
    if "globals" in named:
        named += [constant for constant in code.co_consts if isinstance(constant, str)]
    imported = [each.argval for each in instructions if each.opname == "IMPORT_NAME"]
    assigned = [each.argval for each in instructions if each.opname in ("STORE_ATTR", "DELETE_ATTR")]
    reflected = [
        "self" if (before.argval, each.argval) == ("self", "__dict__") else "any"
        for before, each in itertools.pairwise([instructions[-1], *instructions])
        if each.opcode in dis.hasname and each.argval in _REFLECTION
    ]
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    columns = zip((named, imported, code.co_names, assigned, reflected), *inner, strict=True)
    return Names(*(list(dict.fromkeys(itertools.chain(*lists))) for lists in columns))


class AttributeUses:
    """The names of all attributes that the traced code may have read or set. It cannot have touched any other."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._assigned: set[str] = set()
        self._reaches_everything = False
        self._reflecting_modules: set[str] = set()
        """The Python modules in which some method goes through `self.__dict__`."""

    def add(self, function: Code) -> None:
        names, module = names_in(function.code), str(function.namespace.get("__name__"))
        self._read.update(names.any)
        self._assigned.update(names.assigned)
        if module == _MODULE_BASE:  # `nn.Module` reads `__dict__` only for its own tables
            return
        self._reaches_everything |= "any" in names.reflected or not is_tracked(
            module
        )  # Dynamo reads code without running it
        if "self" in names.reflected:
            self._reflecting_modules.add(module)

    def may_read(self, cls: type, name: Any) -> bool:
        return name in self._read or name in _MODULE_TABLES or str(name).startswith("__") or self._reaches_all_of(cls)

    def may_assign(self, cls: type, name: Any) -> bool:
        return name in self._assigned or self._reaches_all_of(cls)

    def _reaches_all_of(self, cls: type) -> bool:
        return self._reaches_everything or any(base.__module__ in self._reflecting_modules for base in cls.__mro__)

    def recording_builtins(self) -> dict[str, Callable[..., Any]]:
        """Replacements for `getattr`, `hasattr`, `setattr` and `delattr` that record the attribute's name."""

        def recording(builtin: Callable[..., Any], *tables: set[str]) -> Callable[..., Any]:
            def call(target: Any, name: str, *more: Any) -> Any:
                if not is_dynamo_compiling():
                    for table in tables:
                        table.add(name)
                return builtin(target, name, *more)

            return call

        readers = {each.__name__: recording(each, self._read) for each in (getattr, hasattr)}
        return readers | {each.__name__: recording(each, self._read, self._assigned) for each in (setattr, delattr)}
