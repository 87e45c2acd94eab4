"""Where a module does something that its exported program does not."""

from __future__ import annotations

import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from lowbeam._checking.values import Recorder, difference, numbers_of
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.failures import is_model_code


def first_divergence(source: Captured, leaves: Callable[[], list[Any]], tolerance: float) -> list[str] | None:
    """The operator, module and line of the first float that eager PyTorch computes and the program never does."""
    assert source.eager is not None
    assert source.eager_module is not None
    known = defaultdict(list)
    for tensor in numbers_of(list(Recorder(source, leaves()).results.values())):
        known[tensor.numel()].append(tensor)

    def is_known(tensor: torch.Tensor) -> bool:
        others = (other for other in known[tensor.numel()] if other.shape == tensor.shape)
        return any(difference(other, tensor, tolerance) is None for other in others)

    watcher, given = _Watcher(is_known), leaves()
    with ExitStack() as stack:
        for path, module in list(source.eager_module.named_modules())[1:]:
            stack.enter_context(module.register_forward_pre_hook(partial(watcher.enter_module, path)))
            stack.enter_context(module.register_forward_hook(watcher.leave_module))
        with watcher:
            source.eager(given)
    return watcher.place


class _Watcher(TorchFunctionMode):
    def __init__(self, is_known: Callable[[torch.Tensor], bool]) -> None:
        self._is_known, self._modules = is_known, [""]
        self.place: list[str] | None = None

    def enter_module(self, path: str, *_: Any) -> None:
        self._modules.append(path)

    def leave_module(self, *_: Any) -> None:
        self._modules.pop()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if self.place is None and torch.is_tensor(result) and result.is_floating_point() and not self._is_known(result):
            frames = traceback.walk_stack(sys._getframe())
            frame, number = next((entry for entry in frames if is_model_code(entry[0])), (None, 0))
            line = f"{os.path.basename(frame.f_code.co_filename)}:{number}" if frame else ""
            self.place = [getattr(function, "__name__", str(function)).strip("_"), self._modules[-1], line]
        return result
