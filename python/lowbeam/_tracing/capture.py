"""From an exported program to lowbeam's IR."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _native, _torch_private, _torch_serializing
from lowbeam._native import Error
from lowbeam._runtime.arrays import on_host, unwrapped, wrapped_in
from lowbeam._runtime.convention import CallingConvention
from lowbeam._tracing import collector
from lowbeam._tracing.decompositions import without_unknown_operators
from lowbeam._tracing.threads import tracing_alone


@dataclass(frozen=True)
class Captured:
    """An exported program, with the facts about it that the program itself does not record."""

    program: ExportedProgram
    size_names: dict[str, str]
    signature: list[str]
    example_leaves: list[Any]
    more_guards: list[str] = field(default_factory=list)
    eager: Callable[[list[Any]], list[Any]] | None = None
    """The module that was exported, from leaves to leaves. It writes to copies of its buffers."""
    eager_module: torch.nn.Module | None = None
    size_one_lines: list[str] = field(default_factory=list)
    """The lines at which the model treats size 1 specially, and so computes something else than the program."""
    given_weights: dict[str, Any] = field(default_factory=dict)
    """These replace the program's own weights."""
    original: ExportedProgram | None = None
    """The program as it was exported, if this one is a decomposed form of it."""

    def weights(self) -> dict[str, Any]:
        return {**self.program.state_dict, **self.program.constants, **self.given_weights}

    @property
    def record(self) -> dict[str, Any]:
        """The program's JSON, as a `.pt2` file holds it."""
        with tracing_alone():  # serializing changes PyTorch's tables for a moment
            return self._record

    @cached_property
    def _record(self) -> dict[str, Any]:
        with collector.paused():
            record: dict[str, Any] = _torch_serializing.serialized(self.program)
        return record | {"guards_code": [*record["guards_code"], *self.more_guards]}

    def convention(self) -> CallingConvention:
        return CallingConvention(_native.calling_convention(json.dumps(self.record).encode(), self.signature))

    def imported(
        self, given: Sequence[Any] = (), options: _native.CompileOptions | None = None
    ) -> tuple[Captured, _native.Model]:
        """Returns the program that was imported, which may be a decomposed form of this one, and the model.

        `given` is from `weight_sources`.
        """
        try:
            return self, self._import(given, options)
        except Error:
            program = without_unknown_operators(self.program)
            if program is None:
                raise
            decomposed = replace(self, program=program, original=self.program)
            with contextlib.suppress(Error):  # the first error describes the program as the user knows it
                return decomposed, decomposed._import(given, options)
            raise

    def _import(self, given: Sequence[Any], options: _native.CompileOptions | None) -> _native.Model:
        return _native.Model.from_program(
            json.dumps(self.record).encode(),
            *with_data(self.weights()),
            self.size_names,
            self.signature,
            [on_host(leaf) for leaf in self.example_leaves if _torch_private.has_data(leaf)],
            list(given),
            options or _native.CompileOptions(),
        )


def with_data(weights: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The plain tensors, and the names of those that each subclass wraps."""
    weights = unwrapped(weights)
    return (
        {name: _readable(tensor) for name, tensor in weights.items() if _torch_private.has_data(tensor)},
        {name: inner for name, tensor in weights.items() if (inner := wrapped_in(tensor))},
    )


def view_of(tensor: torch.Tensor, owner: object = None) -> _native.View:
    """A read-only view. Unlike DLPack it does not count as a write, and it keeps nothing alive but the owner."""
    dtype, gpu = str(tensor.dtype).removeprefix("torch."), tensor.device.index if tensor.is_cuda else None
    return _native.View(_torch_private.address_of(tensor), dtype, tensor.shape, tensor.stride(), gpu, owner)


def can_be_viewed(tensor: torch.Tensor) -> bool:
    is_plain = _torch_private.has_data(tensor) and tensor.layout == torch.strided
    return is_plain and not tensor.is_complex() and not tensor.is_neg()


def _readable(tensor: torch.Tensor) -> Any:
    is_marked = tensor.is_cpu and can_be_viewed(tensor) and _torch_private.is_copy_on_write(tensor)
    return view_of(tensor, tensor.untyped_storage()) if is_marked else on_host(tensor)


def user_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    """The placeholder of each leaf of the arguments."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return list(placeholders[len(placeholders) - len(program.graph_signature.user_inputs) :])


def tensor_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    return [node for node in user_inputs(program) if isinstance(node.meta.get("val"), torch.Tensor)]
