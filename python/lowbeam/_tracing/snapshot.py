"""All the Python state that a model can read: whatever is reachable from its module, and the globals that it names.

A snapshot has two uses. Around a trace, it finds what the model changed, so that this can be undone. Before a call, it
shows whether anything has changed since the trace.
"""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import gc
import importlib.util
import os
import sys
import threading
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple

import numpy as np
import torch

from lowbeam import _torch_private
from lowbeam._tracing import holders
from lowbeam._tracing.code import AttributeUses, Code, is_installed, is_tracked, names_in
from lowbeam._tracing.holders import MISSING, Holder, Slot

_ATOMS = {bool, int, str, bytes, complex, range, frozenset, type(None), torch.device, torch.dtype}
_NUMBERS_AND_TEXT = (int, float, str, np.generic)
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__dict__")
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
# Instances of these modules' classes are compared by their attributes, like those of tracked modules. Any other object
# is compared by identity.
_RECORDS = {"types", "argparse", "collections", "configparser", "functools", "os"}
# During a trace, lowbeam shadows these builtins with globals of its own.
_SHADOWED = ("getattr", "hasattr", "setattr", "delattr", "isinstance")
# diffusers makes this list of a config from a set, so its order differs between processes.
_NAMES_IN_ANY_ORDER = "_use_default_values"
_PLAIN_BASES = (object, abc.ABC, Generic, types.SimpleNamespace)
_CACHED_FUNCTION = type(functools.cache(id))


class Change(NamedTuple):
    slot: Slot
    old: Any
    new: Any


