"""An example call, flattened into named arguments and their pytree leaves."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lowbeam import _torch_private
from lowbeam._native import Error
from lowbeam._runtime.objects import Constant, Objects

Parameter = inspect.Parameter

LeafAxis = tuple[int, int]
"""Identifies a size of a call: the index of a leaf, and one of its axes."""


@dataclass(frozen=True)
class Example:
    signature: inspect.Signature
    """The signature of the model's `forward`."""
    arguments: dict[str, Any]
    """The arguments by name, with objects packed. The items of `*args` are named `args_0` and so on."""
    positional_count: int
    constants: list[Constant]
    """The values that `Objects` packed as strings among the leaves."""

    @staticmethod
    def of(
        module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any] | None, forward: Any = None
    ) -> Example:
        """`forward` is the function that will receive the call, if that is not the module's own."""
        if not isinstance(args, tuple | list):
            raise Error(f"args must be a tuple of example arguments, such as (x,), not {type(args).__name__}")
        if not isinstance(kwargs, Mapping | None):
            raise Error(f"kwargs must map names to example arguments, and not be {type(kwargs).__name__}")
        signature = inspect.signature(forward or module.forward)
        try:
            signature.bind(*args, **(kwargs or {}))
        except TypeError as error:
            raise Error(f"the example does not fit {type(module).__name__}.forward: {error}") from None
        given = {**dict(zip(_positional_names(signature), args, strict=False)), **(kwargs or {})}
        objects = Objects()
        example = Example(signature, objects.pack(given), len(args), objects.constants)
        return example.with_leaves([torch.tensor(x) if isinstance(x, np.ndarray) else x for x in example.leaves])

    @cached_property
    def leaves(self) -> list[Any]:
        return _torch_private.leaves_of(self.arguments)

    @cached_property
    def paths(self) -> list[str]:
        """The path of each leaf, such as `inputs['mask']`, as messages show it."""
        return [path for name, value in self.arguments.items() for path in _paths_in(value, name)]

    def with_leaves(self, leaves: list[Any]) -> Example:
        return replace(self, arguments=_torch_private.with_leaves(self.arguments, leaves))

    def as_call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        items = list(self.arguments.items())
        return tuple(value for _, value in items[: self.positional_count]), dict(items[self.positional_count :])

    def positional_parameters(self) -> list[str]:
        kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        return [name for name, parameter in self.signature.parameters.items() if parameter.kind in kinds]


def resized(tensor: torch.Tensor, lengths: Mapping[int, int]) -> torch.Tensor:
    """Truncates or repeats the tensor along these axes, so that ids and masks keep valid values."""
    for axis, length in lengths.items():
        if tensor.size(axis) == 0:
            tensor = tensor.new_zeros(*tensor.shape[:axis], length, *tensor.shape[axis + 1 :])
        elif tensor.size(axis) != length:
            tensor = tensor.index_select(axis, torch.arange(length, device=tensor.device) % tensor.size(axis))
    return tensor


def _positional_names(signature: inspect.Signature) -> Iterator[str]:
    for name, parameter in signature.parameters.items():
        if parameter.kind == Parameter.VAR_POSITIONAL:
            yield from (f"{name}_{index}" for index in range(2**31))
        yield name


def _paths_in(value: Any, path: str) -> Iterator[str]:
    children = _torch_private.children_of(value)
    if children is None:
        yield path
    for key, child in (children or {}).items():
        yield from _paths_in(child, f"{path}[{key!r}]")
