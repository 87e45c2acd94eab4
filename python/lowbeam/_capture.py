"""From a live module or exported program to lowbeam's IR. Importing this imports torch."""

from __future__ import annotations

import contextlib
import gc
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from lowbeam import _native, _torch_private
from lowbeam._long_tail import without_unknown_operators
from lowbeam._native import Error


@dataclass(frozen=True)
class Captured:
    """An exported program, with what it does not record itself."""

    program: ExportedProgram
    size_names: dict[str, str]
    signature: list[str]

    def weights(self) -> dict[str, Any]:
        return {**self.program.state_dict, **self.program.constants}

    def model(self) -> _native.Model:
        return self.imported()[1]

    def imported(self) -> tuple[Captured, _native.Model]:
        """The model, and the program that it was made from: this one, unless that had to be decomposed."""
        try:
            return self, self._import()
        except Error:
            program = without_unknown_operators(self.program)
            if program is None:
                raise
            decomposed = replace(self, program=program)
            with contextlib.suppress(Error):  # what is wrong is best said of the program as the user knows it
                return decomposed, decomposed._import()
            raise

    def _import(self) -> _native.Model:
        samples = _torch_private.example_tensors(self.program)
        return _native.Model.from_program(
            _as_json(self.program),
            {name: _on_host(tensor) for name, tensor in self.weights().items() if _torch_private.has_data(tensor)},
            self.size_names,
            self.signature,
            [_on_host(tensor) for tensor in samples if _torch_private.has_data(tensor)],
        )


def capture(
    source: object, args: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_shapes: Any, has_example: bool
) -> Captured:
    if isinstance(source, torch.nn.Module):
        if not isinstance(args, tuple | list):
            raise Error(f"args must be a tuple of example arguments, such as (x,), not {type(args).__name__}")
        try:
            return _export(source, tuple(args), dict(kwargs or {}), dynamic_shapes)
        except Exception as error:
            raise Error(f"torch.export cannot capture the model: {error}") from error
    if not isinstance(source, ExportedProgram):
        raise Error(f"source must be a module, an exported program or a path, not {type(source).__name__}")
    if has_example:
        raise Error("an exported program fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
    return Captured(source, _torch_private.size_names(source), [])


def _export(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any) -> Captured:
    with torch.no_grad():
        program = torch.export.export(module, args, kwargs, dynamic_shapes=_without_strings(dynamic_shapes))
    signature = inspect.signature(module.forward)
    size_names = _torch_private.size_names(program)
    if dynamic_shapes != _without_strings(dynamic_shapes):
        size_names |= _names_from_strings(program, signature.bind(*args, **kwargs).arguments, dynamic_shapes)
    positional = [
        p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    return Captured(program, size_names, positional)


def _without_strings(shapes: Any) -> Any:
    """A named `Dim` would have to spell out every range and relation that tracing finds; `Dim.DYNAMIC` need not."""
    if isinstance(shapes, dict):
        return {key: _without_strings(value) for key, value in shapes.items()}
    if type(shapes) in (tuple, list):
        return type(shapes)(map(_without_strings, shapes))
    return Dim.DYNAMIC if isinstance(shapes, str) else shapes


def _names_from_strings(program: ExportedProgram, arguments: dict[str, Any], shapes: Any) -> dict[str, str]:
    axes_of: dict[int, Any] = {}
    example = arguments if isinstance(shapes, dict) else type(shapes)(arguments.values())
    _torch_private.pair_with_shapes(example, shapes, lambda value, axes: axes_of.setdefault(id(value), axes))
    names: dict[str, str] = {}
    for tensor, node in zip(_torch_private.example_tensors(program), tensor_inputs(program), strict=True):
        axes = axes_of.get(id(tensor)) or {}
        for axis, name in axes.items() if isinstance(axes, dict) else enumerate(axes):
            if isinstance(name, str):
                names.setdefault(str(node.meta["val"].shape[axis]), name)
    return names


def tensor_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    """The placeholders of the user's tensors."""
    names = {name for name in program.graph_signature.user_inputs if isinstance(name, str)}
    placeholders = program.graph.find_nodes(op="placeholder")
    return [node for node in placeholders if node.name in names and isinstance(node.meta.get("val"), torch.Tensor)]


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """lowbeam holds a complex tensor as a real one, with a last axis for its two parts."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _as_json(program: ExportedProgram) -> bytes:
    """So many short-lived objects would set off a sweep of all of PyTorch's, which takes longer than compiling."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return json.dumps(_torch_private.serialized(program)).encode()
    finally:
        if was_collecting:
            gc.enable()


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return as_real(tensor.detach().cpu().resolve_neg())
