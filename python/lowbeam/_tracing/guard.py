"""Lets a call use an exported program only while everything that its trace could read is unchanged."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from lowbeam import _torch_private
from lowbeam._native import Mismatch
from lowbeam._tracing.code import AttributeUses, Code
from lowbeam._tracing.holders import Slot
from lowbeam._tracing.proofs import Checksums
from lowbeam._tracing.recorder import Assignment, JitRecorder
from lowbeam._tracing.snapshot import Snapshot
from lowbeam._tracing.tensor_uses import TensorUses
from lowbeam._tracing.threads import tracing_alone
from lowbeam._tracing.watch import Watch


class _AssignmentTarget(NamedTuple):
    """An `Assignment`, located by indices into a snapshot's holders and tensors."""

    holder: int
    key: Any
    tensor: int
    was_read: bool


class Places(NamedTuple):
    """Where to find, in any matching snapshot, the values that a call reads and writes."""

    weights: dict[str, int]
    varying_floats: list[int | None]
    assignments: list[_AssignmentTarget]
    value_checked: list[int]

    @staticmethod
    def of(snapshot: Snapshot, recorder: JitRecorder, weights: Mapping[str, Any], varying: Sequence[Slot]) -> Places:
        """Must run right after the trace. `weights` are the program's, and `varying` are its float inputs."""
        indices = _tensor_indices(snapshot)
        found = _weight_indices(weights, indices)
        assignments = _assignment_targets(snapshot, recorder.assignments, indices)
        value_checked = _value_checked_tensors(recorder.tensors, found, indices)
        return Places(found, _float_indices(snapshot, varying), assignments, value_checked)

    @staticmethod
    def from_json(record: list[Any]) -> Places:
        places = Places(*record)
        return places._replace(assignments=[_AssignmentTarget(*target) for target in places.assignments])


class State:
    """A module's state at one time, as one program sees it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.watch = snapshot, Watch(snapshot.holders)
        self.difference: str | None = None
        """How this differs from the traced state. `weights` and `floats` are valid only if this is None."""
        self.weights: dict[str, torch.Tensor] = {}
        self.floats: tuple[float, ...] = ()


class Guard:
    """Checks before each call that the module is in the state in which its program was traced.

    Snapshots with equal descriptions list their holders, floats and tensors in the same order. So the guard refers to
    them by index, and only its latest `State` keeps them alive.
    """

    def __init__(
        self, roots: Mapping[str, Any], code: list[Code], uses: AttributeUses, locate: Callable[[Snapshot], Places]
    ) -> None:
        """Takes the present state for the traced one."""
        self.code, self.uses = code, uses
        self._take_snapshot = partial(Snapshot, roots, code, uses=uses)
        snapshot = self._take_snapshot()
        self.places = locate(snapshot)
        self._weights, self._varying_floats, self._assignments, self._value_checked = self.places
        self._layout_checked = _layout_checked_tensors(snapshot, self._assignments)
        self._reads_requires_grad = uses.may_read(torch.Tensor, "requires_grad")

        # The traced state, which later snapshots must match.
        self._description = snapshot.description
        self._constant_floats = _constant_floats(snapshot, self._varying_floats)
        self._layouts = self._layouts_of(snapshot)
        self._values = self._values_of(snapshot)
        self.state: State | None = self._state_of(snapshot)

    def traced_weights(self) -> dict[str, torch.Tensor]:
        """Those of a new guard's snapshot."""
        assert self.state is not None
        return self.state.weights

    def traced_state(self) -> tuple[Snapshot, list[Any]]:
        """A new guard's snapshot, and all that it compares. Which tensors share memory is part of that here."""
        assert self.state is not None
        snapshot, first_with = self.state.snapshot, dict[Any, int]()
        aliases = [first_with.setdefault(_memory_key(x)[0], index) for index, x in enumerate(snapshot.tensors)]
        return snapshot, [self._description, self._constant_floats, self._layouts, self._values, aliases]

    def check(self) -> State:
        """Raises `Mismatch` if the program does not fit the module as it is now."""
        state = self.state
        if state is None or not state.watch.is_unchanged():
            with tracing_alone():  # another thread's trace may have put fake tensors into the module
                state = self.state = self._state_of(self._take_snapshot())
        if state.difference:
            raise Mismatch(state.difference)
        if self._layouts_of(state.snapshot) != self._layouts:
            raise Mismatch("a tensor of the module has another shape, dtype, device, layout or requires_grad")
        if self._value_checked and self._values_of(state.snapshot) != self._values:
            raise Mismatch("a tensor has changed whose value the model reads in Python")
        return state

    def assign(self, state: State, tensors: Sequence[torch.Tensor]) -> None:
        """Makes the model's tensor assignments. Unless a tensor is shared, `state` stays valid with no new snapshot."""
        snapshot = state.snapshot
        for (holder_index, key, index, _), tensor in zip(self._assignments, tensors, strict=True):
            holder = snapshot.holders[holder_index]
            holder.put(key, tensor)
            if not snapshot.is_shared(snapshot.tensors[index]):
                holder.entries[key] = snapshot.tensors[index] = tensor
                state.watch.accept(holder.target)
        state.weights = self._weights_of(snapshot)

    def _state_of(self, snapshot: Snapshot) -> State:
        state = State(snapshot)
        if snapshot.description != self._description:
            state.difference = f"something in {snapshot.path_of_difference(self._description)} has changed"
        elif changed := [i for i, value in self._constant_floats.items() if repr(snapshot.floats[i][1]) != value]:
            state.difference = f"{snapshot.floats[changed[0]][0].path()} has changed"
        else:
            state.weights = self._weights_of(snapshot)
            state.floats = tuple(0.0 if index is None else snapshot.floats[index][1] for index in self._varying_floats)
        return state

    def _weights_of(self, snapshot: Snapshot) -> dict[str, torch.Tensor]:
        return {name: snapshot.tensors[index] for name, index in self._weights.items()}

    def _layouts_of(self, snapshot: Snapshot) -> list[Any]:
        tensors = list(map(snapshot.tensors.__getitem__, self._layout_checked))
        flags = [tensor.requires_grad for tensor in tensors] if self._reads_requires_grad else []
        try:
            return [*map(_TYPE_OF, tensors), *map(torch.Tensor.stride, tensors), *flags]
        except RuntimeError:  # a tensor is sparse, nested or uninitialized
            return [*(_memory_key(tensor)[2:] for tensor in tensors), *flags]

    def _values_of(self, snapshot: Snapshot) -> list[bytes]:
        return Checksums([snapshot.tensors[index] for index in self._value_checked], 1).first


