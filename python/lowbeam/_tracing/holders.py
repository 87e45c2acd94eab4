"""Holders show each kind of mutable Python state (dicts, lists, attributes, globals) as a table of entries."""

from __future__ import annotations

import array
import gc
import operator
import pickle
import random
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

MISSING: Any = object()
"""The value of an entry that is not there."""

RANDOM_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)

# The entries of these dicts appear as attributes in a path.
_NAMESPACES = ("__dict__", "_modules", "_parameters", "_buffers")
# Python adds these to a class when it is first pickled or inspected.
_CLASS_CACHES = ("__slotnames__", "__annotations__", "__annotations_cache__")


class Slot(NamedTuple):
    """One entry of a holder. A slot without a holder is a root, and its key is the root's name."""

    holder: Holder | None
    key: Any

    def identity(self) -> tuple[int, Any]:
        """A key that identifies this entry across snapshots."""
        return id(self.holder and self.holder.target), self.key

    def path(self) -> str:
        """The entry as the model's code would write it, such as `self.layers.0.scaling['default']`."""
        if self.holder is None or isinstance(self.holder, Globals):
            return str(self.key)
        before = self.holder.slot.path()
        if self.key in (*_NAMESPACES, "cell_contents", None):
            return before
        return f"{before}.{self.key}" if self.holder.has_attributes() else f"{before}[{self.key!r}]"

    def root(self) -> Slot:
        """The slot at which `path` starts."""
        return self if self.holder is None or isinstance(self.holder, Globals) else self.holder.slot.root()

    def attribute(self) -> tuple[type | None, Any]:
        """The owner's class and the name of the attribute that is, or contains, this entry."""
        slot = self
        while slot.holder and slot.holder.slot.key != "__dict__":
            slot = slot.holder.slot
        owner = slot.holder and slot.holder.slot.holder
        return type(owner.target) if owner else None, slot.key


