"""Parts of a program, each made a program of its own."""

from __future__ import annotations

import json
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from lowbeam import _native
from lowbeam._tracing.capture import Captured, user_inputs, with_data

_TABLES = ("tensor_values", "sym_int_values", "sym_bool_values")
_UINT8 = 1

Port = tuple[dict[str, Any], dict[str, Any]]
"""An input's record in the graph, and its spec."""


@dataclass(frozen=True)
class Piece:
    record: dict[str, Any]
    """Without its inputs."""
    inputs: list[Port]
    weights: dict[str, Port]
    size_names: dict[str, str]

    def model(self, weights: Mapping[str, Any], as_inputs: Collection[str] = ()) -> _native.Model:
        """The weights that `as_inputs` names follow the inputs, in its order."""
        ports = [
            *self.inputs,
            *((self.weights[name][0], {"user_input": {}}) for name in as_inputs),
            *(port for name, port in self.weights.items() if name not in as_inputs),
        ]
        module = self.record["graph_module"]
        module = module | {
            "graph": module["graph"] | {"inputs": [argument for argument, _ in ports]},
            "signature": module["signature"] | {"input_specs": [spec for _, spec in ports]},
        }
        text = json.dumps(self.record | {"graph_module": module}).encode()
        own, wrapped = with_data({name: weights[name] for name in self.weights})
        return _native.Model.from_program(text, own, wrapped, self.size_names, [], [], [], _native.CompileOptions())


class Cutter:
    def __init__(self, source: Captured) -> None:
        self._record, self._size_names = source.record, source.size_names
        graph, module = source.program.graph, source.record["graph_module"]
        calls = [node for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem]
        self._calls = dict(zip(calls, module["graph"]["nodes"], strict=True))
        placeholders = graph.find_nodes(op="placeholder")
        ports = zip(module["graph"]["inputs"], module["signature"]["input_specs"], strict=True)
        self._ports: dict[fx.Node, Port] = dict(zip(placeholders, ports, strict=True))
        specs = zip(placeholders, source.program.graph_signature.input_specs, strict=True)
        self.weight_names = {node: spec.target for node, spec in specs if spec.target is not None}
        self.user_inputs = user_inputs(source.program)

    def origin_of(self, node: fx.Node) -> list[str]:
        """Its operator, module and line, as the importer gives them."""
        metadata = self._calls[node]["metadata"]
        return _native.origin_of(str(node.target), metadata.get("nn_module_stack", ""), metadata.get("stack_trace", ""))

    def piece(self, nodes: Sequence[fx.Node], inputs: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> Piece:
        """Weights that the nodes read need not be among the inputs. Nor need sizes, if the inputs determine them."""
        return self._cut(nodes, inputs, [(_argument(node), {"user_input": {}}) for node in inputs], outputs, [])

    def entry(self, nodes: Sequence[fx.Node], outputs: Sequence[fx.Node], takes_bytes: bool = False) -> Piece:
        """One that takes the program's own inputs, and checks its guards. With `takes_bytes`, tensors are uint8."""
        ports = [self._ports[node] for node in self.user_inputs]
        piece = self._cut(nodes, self.user_inputs, ports, outputs, self._record["guards_code"])
        if takes_bytes:
            tensors = piece.record["graph_module"]["graph"]["tensor_values"]
            tensors.update({name: tensor | {"dtype": _UINT8} for name, tensor in tensors.items()})
        return piece

    def _cut(
        self,
        nodes: Sequence[fx.Node],
        inputs: Sequence[fx.Node],
        ports: list[Port],
        outputs: Sequence[fx.Node],
        guards: list[str],
    ) -> Piece:
        module = self._record["graph_module"]
        operands = dict.fromkeys(operand for node in nodes for operand in node.all_input_nodes)
        mentioned = [node.name for node in (*inputs, *operands, *nodes, *outputs)]
        graph: dict[str, Any] = {
            table: {name: module["graph"][table][name] for name in mentioned if name in module["graph"][table]}
            for table in _TABLES
        }
        graph["nodes"] = [self._calls[node] for node in nodes if node in self._calls]
        graph["outputs"] = [_argument(node) for node in outputs]
        piece = {
            "graph": graph,
            "signature": {"output_specs": [{"user_output": {}}] * len(outputs)},
            "module_call_graph": module["module_call_graph"][:1],
        }
        weights = [node for node in operands if node in self.weight_names and node not in inputs]
        return Piece(
            self._record | {"graph_module": piece, "guards_code": guards},
            ports,
            {self.weight_names[node]: self._ports[node] for node in weights},
            self._size_names,
        )


def _argument(node: fx.Node) -> dict[str, Any]:
    if isinstance(node.meta.get("val"), torch.Tensor):
        return {"as_tensor": {"name": node.name}}
    return {"as_sym_int": {"as_name": node.name}}  # the importer reads any kind of number alike
