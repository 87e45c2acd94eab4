"""Which of a program's operators the importer gets wrong. Each is imported alone, and given PyTorch's own operands."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from lowbeam import _native, _torch_private
from lowbeam._checking.values import Recorder, copied, difference, numbers_of
from lowbeam._native import Error
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.pieces import Cutter


@dataclass(frozen=True)
class ImportFault:
    place: list[str]
    error: str
    node: fx.Node
    operands: dict[fx.Node, Any]

    def save(self, path: str) -> None:
        """As a program of that one operator, at the sizes that showed the fault."""
        tensors = {node: value for node, value in self.operands.items() if torch.is_tensor(value)}
        graph = fx.Graph()
        inputs = {node: graph.placeholder(node.name) for node in tensors}
        graph.output(graph.node_copy(self.node, lambda node: inputs.get(node, self.operands[node])))
        module = fx.GraphModule(torch.nn.Module(), graph)
        torch.export.save(torch.export.export(module, tuple(x.detach().clone() for x in tensors.values())), path)


class _Search(Recorder):
    def __init__(self, source: Captured, leaves: list[Any], tolerance: float) -> None:
        self._cutter, self._tolerance = Cutter(source), tolerance
        self.fault: ImportFault | None = None
        super().__init__(source, leaves)

    def run_node(self, node: fx.Node) -> Any:
        if self.fault or not hasattr(node.target, "overloadpacket"):
            return super().run_node(node)
        operands = {operand: self.env[operand] for operand in node.all_input_nodes}
        if _torch_private.writes(node.target):
            operands = {operand: copied(value) for operand, value in operands.items()}
        result = super().run_node(node)
        if error := self._error_of(node, operands, result):
            self.fault = ImportFault(self._cutter.origin_of(node), error, node, operands)
        return result

    def _error_of(self, node: fx.Node, operands: dict[fx.Node, Any], result: Any) -> str | None:
        parts = [user for user in node.users if user.target is operator.getitem and user.users]
        expected = [result[part.args[1]] for part in parts] or [result]
        if not all(map(torch.is_tensor, expected)) or "empty" in str(node.target):
            return None
        # The program's own inputs come first, since they determine every size.
        given = {x: self.env[x] for x in self._cutter.user_inputs if torch.is_tensor(self.env[x])}
        given |= {x: value for x, value in operands.items() if torch.is_tensor(value)}
        try:
            model = self._cutter.piece([node], list(given), parts or [node]).model({})
        except Error:
            return None  # it cannot stand alone
        try:
            return difference(
                _native.evaluate(model, numbers_of(list(given.values())))[: len(expected)], expected, self._tolerance
            )
        except _native.Mismatch:
            return None
        except Error as error:
            return str(error)


def find_import_fault(source: Captured, leaves: list[Any], tolerance: float) -> ImportFault | None:
    return _Search(source, leaves, tolerance).fault