class Holder:
    """A view of one object's entries. It saves them when it is created, and can restore them."""

    __slots__ = ("belongs_to_library", "entries", "slot", "target")

    def __init__(self, target: Any, slot: Slot, belongs_to_library: bool = False) -> None:
        self.target, self.slot = target, slot
        self.belongs_to_library: bool = belongs_to_library or (
            slot.holder is not None and slot.holder.belongs_to_library
        )
        """Whether the target was reached through the globals or the classes of an installed package."""
        self.entries = self.read()

    def read(self) -> dict[Any, Any]:
        raise NotImplementedError

    def put(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def has_attributes(self) -> bool:
        return True

    def changed_keys(self, now: dict[Any, Any]) -> list[Any]:
        return [key for key in self.entries | now if self.entries.get(key, MISSING) is not now.get(key, MISSING)]

    def restore(self, keys: list[Any]) -> None:
        for key in keys:
            self.put(key, self.entries.get(key, MISSING))


class Immutable(Holder):
    """A tuple or another immutable object. It has no entries, and only adds a step to the paths of its contents."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        return {}

    def has_attributes(self) -> bool:
        return not isinstance(self.target, tuple)


class Dict(Holder):
    """Bypasses the methods of a dict subclass, since they may forbid changes or have side effects."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        return dict(self._base().items(self.target))

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            self._base().__delitem__(self.target, key)
        else:
            self._base().__setitem__(self.target, key, value)

    def has_attributes(self) -> bool:
        return self.slot.key in _NAMESPACES

    def restore(self, keys: list[Any]) -> None:
        super().restore(keys)
        now = self.read()
        if list(now) != list(self.entries) and not self.changed_keys(now):
            self._base().clear(self.target)
            super().restore(list(self.entries))

    def _base(self) -> Any:
        return OrderedDict if isinstance(self.target, OrderedDict) else dict


class Class(Holder):
    __slots__ = ()

    def namespace(self) -> dict[str, Any]:
        """The dict behind the read-only view that `vars` gives."""
        namespace: dict[str, Any] = gc.get_referents(vars(self.target))[0]
        return namespace

    def read(self) -> dict[Any, Any]:
        return {name: value for name, value in vars(self.target).items() if name not in _CLASS_CACHES}

    def put(self, key: Any, value: Any) -> None:
        delattr(self.target, key) if value is MISSING else setattr(self.target, key, value)


class Sequence(Holder):
    """A list or a deque."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(self.target))

    def put(self, key: Any, value: Any) -> None:
        self.target[key] = value

    def has_attributes(self) -> bool:
        return False

    def restore(self, keys: list[Any]) -> None:
        self.target.clear()
        self.target.extend(self.entries.values())


class Attributes(Holder):
    """Attributes that no dict stores: an object's class and slots, a function's code, or a cell's contents."""

    __slots__ = ("names",)

    def __init__(self, target: Any, slot: Slot, names: Iterable[str], belongs_to_library: bool = False) -> None:
        self.names = tuple(names)
        super().__init__(target, slot, belongs_to_library)

    def read(self) -> dict[Any, Any]:
        return {name: getattr(self.target, name, MISSING) for name in self.names}

    def put(self, key: Any, value: Any) -> None:
        object.__delattr__(self.target, key) if value is MISSING else object.__setattr__(self.target, key, value)


class Globals(Attributes):
    """Some names in the namespace of a Python module."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        return {name: self.target.get(name, MISSING) for name in self.names}

    def put(self, key: Any, value: Any) -> None:
        self.target.pop(key) if value is MISSING else self.target.update({key: value})


class Variable(Holder):
    """A `ContextVar`. Its one entry has the key None."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        return {None: self.target.get(None)}

    def put(self, key: Any, value: Any) -> None:
        self.target.set(value)


class Value(Holder):
    """An object that is copied and compared as a whole, such as a set or an array. Its one entry has the key None."""

    __slots__ = ("_get", "_set")

    def __init__(self, target: Any, slot: Slot, get: Callable[[], Any], set_to: Callable[[Any], Any]) -> None:
        self._get, self._set = get, set_to
        super().__init__(target, slot)

    def read(self) -> dict[Any, Any]:
        return {None: self._get()}

    def put(self, key: Any, value: Any) -> None:
        self._set(value)

    def changed_keys(self, now: dict[Any, Any]) -> list[Any]:
        return [] if now == self.entries else [None]


def value_holder(target: Any, slot: Slot) -> Value | None:
    """Returns None unless the target is a set or a buffer of numbers."""
    cls = type(target)
    if issubclass(cls, set):
        return Value(
            target, slot, lambda: frozenset(target), lambda old: target.symmetric_difference_update(target ^ old)
        )
    if issubclass(cls, bytearray | array.array):
        return Value(target, slot, lambda: target[:], lambda old: operator.setitem(target, slice(None), old))
    if issubclass(cls, np.ndarray) and not target.dtype.hasobject:

        def write(old: tuple[Any, Any, bytes]) -> None:
            target[...] = np.frombuffer(old[2], old[0]).reshape(old[1])

        return Value(target, slot, lambda: (target.dtype, target.shape, target.tobytes()), write)
    return None


def generator_state(generator: Any, slot: Slot) -> Value:
    """Holds the state of one of `RANDOM_GENERATORS`.

    States contain arrays, so they are compared as pickles. Those never leave this process's memory.
    """
    get: Callable[[], Any]
    set_to: Callable[[Any], Any]
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        get, set_to = partial(getattr, bits, "state"), partial(setattr, bits, "state")
    elif isinstance(generator, np.random.RandomState):
        get, set_to = partial(generator.get_state, legacy=False), generator.set_state
    else:
        get, set_to = partial(random.Random.getstate, generator), partial(random.Random.setstate, generator)
    return Value(generator, slot, lambda: pickle.dumps(get()), lambda old: set_to(pickle.loads(old)))
