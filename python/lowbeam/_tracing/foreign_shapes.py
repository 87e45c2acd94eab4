"""Dynamic sizes as other tools describe them: Torch-TensorRT's `Input`, and `torch.onnx.export`'s `dynamic_axes`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._spellings import DynamicAxes
from lowbeam._tracing.dynamic_shapes import Axes, Size
from lowbeam._tracing.example import Example


class MadeInputs:
    """Replaces each `Input` of an example call by a tensor, and remembers the ranges of that tensor's sizes."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._device = next((weight.device for weight in module.parameters()), None)
        self._axes: dict[int, Axes] = {}

    def substitute(self, call: Any) -> Any:
        leaves = _torch_private.leaves_of(call)
        if not any(map(_is_input, leaves)):
            return call
        return _torch_private.with_leaves(call, [self._tensor_for(x) if _is_input(x) else x for x in leaves])

    def axes_in(self, example: Example) -> list[Axes]:
        return [self._axes.get(id(leaf), {}) for leaf in example.leaves]

    def _tensor_for(self, spec: Any) -> torch.Tensor:
        is_range = isinstance(spec.shape, Mapping)
        tensor: torch.Tensor = spec.example_tensor("opt_shape" if is_range else None).to(self._device)
        if is_range:
            bounds = enumerate(zip(spec.shape["min_shape"], spec.shape["max_shape"], strict=True))
            self._axes[id(tensor)] = {axis: Size(min=low, max=high) for axis, (low, high) in bounds if low != high}
        return tensor


def _is_input(value: object) -> bool:
    """Torch-TensorRT's own class has the same two members as `lowbeam.Input`."""
    return hasattr(type(value), "example_tensor") and hasattr(value, "shape")


def from_dynamic_axes(example: Example, given: DynamicAxes) -> list[Axes]:
    """The tensors of the example take the `input_names` in order. The outputs' sizes follow from the inputs'."""
    if not isinstance(given.axes, Mapping):
        raise Error(f"dynamic_axes must map names to axes, as in {{'input': {{0: 'batch'}}}}, not {given.axes!r}")
    tensors = [index for index, leaf in enumerate(example.leaves) if isinstance(leaf, torch.Tensor)]
    index_of = {example.paths[index]: index for index in tensors}
    # The file's inputs keep their own names if those are all that is given, and the keywords are in another order.
    is_in_order = list(example.arguments) == sorted(example.arguments, key=_position_in(example))
    if is_in_order or not index_of.keys() >= set(given.input_names):
        index_of |= dict(zip(given.input_names, tensors, strict=False))
    sizes: list[Axes] = [{} for _ in example.leaves]
    for name, axes in given.axes.items():
        if name in index_of:
            sizes[index_of[name]] = _named_axes(name, axes, example.leaves[index_of[name]])
        elif name not in given.output_names:  # PyTorch warns too, so scripts that work there may have such keys
            message = f"dynamic_axes has {name!r}, which is in neither input_names nor output_names, so it is ignored"
            warnings.warn(message, stacklevel=2)
    return sizes


def _position_in(example: Example) -> Callable[[str], int]:
    """Where `forward` has an argument. Those of `*args` and `**kwargs` come last."""
    positions = {name: index for index, name in enumerate(example.signature.parameters)}
    return lambda name: positions.get(name, len(positions))


def _named_axes(name: str, axes: Any, tensor: torch.Tensor) -> Axes:
    if not isinstance(axes, Mapping | list | tuple):
        raise Error(f"dynamic_axes must give {name!r} a list of axes, or a dict such as {{0: 'batch'}}, not {axes!r}")
    labels = axes if isinstance(axes, Mapping) else dict.fromkeys(axes)
    if odd := [axis for axis in labels if not isinstance(axis, int) or not -tensor.dim() <= axis < tensor.dim()]:
        raise Error(f"dynamic_axes names axis {odd[0]!r} of {name!r}, whose shape is {list(tensor.shape)}")
    # A label may be any text, such as "batch size", but a size's name is an identifier.
    names = {axis: label and re.sub(r"\W+|^(?=\d)", "_", str(label)) for axis, label in labels.items()}
    return {axis % tensor.dim(): Size(name or None) for axis, name in names.items()}
