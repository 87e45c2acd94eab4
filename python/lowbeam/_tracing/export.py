"""Exports a module with the requested dynamic sizes, or reports the line of the model that prevents it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from lowbeam import _torch_private, _torch_shortcuts
from lowbeam._native import Error
from lowbeam._progress import logger, step
from lowbeam._tracing import autocast, collector, failures
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.decompositions import with_registered
from lowbeam._tracing.dynamic_shapes import Axes, Size, shape_of
from lowbeam._tracing.eagerly import depends_on_earlier_calls, run_eagerly
from lowbeam._tracing.effects import SideEffect, not_exportable
from lowbeam._tracing.example import Example, LeafAxis, resized
from lowbeam._tracing.recorder import Recorder
from lowbeam._tracing.recurrent import any_number_of_steps
from lowbeam._tracing.size_one import Branch, branches_that_matter, facts_that_matter
from lowbeam._tracing.substitutes import substituted
from lowbeam._tracing.threads import exporting_alone, tracing_alone
from lowbeam._tracing.tracee import Tracee


def export(
    module: torch.nn.Module, example: Example, sizes: list[Axes], recorder: Recorder | None, is_guarded: bool = True
) -> tuple[Captured, list[str]]:
    """Returns the program, and a note for each case in which it accepts fewer sizes than were requested.

    If `is_guarded` is false, the program accepts a size of 1 even where it is known to be wrong for that size.
    """
    with exporting_alone(), collector.paused(), step(f"exporting {type(module).__name__}"):
        return _Export(module, example, sizes, recorder).run(is_guarded)


def small_sizes(example: Example, sizes: list[Axes]) -> int:
    """Counts the example's dynamic sizes that are too small to trace without padding."""
    return sum(len(_padded_lengths(leaf, axes)) for leaf, axes in zip(example.leaves, sizes, strict=True))


