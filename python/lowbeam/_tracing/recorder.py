"""Records what a model does during a trace besides computing its result, and undoes its changes to Python state."""

from __future__ import annotations

import abc
import contextlib
import gc
import random
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._tracing import floats, holders
from lowbeam._tracing.code import AttributeUses, Code
from lowbeam._tracing.effects import Effect, EffectKind, SideEffect, not_exportable
from lowbeam._tracing.holders import Slot
from lowbeam._tracing.observer import Observer
from lowbeam._tracing.snapshot import Change, Snapshot
from lowbeam._tracing.tensor_uses import TensorUses

_ARGUMENTS = Slot(None, "arguments")


@dataclass(frozen=True)
class Assignment:
    """The model replaces the tensor in this slot by another."""

    slot: Slot
    was_read: bool


class Recorder(abc.ABC):
    """Records one export. The subclasses decide what a side effect means, and how a tensor assignment is traced."""

    def __init__(self, module: torch.nn.Module, call: Callable[..., Any] | None, varying: Sequence[Slot]) -> None:
        """`call`, if given, is traced in place of the module. The `varying` floats are passed as `floats.ARGUMENT`."""
        self.module, self.call, self._varying = module, call, varying
        self.code: list[Code] = []
        self.effects: list[Effect] = []
        self.conditions = floats.Conditions()
        self.attributes = AttributeUses()
        self.tensors = TensorUses(self._refuse, self._note_effect)
        self.refusal: Effect | None = None
        """The effect that aborted the trace, if any."""
        self.is_disturbed = False
        """Whether another thread has changed something that the trace may have read."""
        self._outer_snapshot: Snapshot | None = None

    def roots(self) -> dict[str, Any]:
        return {"self": self.module, "forward": self.call}

    def snapshot(self) -> Snapshot:
        return Snapshot(self.roots(), self.code)

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """Wraps an export or an eager run, and afterwards restores the user's objects."""
        self._outer_snapshot = snapshot = self.snapshot()
        saved = {key: (tensor, tensor.clone()) for key, (tensor, _) in self.tensors.written.items()}
        try:
            yield
        finally:
            self._outer_snapshot = None
            _undo(self._model_changes(snapshot))
            for tensor, value in reversed((self.tensors.written | saved).values()):
                tensor.detach().copy_(value)

    def trace(self, run: Callable[[], Any], arguments: Any, packed: Collection[Any], values: Sequence[Any]) -> Any:
        """Runs the model under tracing, with `values` in the varying floats.

        `packed` are the objects among the arguments that `Objects` packed. Changes to them are not side effects,
        because the caller returns those changes beside the result.
        """
        assert self._outer_snapshot is not None
        fakes = [change for change in self._outer_snapshot.changes() if _torch_private.is_fake(change.new)]
        real_of = {id(change.new): change.old for change in fakes}
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._with_floats(values))
            stack.enter_context(_torch_private.without_buffer_hooks())
            self.tensors.note_inputs(_torch_private.leaves_of(arguments))
            snapshot = Snapshot(self.roots() | {_ARGUMENTS.key: arguments}, skipped=packed)
            builtins = self.attributes.recording_builtins()
            builtins |= {"isinstance": floats.is_instance} if self.conditions.has_floats() else {}
            observer = Observer(partial(self._add_code, snapshot), snapshot, self._note_effect, builtins)
            try:
                with self.tensors, self.attributes.recording_environment():
                    result = observer.observe(run)
            finally:
                changes = self._model_changes(snapshot)
                _undo(changes)
                _clear_caches_with_fakes(snapshot.cached_functions)
            for _, real, fake in fakes:  # eager runs of the module must undo their writes to parameters too
                if (
                    isinstance(real, torch.nn.Parameter)
                    and _torch_private.memory_of(fake) in self.tensors.written_storages
                ):
                    self.tensors.note_written(real)
            self.tensors.note_read(_torch_private.leaves_of((result, [change.new for change in changes])))
            assigned = self._classify(
                [change for change in changes if not self._is_same(change.old, change.new, real_of)]
            )
        return self._finish(result, changes, assigned)

    def counts_calls(self, before: Snapshot) -> bool:
        """Whether the model has changed an int or a float since that snapshot."""
        return any(type(old) in (int, float) and old != new for _, old, new in self._model_changes(before))

    def run_eagerly(self, run: Callable[[], Any], values: Sequence[float]) -> Any:
        """Runs the model on real tensors. The result has the same structure as that of `trace`."""
        with self._with_floats(values):
            return run()

    @abc.abstractmethod
    def error_for(self, effect: Effect) -> Error:
        """The error that the export raises after this effect has aborted the trace."""

    @abc.abstractmethod
    def _can_assign(self, change: Change) -> bool:
        """Whether the graph can reproduce this replacement of one plain tensor by another."""

    @abc.abstractmethod
    def _finish(self, result: Any, changes: list[Change], assigned: list[Change]) -> Any:
        """Returns the result of the trace, or refuses an effect. `assigned` are the changes that `_can_assign` took."""

    @contextlib.contextmanager
    def _with_floats(self, values: Sequence[Any]) -> Iterator[None]:
        held = [(holder, key, holder.read()[key]) for holder, key in self._varying if holder]
        for (holder, key, _), value in zip(held, values, strict=True):
            holder.put(key, value)
        try:
            yield
        finally:
            for holder, key, old in held:
                holder.put(key, old)

    def _add_code(self, snapshot: Snapshot, function: Code) -> None:
        self.code.append(function)
        self.attributes.add(function)
        snapshot.add_code(function)

    def _refuse(self, effect: Effect) -> None:
        self.refusal = self.refusal or effect
        raise SideEffect(effect)

    def _note_effect(self, effect: Effect) -> None:
        self.effects.append(effect)

    def _model_changes(self, snapshot: Snapshot) -> list[Change]:
        return [change for change in snapshot.changes() if self._is_made_by_model(change)]

    def _is_made_by_model(self, change: Change) -> bool:
        """False for a library's lazy initialization, and for a change that only another thread can have made."""
        slot, old, new = change
        if any(map(_torch_private.is_fake, _torch_private.leaves_of(new))):
            return True
        if slot.holder and slot.holder.belongs_to_library:
            return type(old) in (int, float) or isinstance(slot.holder.target, holders.RANDOM_GENERATORS)
        owner, attribute = slot.attribute()
        if threading.active_count() == 1 or owner is None:
            return True
        if not self.attributes.may_read(owner, attribute):
            return False
        is_by_other_thread = (
            slot.holder is not None
            and slot.holder.slot.key == "__dict__"
            and not self.attributes.may_assign(owner, attribute)
        )
        self.is_disturbed |= is_by_other_thread
        return not is_by_other_thread

    def _is_same(self, old: Any, new: Any, real_of: Mapping[int, Any]) -> bool:
        if real_of.get(id(new), new) is old or new is old:
            return True
        if isinstance(old, float | torch.SymFloat) and isinstance(new, float | torch.SymFloat):
            return self.conditions.are_same(old, new)
        if type(old) is not type(new):
            return False
        if isinstance(old, weakref.ref):
            return self._is_same(old(), new(), real_of)
        if isinstance(old, dict):
            return list(old) == list(new) and self._is_same(list(old.values()), list(new.values()), real_of)
        if isinstance(old, list | tuple):
            return len(old) == len(new) and all(self._is_same(a, b, real_of) for a, b in zip(old, new, strict=True))
        return isinstance(old, int | str | bytes | torch.device) and bool(old == new)

    def _classify(self, changes: list[Change]) -> list[Change]:
        """Adds the side effects among the changes to `effects`, and returns the assignments that a graph can make."""
        assigned = []
        for change in changes:
            replaces_tensor = _are_plain_tensors(change.old, change.new)
            if change.slot.root() == _ARGUMENTS:
                self.effects.append(Effect("changes a list or a dict that it is given", EffectKind.CHANGES_ARGUMENTS))
            elif replaces_tensor and self._can_assign(change):
                assigned.append(change)
            elif not replaces_tensor or self.tensors.was_read(change.old):
                self.effects.append(Effect(f"changes {change.slot.path()}", EffectKind.CHANGES_STATE))
        if any(key in self.tensors.written for key in self.tensors.with_values_read()):
            self.effects.append(Effect("writes to a tensor that is no buffer, and reads its value in Python"))
        return assigned


