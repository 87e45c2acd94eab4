"""Keeps packed weights in step with tensors that their owner may change at any time."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import torch

from lowbeam import _native, _torch_private
from lowbeam._arrays import as_real, without_waiting
from lowbeam._devices import current_stream
from lowbeam._hybrid.assembly import Assembly
from lowbeam._hybrid.partition import Partition
from lowbeam._native import Mismatch
from lowbeam._options import Options
from lowbeam._progress import logger

Tensors = Mapping[str, torch.Tensor]


class LiveAssemblies:
    """An assembly for each set of weights, as one graph may serve many modules. Each goes when its weights do.

    A set is known by its addresses. It is for the caller to notice other strides at the same address.
    """

    def __init__(self, partition: Partition, weights: Tensors, options: Options) -> None:
        self._partition, self._options = partition, options
        self._types = _types_of(weights)
        self._watched = list(dict.fromkeys(name for stage in partition.stages for name in stage.piece.weights))
        self._volatile: set[str] = set()
        self._entries: dict[tuple[int, ...], _Entry] = {}
        self._last_key: tuple[int, ...] = ()

    def assembly_for(self, weights: Tensors) -> Assembly:
        tensors = list(map(weights.__getitem__, self._watched))
        key = _key_of(tensors)
        entry = self._entries.get(key)
        if entry is None:
            return self._build(weights, key)
        self._last_key = key
        changed = {self._watched[index]: tensors[index] for index in entry.changed(tensors)}
        if changed:
            logger.info("weights have changed, such as %s", next(iter(changed)))
            del self._entries[key]  # so that an interrupted update is not taken for a whole one
            if self._make_volatile(changed):
                return self._build(weights, ())
            entry.assembly.update(changed)
            self._entries[key] = entry
        return entry.assembly

    def _build(self, weights: Tensors, key: tuple[int, ...]) -> Assembly:
        for old_key, entry in list(self._entries.items()):
            if entry.key_now() != old_key:
                del self._entries[old_key]
        if _types_of(weights) != self._types:
            raise Mismatch("the weights' shapes, dtypes or ties have changed")
        moved = zip(self._watched, key, self._last_key, strict=False)
        self._make_volatile({name: weights[name] for name, new, old in moved if new != old})

        assembly = Assembly(self._partition, weights, self._options, self._volatile)
        self._watched = [name for name in self._watched if name in assembly.packed]
        tensors = [weights[name] for name in self._watched]
        self._last_key = key = _key_of(tensors)
        entries = weakref.ref(self)
        self._entries[key] = _Entry(assembly, tensors, lambda _: (own := entries()) and own._entries.pop(key, None))
        return assembly

    def _make_volatile(self, changed: Tensors) -> bool:
        """Buffers that change while the parameters stay are state, which is not worth packing."""
        if not changed or any(isinstance(tensor, torch.nn.Parameter) for tensor in changed.values()):
            return False
        self._volatile |= changed.keys()
        self._entries.clear()
        return True


class _Entry:
    def __init__(self, assembly: Assembly, tensors: list[torch.Tensor], on_death: Any) -> None:
        self.assembly = assembly
        self._owners = [weakref.ref(tensor, on_death) for tensor in tensors]
        self._versions = _torch_private.versions_of(tensors)
        self._gpu = next((tensor.device.index for tensor in tensors if tensor.is_cuda), None)
        # This keeps their memory alive, so no other tensor can turn up at one of the addresses in the key.
        self._watch = _native.Watch([without_waiting(as_real(x.detach())) for x in tensors], current_stream(self._gpu))

    def key_now(self) -> tuple[int, ...]:
        return _key_of([tensor for owner in self._owners if (tensor := owner()) is not None])

    def changed(self, tensors: list[torch.Tensor]) -> set[int]:
        """A write through `.data` or NumPy bumps no version, and only the fingerprint can show it."""
        changed, versions = set(self._watch.changed(current_stream(self._gpu))), _torch_private.versions_of(tensors)
        if versions != self._versions:
            changed |= {index for index, old in enumerate(self._versions) if versions[index] != old}
            self._versions = versions
        return changed


def _key_of(tensors: list[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.data_ptr, tensors))


def _types_of(weights: Tensors) -> list[Any]:
    first_name: dict[int, str] = {}
    tensors = ((name, weight) for name, weight in weights.items() if isinstance(weight, torch.Tensor))
    return [(x.shape, x.dtype, x.device, first_name.setdefault(id(x), name)) for name, x in tensors]