class _Export:
    def __init__(self, module: torch.nn.Module, example: Example, sizes: list[Axes], recorder: Recorder | None) -> None:
        self._example, self._sizes, self._recorder = example, sizes, recorder
        self._tracee = Tracee(module, example, sizes, recorder)
        self._observations = self._tracee.observations
        self._guards: list[str] = []
        self._notes: list[str] = []

    def run(self, is_guarded: bool) -> tuple[Captured, list[str]]:
        self._check_example()
        with torch.no_grad(), autocast.suspended(), failures.quiet_pytorch():
            module = self._tracee.as_module()
            program = self._trace(module)
            self._check_ranges(program)
            self._check_independence()
            self._check_effects(module)
            eager = partial(self._run_eagerly, module)
            with self._tracee.undoing():  # the program too may write to the module's own tensors
                branches = list(branches_that_matter(eager, program, self._example, self._observations))
                facts = facts_that_matter(eager, program, self._example, self._observations)
            sources = {symbol: self._guard_source(at) for at, symbol in self._observations.symbols.items()}
            self._guards += [_torch_private.as_guard(fact, sources) for fact in facts]
            for branch in branches if is_guarded else ():
                self._rule_out(branch)
        names = _torch_private.size_names(program)
        for leaf_axis, size in self._dynamic_sizes():
            if size.name and leaf_axis in self._observations.sizes and (symbol := self._traced(leaf_axis)).is_symbol:
                names.setdefault(str(symbol), size.name)
        samples = [
            _as_tensor(leaf) if axes else leaf for leaf, axes in zip(self._example.leaves, self._sizes, strict=True)
        ]
        parameters = self._example.positional_parameters()
        lines = [branch.line for branch in branches if branch.line]
        return Captured(
            with_registered(program), names, parameters, samples, self._guards, eager, module, lines
        ), self._notes

    def _run_eagerly(self, module: torch.nn.Module, leaves: list[Any]) -> list[Any]:
        with tracing_alone(), self._tracee.undoing():
            return run_eagerly(module, self._example, leaves)

    def _check_effects(self, module: torch.nn.Module) -> None:
        """A program replays the model's first call, which is correct unless side effects change the next call."""
        recorder = self._recorder
        if recorder and recorder.effects and depends_on_earlier_calls(module, self._example, recorder):
            raise not_exportable(f"{recorder.effects[0]}, and so answers a second call differently")

    def _dynamic_sizes(self) -> Iterator[tuple[LeafAxis, Size]]:
        """The dynamic tensor axes and ints. Floats are left out, because they are traced as tensors."""
        for index, axes in enumerate(self._sizes):
            if type(self._example.leaves[index]) is not float:
                yield from (((index, axis), size) for axis, size in axes.items())

    def _length(self, leaf_axis: LeafAxis) -> int:
        return int(shape_of(self._example.leaves[leaf_axis[0]])[leaf_axis[1]])

    def _traced(self, leaf_axis: LeafAxis) -> Any:
        return _torch_private.expression_of(self._observations.sizes[leaf_axis])

    def _describe(self, leaf_axis: LeafAxis) -> str:
        index, axis = leaf_axis
        where, name = self._example.paths[index], self._sizes[index][axis].name
        where = f"axis {axis} of {where}" if torch.is_tensor(self._example.leaves[index]) else where
        return f"{name!r} ({where})" if name else where

    def _guard_source(self, leaf_axis: LeafAxis) -> str:
        """The expression for this size in PyTorch's guard code."""
        index, axis = leaf_axis
        return f"L['flat_args_{index}']" + (f".size()[{axis}]" if torch.is_tensor(self._example.leaves[index]) else "")

    def _check_example(self) -> None:
        first_of: dict[str, LeafAxis] = {}
        for leaf_axis, size in self._dynamic_sizes():
            length = self._length(leaf_axis)
            if size.name and length != self._length(first := first_of.setdefault(size.name, leaf_axis)):
                raise Error(
                    f"in the example {self._describe(first)} is {self._length(first)}, "
                    f"but {self._describe(leaf_axis)} is {length}; sizes with one name must be equal"
                )
            if (size.max is not None and length > size.max) or (size.min is not None and 2 < size.min > length):
                raise Error(f"in the example {self._describe(leaf_axis)} is {length}, which is outside its range")

    def _trace(self, module: torch.nn.Module) -> ExportedProgram:
        pairs = list(zip(self._example.leaves, self._sizes, strict=True))
        traced = self._example.with_leaves([_placeholder(leaf, axes) for leaf, axes in pairs])
        shapes = _torch_private.shapes_for(
            traced.arguments, [_dynamic_shapes_entry(leaf, axes) for leaf, axes in pairs]
        )
        # PyTorch rejects guards only when given a `Dim`. Otherwise guards beat assertions, as they simplify sizes.
        has_dims = any(size.dim for _, size in self._dynamic_sizes())
        try:
            with any_number_of_steps(), substituted(), self._tracee.exporting(), _torch_shortcuts.taken():
                return torch.export.export(
                    module,
                    *traced.as_call(),
                    dynamic_shapes=shapes if any(self._sizes) else None,
                    strict=False,
                    prefer_deferred_runtime_asserts_over_guards=has_dims,
                )
        except Exception as error:
            raised = self._tracee.error.effect if isinstance(self._tracee.error, SideEffect) else None
            if self._recorder and (effect := self._recorder.refusal or raised):
                raise self._recorder.error_for(effect) from None
            remedy = "give an example whose dynamic sizes are all 2 or more"
            is_padded = small_sizes(self._example, self._sizes) > 0
            raise failures.explained(self._tracee.error or error, remedy if is_padded else None) from None

    def _check_ranges(self, program: ExportedProgram) -> None:
        for leaf_axis, size in self._dynamic_sizes():
            is_symbolic = leaf_axis in self._observations.sizes
            if not is_symbolic or (traced := self._traced(leaf_axis)).is_number:
                line = self._observations.specialized_at.get(self._observations.symbols.get(leaf_axis))
                fixed = int(self._traced(leaf_axis)) if is_symbolic else self._length(leaf_axis)
                cause = f"{self._describe(leaf_axis)} is dynamic, but the model works only where it is {fixed}"
                if size.must_vary or fixed != self._length(leaf_axis):
                    raise failures.refusal(
                        cause, line, "leave it out of dynamic_shapes, or make this code take any size"
                    )
                logger.debug("%s, at %s", cause, line)
                continue
            if size.min and size.min <= 2 and not size.dim:
                self._guards.append(f"{self._guard_source(leaf_axis)} >= {min(size.min, self._length(leaf_axis))}")
            if _traced_max(size) != size.max:
                self._guards.append(f"{self._guard_source(leaf_axis)} <= {size.max}")
            found = program.range_constraints.get(traced)
            if size.max is not None and found is not None and found.upper < size.max:
                self._notes.append(f"the model takes {self._describe(leaf_axis)} up to {found.upper}, not {size.max}")

    def _check_independence(self) -> None:
        """Sizes with different names were meant to vary independently, which a test in the model may not allow."""
        first_with: dict[Any, tuple[LeafAxis, Size]] = {}
        for leaf_axis, size in self._dynamic_sizes():
            if size.name and leaf_axis in self._observations.sizes and self._traced(leaf_axis).is_symbol:
                first, its_size = first_with.setdefault(self._traced(leaf_axis), (leaf_axis, size))
                if its_size.name != size.name:
                    self._notes.append(
                        f"the model needs {self._describe(leaf_axis)} to equal {self._describe(first)}, "
                        "or else takes another path; lowbeam.inspect lists all that the sizes must satisfy"
                    )

    def _rule_out(self, branch: Branch) -> None:
        cause = f"the model takes another path when {' and '.join(map(self._describe, branch.leaf_axes))} is 1"
        remedy = "use lowbeam.optimize, which compiles each path that a call takes"
        if branch.is_known_to_differ and all(self._length(leaf_axis) == 1 for leaf_axis in branch.leaf_axes):
            raise failures.refusal(cause, branch.line, remedy)
        self._guards.append(" or ".join(f"{self._guard_source(leaf_axis)} != 1" for leaf_axis in branch.leaf_axes))
        if branch.may_be_reached:
            self._notes.append(f"{cause}, at {branch.line}, so that size will be refused; {remedy}")