class ByIdentity:
    """Wraps a value so that it compares by identity."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is ByIdentity and other.value is self.value


class Snapshot:
    def __init__(
        self,
        roots: Mapping[str, Any],
        code: Iterable[Code] = (),
        skipped: Collection[Any] = (),
        uses: AttributeUses | None = None,
    ) -> None:
        """`code` lists the functions that have run so far. The objects in `skipped` are not traversed.

        Once all the code has run, pass its `uses` to leave out the attributes that it cannot have read.
        """
        self.description: list[Any] = []
        """Equal for two snapshots that the code cannot tell apart, except by their floats and their tensors."""
        self.floats: list[tuple[Slot, float]] = []
        self.tensors: list[torch.Tensor] = []
        self.holders: list[Holder] = []
        self.cached_functions: list[Any] = []
        self.decorated: list[Any] = []
        """The functions that a decorator of PyTorch or of Python's library has made from a model's."""
        self.iterators: list[Slot] = []
        self.sets: list[tuple[Any, Any]] = []
        """Each with the name that it is held under. The description leaves out their order."""
        self.reached_code: set[types.CodeType] = set()

        self._uses = uses
        self._starts: list[tuple[int, Slot]] = []
        """Where in the description each holder's entries begin."""
        self._hook_numbers: dict[Any, int] = {}
        self._generators: list[Holder] = []
        self._visited: dict[int, tuple[int, Any]] = {id(value): (-1, value) for value in skipped}
        self._revisited: set[int] = set()
        self._pending: deque[tuple[Any, Slot]] = deque()
        # Equal code objects count as one, since another process cannot tell which of them ran.
        self._executed_code: dict[types.CodeType, set[int]] = {}
        self._functions_of: dict[types.CodeType, list[tuple[Any, Slot]]] = defaultdict(list)
        self._names: set[tuple[int, str]] = set()
        self._follows_all_functions = False
        for name, value in roots.items():
            self._visit(value, None, name)
        self._expand_pending()
        for executed in code:
            self.add_code(executed)

    def add_code(self, executed: Code) -> None:
        """Adds the closures and the globals of a function that is about to run."""
        if not is_tracked(executed.namespace.get("__name__")):
            # Dynamo reads the branches of `torch.cond` and the like without running them, so any function may be one.
            self._follows_all_functions = True
            for waiting in list(self._functions_of):
                self._follow_functions(waiting)
        else:
            self._follow_code(executed)
        self._expand_pending()

    def changes(self) -> list[Change]:
        found = []
        for holder in (*self.holders, *self._generators):
            now = holder.read()
            for key in holder.changed_keys(now):
                found.append(Change(Slot(holder, key), holder.entries.get(key, MISSING), now.get(key, MISSING)))
        return found

    def path_of_difference(self, other: list[Any]) -> str:
        """The path of the object in which this description first differs from another."""
        index = next(
            (i for i, (own, theirs) in enumerate(zip(self.description, other, strict=False)) if own != theirs),
            len(other),
        )
        return next((slot.path() for start, slot in reversed(self._starts) if start <= index), "the module")

    def is_shared(self, value: Any) -> bool:
        return id(value) in self._revisited

    def _visit(self, value: Any, holder: Holder | None, key: Any) -> None:
        cls = type(value)
        if cls is set or cls is frozenset:
            self.sets.append((key, value))
        if cls in _ATOMS:
            self.description += (cls, value)
        elif cls is float and holder and type(holder) is not holders.Immutable:
            self.description.append(cls)
            self.floats.append((Slot(holder, key), value))
        elif issubclass(cls, _NUMBERS_AND_TEXT):
            self.description += (cls, repr(value))
        elif issubclass(cls, tuple) or cls in _PARTS:
            parts = dict(enumerate(value)) if issubclass(cls, tuple) else {n: getattr(value, n) for n in _PARTS[cls]}
            self.description += (cls, len(parts))
            inside = holders.Immutable(value, Slot(holder, key))
            for name, part in parts.items():
                self._visit(part, inside, name)
            if cls is not tuple and cls not in _PARTS:
                self._visit(cls, holder, key)
        elif id(value) in self._visited:
            self.description.append(self._visited[id(value)][0])
            self._revisited.add(id(value))
        else:
            self.description.append(cls)
            self._visited[id(value)] = len(self._visited), value
            self._pending.append((value, Slot(holder, key)))

    def _expand_pending(self) -> None:
        while self._pending:
            value, slot = self._pending.popleft()
            self._expand(value, slot)

    def _add_holder(self, holder: Holder) -> None:
        self.holders.append(holder)
        entries, uses = holder.entries, self._uses
        if uses and holder.slot.key == "__dict__" and (owner := holder.slot.holder) and _is_read_by_name(owner):
            entries = {name: value for name, value in entries.items() if uses.may_read(type(owner.target), name)}
        self._starts.append((len(self.description), holder.slot))
        self.description.append(len(entries))
        are_hooks = type(holder.slot.key) is str and holder.slot.key.startswith("_forward_")
        for key, value in entries.items():
            if are_hooks and type(key) is int:  # a hook gets a new number each time that it is registered
                self.description.append(self._hook_numbers.setdefault(key, len(self._hook_numbers)))
            elif type(key) in _ATOMS:
                self.description.append(key)
            else:
                self._visit(key, None, "a key")
            self._visit(value, holder, key)

    def _expand(self, value: Any, slot: Slot) -> None:
        cls = type(value)
        if value is os.environ and self._uses and not self._uses.reads_any_variable():
            self.holders.append(variables := holders.Value(value, slot, self._uses.environment, lambda _: None))
            self._starts.append((len(self.description), slot))
            self.description.append(variables.entries)
        elif cls is list and type(slot.key) is str and slot.key == _NAMES_IN_ANY_ORDER:
            self.holders.append(holders.Sequence(value, slot))
            self.description.append(sorted(map(str, value)))
        elif issubclass(cls, dict | list | deque):
            self._add_holder(holders.Dict(value, slot) if issubclass(cls, dict) else holders.Sequence(value, slot))
            if is_tracked(cls.__module__):
                self._add_attributes(value, slot)
            if issubclass(cls, defaultdict):
                self._add_holder(holders.Attributes(value, slot, ("default_factory",)))
        elif issubclass(cls, holders.RANDOM_GENERATORS):
            self._generators.append(holders.generator_state(value, slot))
        elif (whole := holders.value_holder(value, slot)) is not None:
            self.holders.append(whole)
            self.description.append(whole.entries)
        elif cls is ContextVar:
            self._add_holder(holders.Variable(value, slot))
        elif cls is types.FunctionType:
            self._visit_function(value, slot)
        elif issubclass(cls, type):
            self._visit_class(value, slot)
        elif issubclass(cls, torch.Tensor):
            self.tensors.append(value)
            if not _torch_private.is_fake(value):
                self._visit(vars(value), holders.Immutable(value, slot), "__dict__")
        elif _is_record(cls):
            self._add_attributes(value, slot)
        else:
            self._visit_opaque(value, slot)

    def _add_attributes(self, value: Any, slot: Slot) -> None:
        if type(value) is _CACHED_FUNCTION:
            self.cached_functions.append(value)
        self._add_holder(holders.Attributes(value, slot, ("__class__", "__dict__", *_slots_of(type(value)))))

    def _visit_opaque(self, value: Any, slot: Slot) -> None:
        owner = value.__self__ if type(value) is types.BuiltinMethodType else None
        if owner is not None and not isinstance(owner, types.ModuleType):
            self.description.append(value.__name__)
            self._visit(owner, *slot)
        elif issubclass(type(value), weakref.ref):
            self._visit(value(), *slot)
        elif type(value) in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                self._visit(getattr(value.__repr__, "__self__", None), *slot)
        elif type(value) is types.MappingProxyType:
            self._visit(gc.get_referents(value)[0], *slot)
        elif type(value).__module__.startswith("lowbeam.") and hasattr(value, "__wrapped__"):
            self._visit(value.__wrapped__, *slot)
        else:
            self.description.append(ByIdentity(value))
            if self._uses and issubclass(type(value), types.ModuleType) and not is_installed(vars(value)):
                self._add_users_module(value, slot, self._uses)
            if issubclass(type(value), enum.Enum) and not is_installed(_namespace_of(type(value))):
                self._add_attributes(value, slot)
            if issubclass(type(value), Iterator) and not hasattr(value, "write"):
                self.iterators.append(slot)

    def _add_users_module(self, module: Any, slot: Slot, uses: AttributeUses) -> None:
        """One may be held like a config object. Of one that is a global, `_follow_code` finds the names in the code."""
        is_global = type(slot.holder) is holders.Globals
        is_read = uses.looked_up.__contains__ if is_global else functools.partial(uses.may_read, type(module))
        self._add_globals(vars(module), [name for name in vars(module) if is_read(name) and not name.startswith("__")])

    def _visit_class(self, cls: type, slot: Slot) -> None:
        self.description.append(ByIdentity(cls))
        if cls is not torch.nn.Module and is_tracked(cls.__module__):
            belongs_to_library = is_installed(_namespace_of(cls))
            self._add_holder(holders.Class(cls, Slot(None, cls.__name__), belongs_to_library))
            self._visit(cls.__bases__, *slot)

    def _visit_function(self, function: Any, slot: Slot) -> None:
        """A function's defaults and closure are traversed only once it has run."""
        code = function.__code__
        self.description.append(ByIdentity(code))
        self.reached_code.add(code)
        self._functions_of[code].append((function, slot))
        if (
            code in self._executed_code
            or self._follows_all_functions
            or not is_tracked(function.__globals__.get("__name__"))
        ):
            self._follow_functions(code)

    def _follow_functions(self, code: types.CodeType) -> None:
        for function, slot in self._functions_of.pop(code, ()):
            if not is_tracked(function.__globals__.get("__name__")):
                # A decorator such as `torch.no_grad()` has state of its own, but also holds the model's function.
                self._visit(wrapped := vars(function).get("__wrapped__"), *slot)
                self.decorated += [function] if is_tracked(getattr(wrapped, "__module__", "torch")) else []
                continue
            self._add_holder(holders.Attributes(function, slot, _FUNCTION_PARTS))
            belongs_to_library = slot.holder is not None and slot.holder.belongs_to_library
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # the variable has no value yet
                    self._add_holder(holders.Attributes(cell, Slot(None, name), ("cell_contents",), belongs_to_library))
            if self._follows_all_functions and not is_installed(function.__globals__):
                self._follow_code(Code(function.__code__, function.__globals__))

    def _follow_code(self, executed: Code) -> None:
        namespaces = self._executed_code.setdefault(executed.code, set())
        if id(executed.namespace) in namespaces:
            return
        namespaces.add(id(executed.namespace))
        self._follow_functions(executed.code)
        named, imported, attributes, *_ = names_in(executed.code)
        self._add_globals(executed.namespace, named)
        modules = [*map(executed.namespace.get, named), *(_imported(name, executed.namespace) for name in imported)]
        seen = set()
        for module in modules:
            if issubclass(type(module), types.ModuleType) and id(module) not in seen:
                seen.add(id(module))
                own = [name for name in attributes if name in vars(module)]
                self._add_globals(vars(module), own)
                modules += map(vars(module).get, own)

    def _add_globals(self, namespace: dict[str, Any], names: list[str]) -> None:
        names = [name for name in names if (id(namespace), name) not in self._names and name not in _SHADOWED]
        self._names.update((id(namespace), name) for name in names)
        module = namespace.get("__name__")
        if is_tracked(module):
            self._add_holder(holders.Globals(namespace, Slot(None, module), names, is_installed(namespace)))
            if any(namespace.get(name) is os.getenv for name in names):
                self._visit(os.environ, None, "os.environ")
            return
        # In an untracked module, only replacing a function, such as `F.gelu`, can change a model.
        holder = holders.Globals(namespace, Slot(None, module), [n for n in names if callable(namespace.get(n))], True)
        self.holders.append(holder)
        self.description += map(ByIdentity, holder.entries.values())
        for name in names:
            value = getattr(namespace[name], "__self__", None) if name in holder.entries else namespace.get(name)
            value = os.environ if namespace.get(name) is os.getenv else value
            if value is os.environ or isinstance(value, holders.RANDOM_GENERATORS):
                self._visit(value, None, f"{module}.{name}")


def _namespace_of(cls: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def _imported(name: str, namespace: dict[str, Any]) -> Any:
    with contextlib.suppress(ImportError):
        return sys.modules.get(importlib.util.resolve_name(name, namespace.get("__package__")))


def _is_record(cls: type) -> bool:
    """Whether the attributes of this class's instances are their whole state."""
    if issubclass(cls, torch.nn.Module | threading.local):
        return True
    if issubclass(cls, enum.Enum | types.ModuleType) or not (cls.__dictoffset__ or _slots_of(cls)):
        return False
    return is_tracked(cls.__module__) or cls.__module__ in _RECORDS


def _is_read_by_name(holder: Holder) -> bool:
    """Whether only tracked code reads this object's attributes. An untracked base class may read any of them."""
    bases = type(holder.target).__mro__ if type(holder) is holders.Attributes else (type,)
    return all(is_tracked(base.__module__) or base in _PLAIN_BASES for base in bases)


def _slots_of(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return [name for name, member in members if type(member) is types.MemberDescriptorType]
