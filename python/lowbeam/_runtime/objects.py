"""Python objects among a model's arguments and results, such as a KV cache.

`torch.export` takes only containers of tensors and plain values. So an object is packed as a dict of its attributes,
and any other value, such as a dtype, as a string that names it. When a call changes an object that it was given, the
changes are returned beside the result and applied to the caller's object.
"""

from __future__ import annotations

import contextlib
import enum
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lowbeam._native import Error

MARK = "<lowbeam "
_CLASS, _CONSTANT, _SAME = f"{MARK}class> ", f"{MARK}constant> ", f"{MARK}object> "
_CLASS_KEY, _RESULT_KEY, _CHANGES_KEY = "__class__", "__result__", "__changes__"
_CACHES = "transformers.cache_utils"

_plain_types: set[type] = {bool, int, float, str, type(None), np.ndarray}


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that can be looked up by name while this object lives. An engine keeps its own constants alive."""

    name: str
    value: Any


_constant_of: WeakValueDictionary[tuple[type, Any], Constant] = WeakValueDictionary()
_constant_named: WeakValueDictionary[str, Constant] = WeakValueDictionary()
# Classes, enum members and torch's values are kept for good, since an engine file loaded later may name them.
_permanent_constants: list[Constant] = []


class Objects:
    """Packs and unpacks the objects of one call, numbering them in the order in which they are found."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._numbers: dict[int, str] = {}
        self.constants: list[Constant] = []
        """The constants that have been packed or unpacked."""

    def known(self) -> list[Any]:
        return list(self._objects.values())

    def pack(self, value: Any) -> Any:
        if type(value) in _plain_types:
            return value
        if (container := _map_container(value, self.pack)) is not None:
            return container
        if _is_tensor_or_symbolic(value):
            _plain_types.add(type(value))
            return value
        if isinstance(value, np.generic):
            return value.item()
        if id(value) in self._numbers:
            return _SAME + self._numbers[id(value)]
        if callable(value) or not hasattr(value, "__dict__") or isinstance(value, enum.Enum | ModuleType):
            return _CONSTANT + self._name_of(value)
        number = self._add(str(len(self._objects)), value)
        return {_CLASS_KEY: f"{_CLASS}{self._name_of(type(value))} {number}", **self._pack_attributes(value)}

    def unpack(self, value: Any) -> Any:
        """An object whose class is unknown in this process is left as a dict."""
        if isinstance(value, str):
            if value.startswith(_SAME):
                return self._objects.get(value.removeprefix(_SAME))
            return self._named(value.removeprefix(_CONSTANT)) if value.startswith(_CONSTANT) else value
        if type(value) in _plain_types:
            return value
        if type(value) is not dict or not isinstance(value.get(_CLASS_KEY), str):
            container = _map_container(value, self.unpack)
            return value if container is None else container
        name, _, number = value[_CLASS_KEY].removeprefix(_CLASS).rpartition(" ")
        instance: Any = object.__new__(cls) if isinstance(cls := named(name), type) else {}
        self._add(number, instance)
        attributes = instance if type(instance) is dict else vars(instance)
        attributes.update({key: self.unpack(item) for key, item in value.items() if key != _CLASS_KEY})
        return instance

    def packed_outcome(self, call: Callable[[], Any]) -> Any:
        """Makes the call, and packs its result together with its changes to the objects known so far."""
        before = {number: self._pack_attributes(known) for number, known in self._objects.items()}
        result, changes = self.pack(call()), {}
        for number, old in before.items():
            new = self._pack_attributes(self._objects[number])
            if changed := {key: item for key, item in new.items() if key not in old or not _is_same(item, old[key])}:
                changes[number] = changed
        return {_RESULT_KEY: result, _CHANGES_KEY: changes} if changes else result

    def unpacked_outcome(self, outcome: Any) -> Any:
        """Applies the changes to the caller's objects, and returns the unpacked result."""
        if type(outcome) is not dict or _CHANGES_KEY not in outcome:
            return self.unpack(outcome)
        result = self.unpack(outcome[_RESULT_KEY])
        for number, changed in outcome[_CHANGES_KEY].items():
            vars(self._objects[number]).update(self.unpack(changed))
        return result

    def _name_of(self, value: Any) -> str:
        self.constants.append(constant := _constant_for(value))
        return constant.name

    def _named(self, name: str) -> Any:
        if constant := _constant_named.get(name):
            self.constants.append(constant)
        return named(name)

    def _add(self, number: str, value: Any) -> str:
        self._objects[number], self._numbers[id(value)] = value, number
        return number

    def _pack_attributes(self, value: Any) -> dict[str, Any]:
        return {key: self.pack(item) for key, item in vars(value).items()}


