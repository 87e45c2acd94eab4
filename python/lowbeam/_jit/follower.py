"""Runs a module's calls on engines, and recompiles so that each call reflects the module's current state."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._caching import modules
from lowbeam._caching.store import Found, Store
from lowbeam._jit.sizes import wanted_sizes
from lowbeam._jit.traits import Traits
from lowbeam._jit.variants import ExportError, NeedsPython, Variant, Variants, form_of, placed_program
from lowbeam._native import Error, Mismatch
from lowbeam._options import Options
from lowbeam._partition.placement import Placement
from lowbeam._progress import FallbackWarning
from lowbeam._tracing import floats
from lowbeam._tracing.code import Code
from lowbeam._tracing.dynamic_shapes import Axes, Size
from lowbeam._tracing.effects import Effect, EffectKind, SideEffect
from lowbeam._tracing.example import Example
from lowbeam._tracing.guard import Guard, Places
from lowbeam._tracing.holders import Slot
from lowbeam._tracing.recorder import JitRecorder
from lowbeam._tracing.snapshot import Snapshot
from lowbeam._tracing.threads import tracing_alone

# Some side effects, such as filling a cache, stop after the first calls. Tracing is retried this many times in a row.
_MAX_WARM_UPS = 3
_MAX_DISTURBED_TRACES = 3


class _GuardedVariant:
    def __init__(self, variant: Variant, guard: Guard, conditions: floats.Conditions, example: Example) -> None:
        self.guard, self.operators_in_pytorch = guard, len(variant.partition.pytorch_operators)
        self.cache_entry = variant.cache_entry
        self._traits = Traits(guard.code)
        self._traced_traits = self._traits.of(example.leaves)
        self._variant, self._conditions, self._assigns = variant, conditions, bool(guard.places.assignments)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state, convention = self.guard.check(), self._variant.partition.convention
        leaves, objects = convention.leaves(args, {**kwargs, floats.ARGUMENT: state.floats} if state.floats else kwargs)
        if not self._conditions.hold_for(leaves):
            raise Mismatch("a float has a value at which the model takes another path")
        if self._traced_traits and self._traits.differ(leaves, self._traced_traits):
            raise Mismatch("the model may ask for inference mode, or an argument's layout or identity, which differs")
        result = convention.result(self._variant.run(state.weights, leaves), objects)
        if self._assigns:
            result, assigned = result
            self.guard.assign(state, assigned)
        return result


class Follower:
    """Compiles and runs one module. One with side effects runs in PyTorch instead, inside `around_submodules`."""

    def __init__(
        self,
        module: torch.nn.Module,
        forward: Callable[..., Any] | None,
        shapes: Any,
        options: Options,
        around_submodules: Callable[[Callable[[], Any]], Any],
        needs_export: bool,
    ) -> None:
        """Calls go to `forward`. If that is None, they go to the module's own `forward`, with its hooks.

        If the module cannot be exported, that is an error when `needs_export` is set, unless its code branches on
        data. Otherwise it runs in PyTorch, like one with side effects.
        """
        self._module, self._forward, self._shapes, self._options = module, forward, shapes, options
        self._call = forward or _torch_private.call_with_hooks(module)
        self._around_submodules, self._needs_export = around_submodules, needs_export
        self.variants: Variants[_GuardedVariant] = Variants(options)
        self._in_pytorch: dict[Any, list[Any]] = {}
        """For each form of call that falls back to PyTorch, the module's `_configuration` when that was decided."""
        self._warm_ups = 0
        self._code: dict[int, Code] = {}
        self._float_values: dict[str, float] = {}
        self._varying: dict[Any, bool] = {}
        """For each attribute whose float has been seen to change, whether it can be an input of the graph."""

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.variants.lock:
            if self._in_pytorch and self._in_pytorch.get(form_of(args, kwargs)) == self._configuration():
                return self.in_pytorch(args, kwargs)
            try:
                result = self.variants.call(
                    args, kwargs, partial(self._run, args, kwargs), partial(self._attempts_for, args, kwargs)
                )
            except SideEffect as effect:
                failure: Error = effect
            except ExportError as error:
                is_fault = self._needs_export and not isinstance(error, NeedsPython)
                if is_fault or self._options.require_full_compilation:
                    raise
                failure = error
            else:
                self._warm_ups = 0
                return result
            return self._fall_back(failure, args, kwargs)

    def in_pytorch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._around_submodules(partial(self._call, *args, **kwargs))

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], variant: _GuardedVariant) -> Any:
        before = variant.guard.state
        try:
            return variant.call(args, kwargs)
        finally:
            # The other variants' stale states would keep old weights alive.
            if before is not None and variant.guard.state is not before:
                for other in self.variants:
                    if other.guard.state and not other.guard.state.watch.is_unchanged():
                        other.guard.state = None

    def _fall_back(self, failure: Error, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs this call in PyTorch. If the effect may be a cache that only the first call fills, traces again."""
        form, result = form_of(args, kwargs), None
        if isinstance(failure, SideEffect) and failure.effect.kind is EffectKind.CHANGES_STATE:
            example = self._example(args, kwargs)
            result = self._call(*args, **kwargs)
            self._warm_ups += 1
            try:
                if self._warm_ups <= _MAX_WARM_UPS:
                    self.variants.add(form, lambda _: None, partial(self._attempts, example), "a call has changed it")
                    return result
            except (SideEffect, ExportError) as error:
                failure = error
        elif not self._options.require_full_compilation:
            result = self.in_pytorch(args, kwargs)  # if this fails too, the call itself is at fault
        name = type(self._module).__name__
        cause = f"it {failure}, which no graph can do" if isinstance(failure, SideEffect) else str(failure)
        if self._options.require_full_compilation:
            raise Error(f"{name} cannot be compiled whole, as require_full_compilation asks: {cause}")
        if isinstance(failure, NeedsPython):
            cause = cause.partition("\n  remedy:")[0]
        message = (
            f"lowbeam runs the Python code of {name} in PyTorch, and compiles the submodules that it calls: {cause}"
        )
        warnings.warn(message, FallbackWarning, stacklevel=2)
        self._in_pytorch[form], self._warm_ups = self._configuration(), 0
        return result

    def _configuration(self) -> list[Any]:
        """The submodules, their flags and their hooks. When these change, compiling is worth another try."""
        parts = list(self._module.modules())
        flags = [[(k, v) for k, v in vars(part).items() if type(v) is bool or k == "forward"] for part in parts]
        return [parts, flags, list(map(_torch_private.hooks_of, parts))]

    def _example(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Example:
        try:
            return Example.of(self._module, args, kwargs, self._forward)
        except Error as error:
            raise ExportError(str(error)) from None

    def _attempts_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Callable[[], _GuardedVariant]]:
        return self._attempts(self._example(args, kwargs))

    def _attempts(self, example: Example) -> Iterator[Callable[[], _GuardedVariant]]:
        all_sizes = list(self.variants.with_varying_numbers(example, wanted_sizes(example, self._shapes)))
        store = Store(partial(self._key, example), example, self._options)
        if attributes := self._varying_attributes():
            for sizes in all_sizes[:2]:
                yield partial(self._compile, example, sizes, attributes, store)
            self._varying |= dict.fromkeys(attributes, False)
        for found in store.find(partial(self._guard_for, example), [each.cache_entry for each in self.variants]):
            yield partial(self._from_cache, example, found)
        for sizes in all_sizes:
            yield partial(self._compile, example, sizes, set(), store)

    def _key(self, example: Example) -> list[Any]:
        wanted = None if self._shapes is None else repr(wanted_sizes(example, self._shapes))
        with tracing_alone():
            return [modules.outline_of(self._module), self._forward is None, wanted]

    def _roots(self, example: Example) -> dict[str, Any]:
        constants = {constant.name: constant.value for constant in example.constants}
        return {"self": self._module, "forward": self._call} | constants

    def _guard_for(self, example: Example, header: dict[str, Any]) -> Guard | None:
        with tracing_alone():
            guard = modules.guard_for(header, self._roots(example))
        return guard if guard and Traits(guard.code).of(example.leaves) == header["traits"] else None

    def _from_cache(self, example: Example, found: Found[Guard]) -> _GuardedVariant:
        guard = found.checked
        self._note_code(guard)
        variant = Variant.cached(found, example, guard.traced_weights(), self._options)
        return _GuardedVariant(variant, guard, floats.Conditions(), example)

    def _note_code(self, guard: Guard) -> None:
        """New code may reach new floats, whose first values must be known to see them change."""
        self._code |= {id(function.code): function for function in guard.code}
        self._varying_attributes()

    def _floats(self) -> list[tuple[Slot, float]]:
        with tracing_alone():
            return Snapshot({"self": self._module, "forward": self._call}, self._code.values()).floats

    def _varying_attributes(self) -> set[Any]:
        """A float is a constant until it is seen to change. Then that attribute varies in all objects of its class."""
        for slot, value in self._floats():
            if self._float_values.setdefault(slot.path(), value) != value:
                self._varying.setdefault(slot.attribute(), True)
        return {attribute for attribute, can_vary in self._varying.items() if can_vary}

    def _compile(self, example: Example, sizes: list[Axes], attributes: set[Any], store: Store) -> _GuardedVariant:
        with tracing_alone():
            varying = [entry for entry in (self._floats() if attributes else ()) if entry[0].attribute() in attributes]
            slots, values = [slot for slot, _ in varying], tuple(value for _, value in varying)
            if varying:
                example = replace(example, arguments={**example.arguments, floats.ARGUMENT: values})
                sizes = [*sizes, *({0: Size(must_vary=False)} for _ in varying)]
            recorder, placement = self._trace(example, sizes, slots)
            if (traits := Traits(recorder.code)).sees_repeated_tensor(example.leaves):
                raise SideEffect(Effect("may test whether two of its arguments are one tensor"))
            locate = partial(Places.of, recorder=recorder, weights=placement.source.weights(), varying=slots)
            guard = Guard(self._roots(example), recorder.code, recorder.attributes, locate)
            self._note_code(guard)
            variant = Variant.of(placement, example, guard.traced_weights(), self._options)
            if not recorder.conditions.has_floats():  # conditions on floats have no form on disk
                header = partial(modules.header_for, guard, variant.partition.convention)
                variant.keep_in(store, lambda: header() | {"traits": traits.of(example.leaves)}, placement)
        return _GuardedVariant(variant, guard, recorder.conditions, example)

    def _trace(self, example: Example, sizes: list[Axes], varying: list[Slot]) -> tuple[JitRecorder, Placement]:
        for _ in range(_MAX_DISTURBED_TRACES):
            recorder = JitRecorder(self._module, self._call, varying)
            try:
                placement = placed_program(self._module, example, sizes, recorder, self._options)
            except Error as error:
                if varying and not isinstance(error, SideEffect):
                    raise ExportError(str(error)) from None
                raise
            allowed = max((variant.operators_in_pytorch for variant in self.variants), default=0)
            if varying and len(placement.reasons) > allowed:
                raise ExportError("an operator needs one of the floats to be constant")
            if not recorder.is_disturbed:
                return recorder, placement
        raise Error(
            f"another thread keeps changing {type(self._module).__name__} while it is exported; pause that thread"
        )
