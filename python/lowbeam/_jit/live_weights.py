"""Keeps engines in step with weights that their owner may change at any time, by any means.

Each weight is either read where it lies, or packed and proved unchanged before every call.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._native import Mismatch
from lowbeam._options import Options
from lowbeam._partition.compiled import CompiledPartition
from lowbeam._partition.partition import Partition
from lowbeam._progress import logger
from lowbeam._runtime.arrays import unwrapped, wrapped_in
from lowbeam._tracing.proofs import Checksums, Seal

Tensors = Mapping[str, torch.Tensor]

# Up to this size a checksum costs about as much as checking a seal.
_SMALL_BYTES = 1 << 14

_everyone: weakref.WeakSet[LivePartitions] = weakref.WeakSet()


class LivePartitions:
    """A compiled partition for each set of weights, as one graph may serve many modules. Each goes when its weights do.

    A set is known by the addresses of its packed weights. It is for the caller to notice other shapes or strides.
    """

    def __init__(self, partition: Partition, weights: Tensors, options: Options) -> None:
        self._partition, self._options = partition, options
        self._types = _types_of(weights)
        self._is_for_gpu = options.native().gpu is not None
        names = dict.fromkeys(name for stage in partition.stages for name in stage.piece.weights)
        self._wrappers = {name for name in names if wrapped_in(weights[name])}
        self._in_place = {name for name in names if self._is_best_in_place(name, weights[name])}
        self._packed = [name for name in names if name not in self._in_place]
        self._entries: dict[tuple[int, ...], _Entry] = {}
        self._last_key: tuple[int, ...] = ()
        _everyone.add(self)

    def compiled_for(self, weights: Tensors) -> CompiledPartition:
        tensors = self._packed_among(weights)
        key = _key_of(tensors)
        entry = self._entries.get(key)
        changed = entry.changed(tensors) if entry else [i for i, old in enumerate(self._last_key) if key[i] != old]
        if entry and not changed:
            self._last_key = key
            return entry.compiled
        if _types_of(weights) != self._types:
            raise Mismatch("the weights' shapes, dtypes or ties have changed")
        names = list(self._named_packed_among(weights))
        self._stop_packing([names[index] for index in changed if names[index] in weights], weights, entry is not None)
        self._entries.pop(key, None)
        del entry
        for each in list(_everyone):  # so that old and new packed weights are not in memory together
            each._entries = {key: entry for key, entry in list(each._entries.items()) if not entry.is_stale(key)}
        return self._build(weights)

    def _packed_among(self, weights: Tensors) -> list[torch.Tensor]:
        if self._wrappers:
            return list(self._named_packed_among(weights).values())
        return list(map(weights.__getitem__, self._packed))

    def _named_packed_among(self, weights: Tensors) -> dict[str, torch.Tensor]:
        """A tensor subclass counts as the tensors that it wraps."""
        parts = unwrapped({name: weights[name] for name in self._packed})
        return {name: tensor for name, tensor in parts.items() if not wrapped_in(tensor)}

    def _is_best_in_place(self, name: str, weight: torch.Tensor) -> bool:
        """A packed copy doubles a weight's memory. It gains nothing for an embedding table or on a GPU."""
        if weight.is_cuda and not self._options.changes_model:
            return self._may_be_in_place(name, weight)
        is_worth_it = name in self._partition.tables or self._options.get("memory_limit") is not None
        return is_worth_it and not weight.is_cuda and self._is_quick_in_place(name, weight)

    def _may_be_in_place(self, name: str, weight: torch.Tensor) -> bool:
        return name not in self._wrappers and weight.is_cuda == self._is_for_gpu

    def _is_quick_in_place(self, name: str, weight: torch.Tensor) -> bool:
        if weight.is_cuda and self._options.get("quantize") is None:
            return self._may_be_in_place(name, weight)
        is_prepared = name in self._partition.prepared_weights or self._options.changes_model
        is_plain = weight.dim() < 2 or (weight.is_floating_point() and weight.is_contiguous() and not is_prepared)
        return is_plain and self._may_be_in_place(name, weight)

    def _stop_packing(self, changed: list[str], weights: Tensors, were_written: bool) -> None:
        """A weight that has been written to is likely to be again. Buffers that change without parameters are state."""
        if not changed:
            return
        logger.info("weights have changed, such as %s", changed[0])
        if not any(isinstance(weights[name], torch.nn.Parameter) for name in changed):
            self._read_in_place({name for name in changed if self._may_be_in_place(name, weights[name])})
        elif were_written:
            self._read_in_place({name for name in changed if self._is_quick_in_place(name, weights[name])})

    def _read_in_place(self, names: set[str]) -> None:
        if names:
            self._in_place |= names
            self._packed = [name for name in self._packed if name not in names]
            self._entries, self._last_key = {}, ()

    def _build(self, weights: Tensors) -> CompiledPartition:
        # A checksum reads more than a quantized matmul does, so there a broken seal is worth renewing.
        may_renew = self._options.get("quantize") is not None
        # A checksum of a weight on a GPU would wait for the stream, however small the weight.
        packed = self._named_packed_among(weights)
        large = {name: x for name, x in packed.items() if x.is_cuda or x.nbytes > _SMALL_BYTES}
        seals = {
            name: Seal.on(x, may_renew) for name, x in large.items() if name not in self._partition.written_weights
        }
        unsealed = [name for name, seal in seals.items() if seal is None and name in weights]
        self._read_in_place({name for name in unsealed if self._is_quick_in_place(name, weights[name])})

        def new_entry() -> _Entry:
            tensors = self._named_packed_among(weights)
            return _Entry(list(tensors.values()), [seals.get(name) for name in tensors], self._options)

        entry = new_entry()
        compiled = CompiledPartition(self._partition, weights, self._options, self._in_place)
        if written := set(self._packed) - compiled.packed:
            self._read_in_place(written)
            entry = new_entry()
        entry.compiled = compiled
        self._last_key = key = _key_of(tensors := self._packed_among(weights))
        owner = weakref.ref(self)
        entry.goes_with(tensors, lambda _: (own := owner()) and own._entries.pop(key, None))
        self._entries[key] = entry
        return entry.compiled


