"""Library functions that `torch.export` cannot trace, each with one that it can, and that gives the same result."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from lowbeam import _torch_private
from lowbeam._tracing import recurrent


@contextlib.contextmanager
def substituted() -> Iterator[None]:
    """On this thread, each substitute is called in its function's place. It gets that function as a first argument."""
    unique = _torch_private.native_functions(), "unique_consecutive", _unique_consecutive
    new_size = _torch_private.context_of_fake_kernels(), "create_unbacked_symint", _new_size
    # Moving the batch axis there would be traced a second time, on a tensor that the graph does not know.
    vmap_exit = *_torch_private.vmap_exit(), _torch_private.call_untraced
    own: list[tuple[Any, str, Callable[..., Any]]] = [unique, new_size, vmap_exit]
    with contextlib.ExitStack() as stack:
        for owner, name, substitute in [*own, *recurrent.substitutes(), *_for_other_packages()]:
            stack.enter_context(mock.patch.object(owner, name, _on_this_thread(getattr(owner, name), substitute)))
        yield


def _on_this_thread(original: Callable[..., Any], substitute: Callable[..., Any]) -> Callable[..., Any]:
    tracer = threading.get_ident()

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        is_tracer = not torch.compiler.is_dynamo_compiling() and threading.get_ident() == tracer
        return substitute(original, *args, **kwargs) if is_tracer else original(*args, **kwargs)

    return call


def _unique_consecutive(original: Callable[..., Any], x: Tensor, dim: int | None = None, **options: bool) -> Any:
    """Along a negative dim, tracing would take the result to be as long as the input."""
    return original(x, dim=dim % x.dim() if dim and x.dim() else dim, **options)


def _new_size(original: Callable[..., Any], context: Any, **limits: Any) -> Any:
    """torchvision would have tracing assume that `nms` keeps at least two boxes."""
    is_nms = _torch_private.operator_of(context).startswith("torchvision.nms")
    return context.new_dynamic_size() if is_nms else original(context, **limits)


def _for_other_packages() -> list[tuple[Any, str, Callable[..., Any]]]:
    planner = torch.backends.opt_einsum.get_opt_einsum()
    return _for_torchvision() + ([(planner, "contract_path", _contract_path)] if planner else [])


def _contract_path(original: Callable[..., Any], equation: str, *operands: Tensor, **options: Any) -> Any:
    """Choosing the order of an einsum's products would fix its sizes. The example's order is right for all of them."""
    return original(equation, *map(_torch_private.example_shape, operands), shapes=True, **options)


def _for_torchvision() -> list[tuple[Any, str, Callable[..., Any]]]:
    """One for each module that has imported the function by its name."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", None)
    modules = list(sys.modules.values()) if function else []
    return [
        (each, "batched_nms", _batched_nms)
        for each in modules
        if getattr(each, "__dict__", {}).get("batched_nms") is function
    ]


def _batched_nms(
    original: Callable[..., Tensor], boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float
) -> Tensor:
    """torchvision takes many boxes a class at a time, and moves the classes of few boxes apart, which rounds them."""
    if not any(map(_torch_private.is_fake, (boxes, scores, idxs))):
        return original(boxes, scores, idxs, iou_threshold)
    are_many = idxs.new_full((), boxes.numel(), dtype=torch.int64) > (4000 if boxes.is_cpu else 100_000)
    greatest = torch.cat([boxes.flatten(), boxes.new_full((1,), -math.inf)]).max()
    apart = boxes + (idxs.to(boxes) * (greatest + 1))[:, None]
    kept: Tensor = _grouped_nms(torch.where(are_many, boxes, apart), scores, idxs * are_many, iou_threshold)
    return kept


@torch.library.custom_op("lowbeam::grouped_nms", mutates_args=())
def _grouped_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    is_kept = torch.zeros_like(scores, dtype=torch.bool)
    for group in groups.unique():
        (members,) = torch.where(groups == group)
        is_kept[members[torch.ops.torchvision.nms(boxes[members], scores[members], iou_threshold)]] = True
    order = scores.argsort(descending=True, stable=True)
    return order[is_kept[order]]


@_grouped_nms.register_fake
def _(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