def _padded_lengths(leaf: Any, axes: Axes) -> dict[int, int]:
    """PyTorch specializes sizes of 0 or 1. Returns the smallest length that stays dynamic, for each shorter axis."""
    min_lengths = {}
    for axis, size in axes.items() if torch.is_tensor(leaf) else ():
        derivation = _torch_private.dim_derivation(size.dim)
        min_lengths[axis] = max(derivation[1](2), 2) if derivation else 2
    return {axis: length for axis, length in min_lengths.items() if leaf.size(axis) < length}


def _as_tensor(leaf: Any) -> Any:
    return torch.tensor(leaf, dtype=torch.float64) if type(leaf) is float else leaf


def _placeholder(leaf: Any, axes: Axes) -> Any:
    """Makes a fresh tensor, since PyTorch merges a tensor that is passed twice into one input. Values do not matter."""
    if not torch.is_tensor(leaf):
        return _as_tensor(leaf) if axes else leaf
    leaf = resized(leaf.detach(), _padded_lengths(leaf, axes))
    return leaf.new_empty_strided(leaf.shape, leaf.stride()) if leaf.layout == torch.strided else leaf


def _traced_max(size: Size) -> int | None:
    """PyTorch takes any dynamic size to be at least 2, so it would fix one that ends there. A guard keeps that end."""
    return 3 if size.max == 2 and (size.min or 0) < 2 and not size.dim else size.max


def _dynamic_shapes_entry(leaf: Any, axes: Axes) -> Any:
    hint: Any = Dim.AUTO
    dims = {axis: size.dim or hint(min=size.min, max=_traced_max(size)) for axis, size in axes.items()}
    return dims if torch.is_tensor(leaf) else dims.get(0) if type(leaf) is int else None