def _tensor_indices(snapshot: Snapshot) -> dict[Any, int]:
    """Maps both the id and the `_memory_key` of each tensor to its index, so that an alias finds it too."""
    indices = {_memory_key(tensor): index for index, tensor in enumerate(snapshot.tensors)}
    return indices | {id(tensor): index for index, tensor in enumerate(snapshot.tensors)}


def _weight_indices(weights: Mapping[str, Any], tensor_indices: Mapping[Any, int]) -> dict[str, int]:
    """Leaves out the weights that the snapshot lacks, such as those that tracing made from literals."""
    found = {
        name: tensor_indices.get(id(weight), tensor_indices.get(_memory_key(weight)))
        for name, weight in weights.items()
        if torch.is_tensor(weight)
    }
    return {name: index for name, index in found.items() if index is not None}


def _float_indices(snapshot: Snapshot, slots: Sequence[Slot]) -> list[int | None]:
    """The index is None for a float that this trace could not reach."""
    indices = {slot.identity(): index for index, (slot, _) in enumerate(snapshot.floats)}
    return [indices.get(slot.identity()) for slot in slots]


def _constant_floats(snapshot: Snapshot, varying: Sequence[int | None]) -> dict[int, str]:
    """Values are kept as text, so that NaN equals itself and the two zeros differ."""
    excluded = set(varying)
    return {index: repr(value) for index, (_, value) in enumerate(snapshot.floats) if index not in excluded}


def _assignment_targets(
    snapshot: Snapshot, assignments: Sequence[Assignment], tensor_indices: Mapping[Any, int]
) -> list[_AssignmentTarget]:
    holder_indices = {(id(h.target), key): index for index, h in enumerate(snapshot.holders) for key in h.entries}
    targets = []
    for assignment in assignments:
        holder, key = holder_indices[assignment.slot.identity()], assignment.slot.key
        old = snapshot.holders[holder].entries[key]
        targets.append(_AssignmentTarget(holder, key, tensor_indices[id(old)], assignment.was_read))
    return targets


def _layout_checked_tensors(snapshot: Snapshot, assignments: Sequence[_AssignmentTarget]) -> list[int]:
    """All tensors except those that the model replaces without reading them."""
    unread = {target.tensor for target in assignments if not target.was_read}
    return [index for index in range(len(snapshot.tensors)) if index not in unread]


def _value_checked_tensors(
    uses: TensorUses, weights: Mapping[str, int], tensor_indices: Mapping[Any, int]
) -> list[int]:
    """A real tensor's value is baked into the graph if Python read it, or if tracing computed with it."""
    real = {tensor_indices[key] for key in uses.real if key in tensor_indices}
    read = {tensor_indices[key] for key in uses.with_values_read() if key in tensor_indices}
    return sorted(read | (real - set(weights.values())))


_TYPE_OF = operator.attrgetter("shape", "dtype", "device")


def _memory_key(tensor: torch.Tensor) -> Any:
    """Equal for aliases that have the same elements in the same order."""
    try:
        return _torch_private.memory_of(tensor), tensor.storage_offset(), *_TYPE_OF(tensor), tensor.stride()
    except (RuntimeError, ValueError):
        return id(tensor), 0, tensor.layout
