"""Turns a module with example calls, or an exported program, into a `Captured` program."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._spellings import DynamicAxes
from lowbeam._tracing import brevitas, dynamic_shapes
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.decompositions import with_registered
from lowbeam._tracing.example import Example
from lowbeam._tracing.export import export, small_sizes
from lowbeam._tracing.foreign_shapes import MadeInputs, from_dynamic_axes
from lowbeam._tracing.recorder import ExportRecorder
from lowbeam._tracing.threads import tracing_alone


def capture(
    source: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    shapes: Any,
    examples: Sequence[Any],
    has_example: bool,
    is_guarded: bool = True,
) -> Captured:
    if isinstance(source, ExportedProgram):
        if has_example:
            raise Error("an exported program fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
        leaves = _torch_private.leaves_of(source.example_inputs)
        return Captured(with_registered(source), _torch_private.size_names(source), [], leaves)
    if not isinstance(source, torch.nn.Module):
        raise Error(f"source must be a module, an exported program or a path, not {type(source).__name__}")
    source = getattr(source, "lowbeam_original", source)
    if not isinstance(examples, list | tuple) or not all(isinstance(call, tuple | Mapping) for call in examples):
        raise Error("examples must be a list of calls, each a tuple of arguments or a dict of keywords")

    calls = [((), call) if isinstance(call, Mapping) else (call, {}) for call in examples]
    if not calls or not isinstance(args, tuple | list) or args or kwargs:
        calls.insert(0, (args, kwargs or {}))
    inputs = MadeInputs(source)
    calls = inputs.substitute(calls)
    if hasattr(shapes, "dynamic_shapes"):  # PyTorch's ShapesCollection or AdditionalInputs
        try:
            shapes = shapes.dynamic_shapes(source, tuple(calls[0][0]), dict(calls[0][1]))
        except Exception as error:
            raise Error(f"dynamic_shapes does not fit the example: {error}") from error
    first, *others = (Example.of(source, *call) for call in calls)
    is_by_name = isinstance(shapes, DynamicAxes)
    declared = from_dynamic_axes(first, shapes) if is_by_name else dynamic_shapes.declared(first, shapes)
    descriptions = zip(dynamic_shapes.inferred([first, *others]), inputs.axes_in(first), declared, strict=True)
    sizes = [inferred | ranges | named for inferred, ranges, named in descriptions]

    alike = [first, *(_in_the_form_of(first, other) for other in others)]
    example = min(alike, key=lambda example: small_sizes(example, sizes))
    with tracing_alone(), brevitas.inference_mode(source, lambda: source(*calls[0][0], **calls[0][1])):
        captured, notes = export(source, example, sizes, ExportRecorder(source), is_guarded)
    for note in dict.fromkeys(notes):
        warnings.warn(note, stacklevel=4)
    return captured


def _in_the_form_of(first: Example, other: Example) -> Example:
    leaves = dict(zip(other.paths, other.leaves, strict=True))
    return first.with_leaves([leaves[place] for place in first.paths])
