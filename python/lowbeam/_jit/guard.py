"""Lets a call use an exported program only while all that its trace could read is as it was."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._jit.proofs import Checksums
from lowbeam._native import Mismatch
from lowbeam._tracing.holders import Slot
from lowbeam._tracing.recorder import JitRecorder
from lowbeam._tracing.snapshot import Snapshot
from lowbeam._tracing.threads import tracing_alone
from lowbeam._tracing.watch import Watch


class State:
    """A module's state at one time, as one program sees it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.watch = snapshot, Watch(snapshot.holders)
        self.difference: str | None = None
        """From the state that the program was traced in. Unless it is None, the rest means nothing."""
        self.weights: dict[str, torch.Tensor] = {}
        self.floats: tuple[float, ...] = ()


class Guard:
    """Two states with equal descriptions list their holders, floats and tensors in the same order. So the guard knows
    those by number, and keeps none of them but in its latest `State`."""

    def __init__(
        self, recorder: JitRecorder, roots: Mapping[str, Any], weights: Mapping[str, Any], varying: Sequence[Slot]
    ) -> None:
        """It is made right after the trace. `weights` are the program's, and `varying` the floats that it takes."""
        self._snapshot = partial(Snapshot, roots, recorder.code, uses=recorder.attributes)
        snapshot = self._snapshot()
        self._description = snapshot.description

        float_numbers = {slot.identity(): number for number, (slot, _) in enumerate(snapshot.floats)}
        self._varying = [float_numbers.get(slot.identity()) for slot in varying]
        """None for one that this trace could not reach."""
        is_varying = set(self._varying)
        self._floats = {n: repr(value) for n, (_, value) in enumerate(snapshot.floats) if n not in is_varying}

        numbers = {_memory_key(tensor): number for number, tensor in enumerate(snapshot.tensors)}
        numbers |= {id(tensor): number for number, tensor in enumerate(snapshot.tensors)}
        found = {
            name: numbers.get(id(x), numbers.get(_memory_key(x))) for name, x in weights.items() if torch.is_tensor(x)
        }
        self._weights = {name: number for name, number in found.items() if number is not None}

        holder_numbers = {(id(h.target), key): number for number, h in enumerate(snapshot.holders) for key in h.entries}
        self._assigned = [(holder_numbers[each.slot.identity()], each.slot.key) for each in recorder.assignments]
        olds = [numbers[id(snapshot.holders[holder].entries[key])] for holder, key in self._assigned]
        self._assigned_tensors = olds
        unread = {old for old, each in zip(olds, recorder.assignments, strict=True) if not each.was_read}
        self._laid_out = sorted(set(range(len(snapshot.tensors))) - unread)
        self._reads_flags = recorder.attributes.may_read(torch.Tensor, "requires_grad")
        self._layouts = self._layouts_of(snapshot)

        # The value of a real tensor is part of the graph if Python read it, or if tracing computed with it.
        real = {numbers[key] for key in recorder.tensors.real if key in numbers}
        read = {numbers[key] for key in recorder.tensors.with_values_read() if key in numbers}
        self._constant = sorted(read | (real - set(self._weights.values())))
        self._values = self._values_of(snapshot)
        self.state: State | None = self._state_of(snapshot)

    def check(self) -> State:
        """Raises `Mismatch` if the program does not fit the module as it is now."""
        state = self.state
        if state is None or not state.watch.is_unchanged():
            with tracing_alone():  # another thread's trace may have put fake tensors there for the moment
                state = self.state = self._state_of(self._snapshot())
        if state.difference:
            raise Mismatch(state.difference)
        if self._layouts_of(state.snapshot) != self._layouts:
            raise Mismatch("a tensor of the module has another shape, dtype, device, layout or requires_grad")
        if self._constant and self._values_of(state.snapshot) != self._values:
            raise Mismatch("a tensor has changed whose value the model reads in Python")
        return state

    def assign(self, state: State, tensors: Sequence[torch.Tensor]) -> None:
        """Does what the model's own assignments would have, and keeps the state current where that is simple."""
        snapshot = state.snapshot
        for (holder_number, key), number, tensor in zip(self._assigned, self._assigned_tensors, tensors, strict=True):
            holder = snapshot.holders[holder_number]
            holder.put(key, tensor)
            if not snapshot.is_shared(snapshot.tensors[number]):
                holder.entries[key] = snapshot.tensors[number] = tensor
                state.watch.accept(holder.target)
        state.weights = self._weights_of(snapshot)

    def _state_of(self, snapshot: Snapshot) -> State:
        state = State(snapshot)
        if snapshot.description != self._description:
            state.difference = f"something in {snapshot.path_of_difference(self._description)} has changed"
        elif changed := [n for n, value in self._floats.items() if repr(snapshot.floats[n][1]) != value]:
            state.difference = f"{snapshot.floats[changed[0]][0].path()} has changed"
        else:
            state.weights = self._weights_of(snapshot)
            state.floats = tuple(0.0 if number is None else snapshot.floats[number][1] for number in self._varying)
        return state

    def _weights_of(self, snapshot: Snapshot) -> dict[str, torch.Tensor]:
        return {name: snapshot.tensors[number] for name, number in self._weights.items()}

    def _layouts_of(self, snapshot: Snapshot) -> list[Any]:
        tensors = list(map(snapshot.tensors.__getitem__, self._laid_out))
        flags = [tensor.requires_grad for tensor in tensors] if self._reads_flags else []
        try:
            return [*map(_TYPE_OF, tensors), *map(torch.Tensor.stride, tensors), *flags]
        except RuntimeError:  # one is sparse, nested, or a lazy module's
            return [*(_memory_key(tensor)[2:] for tensor in tensors), *flags]

    def _values_of(self, snapshot: Snapshot) -> list[bytes]:
        return Checksums([snapshot.tensors[number] for number in self._constant], 1).first


_TYPE_OF = operator.attrgetter("shape", "dtype", "device")


def _memory_key(tensor: torch.Tensor) -> Any:
    """Equal for aliases that have the same elements in the same order."""
    try:
        return _torch_private.memory_of(tensor), tensor.storage_offset(), *_TYPE_OF(tensor), tensor.stride()
    except (RuntimeError, ValueError):
        return id(tensor), 0, tensor.layout