def constants_among(leaves: Iterable[Any]) -> list[Constant]:
    names = (leaf.removeprefix(_CONSTANT) for leaf in leaves if isinstance(leaf, str))
    return [constant for name in names if (constant := _constant_named.get(name))]


def names_among(leaves: Iterable[Any]) -> Iterator[str]:
    for leaf in leaves:
        if isinstance(leaf, str) and leaf.startswith(_CONSTANT):
            yield leaf.removeprefix(_CONSTANT)
        elif isinstance(leaf, str) and leaf.startswith(_CLASS):
            yield leaf.removeprefix(_CLASS).rpartition(" ")[0]


def introduce(classes: Iterable[type]) -> None:
    """Lets `named` find these classes, as if an instance of each had been packed."""
    for cls in classes:
        _constant_for(cls)


def names_cache(leaf: object) -> bool:
    """Whether this leaf of a packed object says that its class is one of transformers' caches."""
    return isinstance(leaf, str) and leaf.startswith(f"{_CLASS}{_CACHES}.")


def is_packed_object(value: object) -> bool:
    return type(value) is dict and _CLASS_KEY in value


def _is_tensor_or_symbolic(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)


def _map_container(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns None if `value` is not a container. A subclass that PyTorch does not know becomes a plain container."""
    if type(value) not in (dict, list, tuple) and "torch" in sys.modules and type(value).__module__ != _CACHES:
        from lowbeam._torch_private import map_children

        if (mapped := map_children(value, change)) is not None:
            return mapped
    if isinstance(value, Mapping):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(change, value))
    return None


def _is_same(new: Any, old: Any) -> bool:
    if type(new) is not type(old):
        return False
    if isinstance(new, dict):
        return list(new) == list(old) and all(map(_is_same, new.values(), old.values()))
    if isinstance(new, Sequence) and not isinstance(new, str):
        return len(new) == len(old) and all(map(_is_same, new, old))
    return new is old or (isinstance(new, int | float | str) and new == old)


def _constant_for(value: Any) -> Constant:
    key = (type(value), value)
    try:
        if known := _constant_of.get(key):
            return known
    except TypeError:
        raise Error(f"a {type(value).__name__} can be neither an argument nor a result of a compiled model") from None
    name = f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
    while name in _constant_named:
        name += "'"
    _constant_of[key] = _constant_named[name] = constant = Constant(name, value)
    if isinstance(value, type | enum.Enum) or type(value).__module__ == "torch":
        _permanent_constants.append(constant)
    return constant


def named(name: str) -> Any:
    """The name may come from a file, so it finds only what this process has packed, and a few harmless values."""
    if constant := _constant_named.get(name):
        return constant.value
    module, _, member = name.rpartition(".")
    with contextlib.suppress(KeyError):
        if name == "device(type='cpu')":
            return sys.modules["torch"].device("cpu")
        found = vars(sys.modules[module])[member]
        if module == "torch" and isinstance(found, sys.modules["torch"].dtype):
            return found
        if module == _CACHES and isinstance(found, type) and found.__module__ == _CACHES:
            return found
    return name