class ExportRecorder(Recorder):
    """For ahead-of-time compilation, where the program no longer depends on the module.

    Most side effects are only listed in `effects`, since they matter only if they change a later call's result. An
    assignment to a buffer becomes an in-place write.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__(module, None, ())

    def error_for(self, effect: Effect) -> Error:
        return not_exportable(str(effect))

    def _can_assign(self, change: Change) -> bool:
        # An engine's state consists of the buffers that the model reads, and all buffers of the outermost module.
        slot, old, new = change
        is_outermost = slot.holder is not None and slot.holder.target is _torch_private.registries_of(self.module)[1]
        is_state = _torch_private.is_fake(old) and (is_outermost or self.tensors.was_read(old))
        return is_state and _have_same_type(old, new)

    def _finish(self, result: Any, changes: list[Change], assigned: list[Change]) -> Any:
        self._refuse_random_draws(changes)
        return _with_writes(result, assigned)

    def _refuse_random_draws(self, changes: list[Change]) -> None:
        """Allows draws from a generator that the call itself creates and seeds, since they are the same every time."""
        if any(slot.holder and isinstance(slot.holder.target, random.Random) for slot, _, _ in changes):
            for effect in self.effects:
                if effect.kind is EffectKind.CALLS_RANDOM:
                    self._refuse(effect)


class JitRecorder(Recorder):
    """For `optimize`, where every call must behave as the live module would.

    Any side effect aborts the trace. Assigning a tensor does not count as one: the graph returns the new value beside
    its result, and the caller makes the assignment.
    """

    def __init__(self, module: torch.nn.Module, call: Callable[..., Any], varying: Sequence[Slot]) -> None:
        super().__init__(module, call, varying)
        self.assignments: list[Assignment] = []

    def run_eagerly(self, run: Callable[[], Any], values: Sequence[float]) -> Any:
        result = super().run_eagerly(run, values)
        slots = [assignment.slot for assignment in self.assignments]
        return (result, [holder.read()[key] for holder, key in slots if holder]) if slots else result

    def error_for(self, effect: Effect) -> Error:
        return SideEffect(effect)

    def _note_effect(self, effect: Effect) -> None:
        super()._note_effect(effect)
        self._refuse(effect)

    def _can_assign(self, change: Change) -> bool:
        return not self.tensors.was_read(change.old) or _have_same_type(change.old, change.new)

    def _finish(self, result: Any, changes: list[Change], assigned: list[Change]) -> Any:
        if self.effects:
            self._refuse(self.effects[0])
        self.assignments = [Assignment(change.slot, self.tensors.was_read(change.old)) for change in assigned]
        return (result, [change.new for change in assigned]) if assigned else result


def _undo(changes: list[Change]) -> None:
    keys_of: dict[Any, list[Any]] = {}
    for (holder, key), _, _ in changes:
        keys_of.setdefault(holder, []).append(key)
    for holder, keys in keys_of.items():
        holder.restore(keys)


def _are_plain_tensors(*values: Any) -> bool:
    return all(isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter) for value in values)


def _have_same_type(old: torch.Tensor, new: torch.Tensor) -> bool:
    sizes = [_torch_private.expression_of(size) if isinstance(size, torch.SymInt) else size for size in new.shape]
    return (old.dtype, list(old.shape)) == (new.dtype, sizes)


def _with_writes(result: Any, assigned: list[Change]) -> Any:
    """Turns each assignment into an in-place write to the old tensor, which an engine keeps as state."""
    storages = {_torch_private.memory_of(change.old) for change in assigned}

    def unaliased(value: Any) -> Any:
        return value.clone() if torch.is_tensor(value) and _torch_private.memory_of(value) in storages else value

    if assigned:
        result = _torch_private.with_leaves(result, list(map(unaliased, _torch_private.leaves_of(result))))
    for old, new in [(change.old, unaliased(change.new)) for change in assigned]:
        old.copy_(new)
    return result


def _clear_caches_with_fakes(cached_functions: list[Any]) -> None:
    for function in cached_functions:
        if any(map(_torch_private.is_fake, _torch_private.leaves_of(gc.get_referents(function)))):
            function.cache_clear()
