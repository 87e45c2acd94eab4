"""From a live module or exported program to a native engine. Importing this imports torch."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _native, _torch_private
from lowbeam._native import Error


def compile_in_memory(
    source: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    has_example: bool,
    threads: int | None,
) -> _native.Engine:
    if isinstance(source, torch.nn.Module):
        program, signature = _export(source, args, kwargs, dynamic_shapes), _positional_parameters(source)
    elif not isinstance(source, ExportedProgram):
        raise Error(f"source must be a module, an exported program or a path, not {type(source).__name__}")
    elif has_example:
        raise Error("an exported program fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
    else:
        program, signature = source, []

    weights = {**program.state_dict, **program.constants}
    return _native.compile_program(
        _torch_private.program_json(program),
        {name: _on_host(tensor) for name, tensor in weights.items() if _torch_private.has_data(tensor)},
        _torch_private.size_names(program),
        signature,
        [_on_host(tensor) for tensor in _torch_private.example_tensors(program) if _torch_private.has_data(tensor)],
        threads,
    )


def _export(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of example arguments, such as (x,), not {type(args).__name__}")
    try:
        with torch.no_grad():
            return torch.export.export(module, tuple(args), dict(kwargs or {}), dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise Error(f"torch.export cannot capture the model: {error}") from error


def _positional_parameters(module: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().resolve_neg()
