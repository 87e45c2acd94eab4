"""The check that runs before every call: has any of the Python state that a trace read changed?"""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from typing import Any

from lowbeam import _native
from lowbeam._tracing import holders
from lowbeam._tracing.holders import MISSING, Holder


class Watch:
    """Tells quickly, by object identity, whether the holders still have the entries that they had at its creation."""

    def __init__(self, watched: list[Holder]) -> None:
        self._containers: list[Any] = []
        self._others: list[Holder] = []
        attributes: list[tuple[Any, str, Any]] = []
        names: list[tuple[Any, str, Any]] = []
        for holder in watched:
            if isinstance(holder, holders.Attributes):
                table = names if isinstance(holder, holders.Globals) else attributes
                table += [(holder.target, *entry) for entry in holder.entries.items()]
            elif isinstance(holder, holders.Class):
                self._containers.append(holder.namespace())
            elif isinstance(holder.target, dict | list | set):
                self._containers.append(holder.target)
            else:
                self._others.append(holder)
        # An `OrderedDict` keeps its order apart from the underlying dict, so that is checked separately.
        self._orders = [(each, list(each)) for each in self._containers if type(each) is OrderedDict and len(each) > 1]
        self._index_of = {id(container): index for index, container in enumerate(self._containers)}
        self._contents = list(map(_contents_of, self._containers))
        self._lookups: list[tuple[Any, ...]] = [
            (look_up, *zip(*table, strict=True))
            for look_up, table in ((getattr, attributes), (dict.get, names))
            if table
        ]

    def is_unchanged(self) -> bool:
        if not _native.all_hold(self._containers, self._contents):
            return False
        if any(list(table) != keys for table, keys in self._orders):
            return False
        for look_up, targets, keys, values in self._lookups:
            if not all(map(operator.is_, map(look_up, targets, keys, itertools.repeat(MISSING)), values)):
                return False
        return not any(holder.changed_keys(holder.read()) for holder in self._others)

    def accept(self, container: Any) -> None:
        """Accepts the current contents of one dict or list. Changes to anything else are still detected."""
        if (index := self._index_of.get(id(container))) is not None:
            self._contents[index] = _contents_of(container)


def _contents_of(container: Any) -> tuple[Any, ...]:
    if isinstance(container, dict):
        return tuple(itertools.chain.from_iterable(dict.items(container)))
    return tuple(list.__iter__(container) if isinstance(container, list) else container)
