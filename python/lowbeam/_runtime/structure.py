"""Flattens and rebuilds nested arguments and results, using the pytree specs that a program records.

Tuples, lists and dicts need no torch. A spec is untrusted data from a file, so a class that it names is never imported.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lowbeam._native import Mismatch

_SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list, "collections.namedtuple": tuple}
_MAPPINGS = {"builtins.dict": dict, "collections.OrderedDict": OrderedDict}


@dataclass(frozen=True)
class Structure:
    kind: str | None
    """The registered name of the container's class; None for a leaf."""
    context: Any
    """For a mapping, its keys."""
    children: tuple[Structure, ...]

    @staticmethod
    def parse(text: str) -> Structure:
        def build(node: dict[str, Any]) -> Structure:
            context = node["context"]
            with contextlib.suppress(TypeError, ValueError):  # most are nested JSON, but a namedtuple's is its name
                context = json.loads(context)
            return Structure(node["type"], context, tuple(map(build, node["children_spec"])))

        _version, root = json.loads(text)
        return build(root)

    def leaf_count(self) -> int:
        return 1 if self.kind is None else sum(child.leaf_count() for child in self.children)

    def class_names(self) -> set[str]:
        own = self.context if self.kind == "collections.namedtuple" else self.kind
        return {name for child in self.children for name in child.class_names()} | ({str(own)} if own else set())

    def flatten(self, value: Any, path: str, leaves: list[Any]) -> None:
        """Appends the leaves of `value` to `leaves`. Error messages refer to `value` as `path`."""
        if self.kind is None:
            leaves.append(value)
            return
        for child, (key, item) in zip(self.children, self._items(value, path), strict=True):
            if child.kind is None:
                leaves.append(item)
            else:
                child.flatten(item, f"{path}[{key!r}]", leaves)

    def build(self, leaves: Iterator[Any]) -> Any:
        """A class that is not registered in this process becomes a dict if its fields have names, else a tuple."""
        if self.kind is None:
            return next(leaves)
        children = [child.build(leaves) for child in self.children]
        if self.kind in _MAPPINGS:
            return _MAPPINGS[self.kind](zip(self.context, children, strict=True))
        if self.kind == "collections.namedtuple" and (cls := registered_class(self.context)):
            return cls(*children)
        if self.kind in _SEQUENCES:
            return _SEQUENCES[self.kind](children)
        if cls := registered_class(self.kind):
            from lowbeam._torch_private import unflatten_node

            return unflatten_node(cls, children, self.context)
        return dict(zip(self.context, children, strict=True)) if self._has_keys() else tuple(children)

    def _has_keys(self) -> bool:
        if self.kind in _MAPPINGS:
            return True
        keys = self.context
        return isinstance(keys, list) and len(keys) == len(self.children) and all(isinstance(k, str) for k in keys)

    def _items(self, value: Any, path: str) -> list[tuple[Any, Any]]:
        if self.kind in _SEQUENCES and type(value) in (tuple, list) and len(value) == len(self.children):
            return list(enumerate(value))
        if (type(value) is dict and self.kind in _MAPPINGS) or (isinstance(value, Mapping) and self._has_keys()):
            if list(value) == self.context:
                return list(value.items())
            if set(value) != set(self.context):
                raise Mismatch(f"{path} has the keys {list(value)}, but the model was exported with {self.context}")
            return [(key, value[key]) for key in self.context]
        if self.kind not in _SEQUENCES | _MAPPINGS and type(value) is registered_class(self.kind):
            from lowbeam._torch_private import flatten_node

            value, context = flatten_node(value)
            if json.loads(json.dumps(context, default=str)) != self.context:
                raise Mismatch(f"{path} has the fields {context}, but the model was exported with {self.context}")
        elif not isinstance(value, tuple | list) or self._has_keys():
            raise Mismatch(f"{path} is {type(value).__name__}, but the model was exported with {self.kind} there")
        if len(value) != len(self.children):
            raise Mismatch(f"{path} has {len(value)} items, but the model was exported with {len(self.children)}")
        return list(enumerate(value))


def registered_class(name: str | None) -> type | None:
    if name is None or "torch" not in sys.modules:
        return None
    from lowbeam import _torch_private

    return _torch_private.registered_class(name)
