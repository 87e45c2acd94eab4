"""PyTorch's values, as the native comparison takes them."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import fx

from lowbeam import _native, _torch_private
from lowbeam._runtime.arrays import on_host
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.eagerly import weights_to_run


def numbers_of(value: Any) -> list[torch.Tensor]:
    """Its tensors and numbers, all as real tensors on the host."""
    leaves = [x for x in _torch_private.leaves_of(value) if isinstance(x, torch.Tensor | int | float)]
    return [on_host(torch.as_tensor(x, dtype=torch.float64 if isinstance(x, float) else None)) for x in leaves]


def difference(actual: Any, expected: Any, tolerance: float) -> str | None:
    return _native.difference(numbers_of(actual), numbers_of(expected), tolerance)


def copied(value: Any) -> Any:
    leaves = _torch_private.leaves_of(value)
    return _torch_private.with_leaves(value, [x.clone() if torch.is_tensor(x) else x for x in leaves])


class Recorder(fx.Interpreter):
    """Runs a program as far as it goes, and keeps each node's value as it was when it was made."""

    def __init__(self, source: Captured, leaves: list[Any]) -> None:
        super().__init__(source.program.graph_module, garbage_collect_values=False)
        self.results: dict[fx.Node, Any] = {}
        with contextlib.suppress(RuntimeError, AssertionError):
            self.run(*weights_to_run(source.program), *leaves)

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        self.results[node] = result if node.op == "placeholder" else copied(result)
        return result