class _Entry:
    """It is made before the weights are packed, so that a write during the packing does not go unnoticed."""

    compiled: CompiledPartition

    def __init__(self, tensors: list[torch.Tensor], seals: list[Seal | None], options: Options) -> None:
        self._owners: list[weakref.ref[torch.Tensor]] = []
        self._seals = {index: seal for index, seal in enumerate(seals) if seal}
        self._seal_count = -1
        self._summed = [index for index, seal in enumerate(seals) if not seal]
        self._checksums = Checksums(
            [tensors[i] for i in self._summed], options.get("threads") or torch.get_num_threads()
        )

    def goes_with(self, tensors: list[torch.Tensor], on_death: Any) -> None:
        self._owners = [weakref.ref(tensor, on_death) for tensor in tensors]

    def is_stale(self, key: tuple[int, ...]) -> bool:
        """As far as can be told without reading the weights."""
        tensors = [tensor for owner in self._owners if (tensor := owner()) is not None]
        return _key_of(tensors) != key or bool(self._with_broken_seals(tensors))

    def changed(self, tensors: list[torch.Tensor]) -> list[int]:
        summed = list(map(tensors.__getitem__, self._summed))
        return [*self._with_broken_seals(tensors), *(self._summed[index] for index in self._checksums.changed(summed))]

    def _with_broken_seals(self, tensors: list[torch.Tensor]) -> list[int]:
        count = Seal.count
        if count == self._seal_count and all(
            map(_torch_private.is_copy_on_write, map(tensors.__getitem__, self._seals))
        ):
            return []
        broken = [index for index, seal in self._seals.items() if not seal.is_intact_on(tensors[index])]
        self._seal_count = -1 if broken else count
        return broken


def _key_of(tensors: list[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(_torch_private.address_of, tensors))


def _types_of(weights: Tensors) -> list[Any]:
    first_name: dict[int, str] = {}
    tensors = ((name, weight) for name, weight in weights.items() if isinstance(weight, torch.Tensor))
    return [(x.shape, x.dtype, x.device, first_name.setdefault(id(x), name)) for name, x in tensors]
