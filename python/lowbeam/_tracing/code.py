"""Analyses the code that a trace runs: who owns it, and which globals and attributes it can reach."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from types import CodeType
from typing import Any, NamedTuple
from unittest import mock

from torch.compiler import is_dynamo_compiling

# These are no part of any model. Snapshots leave out their Python state, and errors do not cite their lines.
LIBRARY_PACKAGES = {"lowbeam", "mpmath", "numpy", "sympy", "torch"} | sys.stdlib_module_names
_MODULE_BASE = "torch.nn.modules.module"
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
# These reach attributes without naming them.
_REFLECTION = {"__dict__", "vars", "asdict", "astuple", "attrgetter", "methodcaller", "getmembers"}
_MODULE_OF = operator.attrgetter("__module__")
_ANY_VARIABLE = "="  # no variable has this name


class Code(NamedTuple):
    """A function's code, with the globals that it ran with."""

    code: CodeType
    namespace: dict[str, Any]


def is_tracked(module_name: object) -> bool:
    """Whether this Python module can hold model state. PyTorch's layers can, unlike the rest of PyTorch."""
    name = str(module_name)
    if name.startswith("namedtuple_") and name not in sys.modules:  # Python has generated this constructor
        return False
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
    """A relative import's name starts with its dots."""
    any: list[str]
    """Every name, attributes included."""
    assigned: list[str]
    """The attributes that the code sets or deletes."""
    reflected: list[str]
    """The objects whose attributes the code reaches by reflection: "self", or "any" object."""
    compared: list[str]
    """The right operands of its `is` tests, other than constants and globals."""


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    named = [each.argval for each in instructions if each.opname.endswith("_GLOBAL")]
    if "globals" in named:
        named += [constant for constant in code.co_consts if isinstance(constant, str)]
    triples = list(zip(instructions, instructions[1:], instructions[2:], strict=False))
    imported = ["." * level.argval + each.argval for level, _, each in triples if each.opname == "IMPORT_NAME"]
    compared = [
        str(right.argval)
        for left, right, each in triples
        if each.opname == "IS_OP" and left.opname != "LOAD_CONST" and right.opname not in ("LOAD_CONST", "LOAD_GLOBAL")
    ]
    assigned = [each.argval for each in instructions if each.opname in ("STORE_ATTR", "DELETE_ATTR")]
    reflected = [
        "self" if (before.argval, each.argval) == ("self", "__dict__") else "any"
        for before, each in itertools.pairwise([instructions[-1], *instructions])
        if each.opcode in dis.hasname and each.argval in _REFLECTION
    ]
    reflected += ["any" for each in instructions if each.opname == "MATCH_CLASS"]  # a pattern may read any field
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    columns = zip((named, imported, code.co_names, assigned, reflected, compared), *inner, strict=True)
    return Names(*(list(dict.fromkeys(itertools.chain(*lists))) for lists in columns))


class AttributeUses:
    """The names of all attributes that the traced code may have read or set. It cannot have touched any other."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._assigned: set[str] = set()
        self._reaches_everything = False
        self._reflecting_modules: set[str] = set()
        """The Python modules in which some method goes through `self.__dict__`."""
        self.looked_up: set[str] = set()
        """The names that were given to `getattr` and the like."""
        self.variables: set[str] = set()
        """The environment's variables that were asked for, whether or not they are set."""

    @staticmethod
    def of(code: Iterable[Code], looked_up: Iterable[str], variables: Iterable[str]) -> AttributeUses:
        uses = AttributeUses()
        uses.looked_up.update(looked_up)
        uses.variables.update(variables)
        for function in code:
            uses.add(function)
        return uses

    def add(self, function: Code) -> None:
        names, module = names_in(function.code), str(function.namespace.get("__name__"))
        self._read.update(names.any)
        self._assigned.update(names.assigned)
        if module == _MODULE_BASE:  # `nn.Module` reads `__dict__` only for its own tables
            return
        self._reaches_everything |= "any" in names.reflected
        if not is_tracked(module):  # Dynamo reads code without running it
            self._reaches_everything = True
            self.variables.add(_ANY_VARIABLE)
        if "self" in names.reflected:
            self._reflecting_modules.add(module)

    def names(self, name: Any) -> bool:
        return name in self._read or name in self.looked_up

    def may_read(self, cls: type, name: Any) -> bool:
        return self.names(name) or name in _MODULE_TABLES or str(name).startswith("__") or self._reaches_all_of(cls)

    def may_assign(self, cls: type, name: Any) -> bool:
        return name in self._assigned or self._reaches_all_of(cls)

    def _reaches_all_of(self, cls: type) -> bool:
        return self._reaches_everything or not self._reflecting_modules.isdisjoint(map(_MODULE_OF, cls.__mro__))

    def environment(self) -> list[tuple[str, str | None]]:
        """The present values of the variables that may have been read."""
        return [
            (name, os.environ.get(name)) for name in sorted(os.environ if self.reads_any_variable() else self.variables)
        ]

    def reads_any_variable(self) -> bool:
        return _ANY_VARIABLE in self.variables

    def recording_environment(self) -> contextlib.AbstractContextManager[Any]:
        """All of `os.environ`'s ways to read, and `os.getenv`, go through the two methods that this replaces."""
        cls = type(os.environ)
        get, names = cls.__getitem__, cls.__iter__

        def recording_get(environment: Any, name: Any) -> Any:
            if not is_dynamo_compiling() and isinstance(name, str | bytes) and _is_asked_by_model():
                self.variables.add(os.fsdecode(name))
            return get(environment, name)

        def recording_names(environment: Any) -> Any:
            if not is_dynamo_compiling() and _is_asked_by_model():
                self.variables.add(_ANY_VARIABLE)
            return names(environment)

        return mock.patch.multiple(cls, __getitem__=recording_get, __iter__=recording_names)

    def recording_builtins(self) -> dict[str, Callable[..., Any]]:
        """Replacements for `getattr`, `hasattr`, `setattr` and `delattr` that record the attribute's name."""

        def recording(builtin: Callable[..., Any], *tables: set[str]) -> Callable[..., Any]:
            def call(target: Any, name: str, *more: Any) -> Any:
                if not is_dynamo_compiling():
                    for table in tables:
                        table.add(name)
                return builtin(target, name, *more)

            return call

        readers = {each.__name__: recording(each, self.looked_up) for each in (getattr, hasattr)}
        return readers | {each.__name__: recording(each, self.looked_up, self._assigned) for each in (setattr, delattr)}


def _is_asked_by_model() -> bool:
    """Whether the innermost caller outside Python's library is tracked. PyTorch reads variables too."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(2)))
    return is_tracked(next((name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names), "os"))
