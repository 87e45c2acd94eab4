"""Engines compute no gradients. A result that would have one in PyTorch must not quietly pass for a constant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from lowbeam import _torch_private
from lowbeam._native import Error

NEEDS_GRADIENTS = (
    "this call needs gradients, and lowbeam runs inference only; make it under torch.no_grad() or "
    "torch.inference_mode(), or set requires_grad_(False) on the model and its inputs"
)


class Barrier:
    """Made before a call, it gives that call's results a history at which `backward` raises."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        self._anchor = next(tensor for tensor in tensors if tensor.requires_grad)
        self._versions = [(tensor, _torch_private.version_of(tensor)) for tensor in tensors if not tensor.is_leaf]

    def behind(self, results: Sequence[Any], needs_gradient: Sequence[bool]) -> tuple[Any, ...]:
        for tensor, version in self._versions:
            if _torch_private.version_of(tensor) != version:  # the call wrote to it, which its history does not show
                _without_backward(tensor, self._anchor)
        return tuple(self._marked(x) if is_needed else x for x, is_needed in zip(results, needs_gradient, strict=True))

    def _marked(self, result: Any) -> Any:
        if not isinstance(result, torch.Tensor) or not (result.is_floating_point() or result.is_complex()):
            return result
        is_view = _torch_private.is_view_of_another(result)
        if result.requires_grad and not is_view:  # it is one of the arguments
            return result
        return _without_backward(result.detach() if is_view else result, self._anchor)


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, _anchor: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)  # or the result would be a view, which later code could not write to
        return tensor

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> NoReturn:
        raise Error("backward has reached a result of lowbeam, which runs inference only; train the model uncompiled")


_without_backward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = _NoBackward.apply
