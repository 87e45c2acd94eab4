"""A partition that runs whole, as plain data. Reading one can call only the few functions that such a partition has."""

from __future__ import annotations

import base64
import math
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from lowbeam import _torch_private
from lowbeam._caching.digest import Unkeyable
from lowbeam._partition.partition import HELPERS, Partition, Stage
from lowbeam._runtime.convention import CallingConvention
from lowbeam._tracing.pieces import Piece

Record = dict[str, Any]

_MOST_CONSTANT_BYTES = 1 << 22
_SETS = ("written_weights", "pytorch_weights", "prepared_weights", "tables")
_ARITHMETIC = (
    "getitem",
    "add",
    "sub",
    "mul",
    "floordiv",
    "truediv",
    "mod",
    "pow",
    "neg",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
)
_FUNCTIONS = {
    function.__name__: function
    for function in (*HELPERS, *(getattr(operator, name) for name in _ARITHMETIC), torch.sym_max, torch.sym_min)
}
_METHODS = ("run", "copy_")


def as_record(partition: Partition, constants: Mapping[str, Any]) -> Record:
    """`constants` are the tensors that tracing made from the code's literals."""
    (stage,) = partition.stages
    if sum(getattr(tensor, "nbytes", 0) for tensor in constants.values()) > _MOST_CONSTANT_BYTES:
        raise Unkeyable("its code makes large constant tensors")
    return {
        "convention": partition.convention.text,
        "piece": vars(stage.piece),
        "stage": [stage.inputs, stage.outputs, [device and str(device) for device in stage.devices], stage.cached],
        "graph": _graph_record(partition.graph.graph),
        "constants": {name: _tensor_record(name, tensor) for name, tensor in constants.items()},
        **{name: sorted(getattr(partition, name)) for name in _SETS},
    }


def from_record(record: Record) -> tuple[Partition, dict[str, torch.Tensor]]:
    inputs, outputs, devices, cached = record["stage"]
    stage = Stage(Piece(**record["piece"]), inputs, outputs, [name and torch.device(name) for name in devices], cached)
    graph = fx.GraphModule({}, _graph_from(record["graph"]))
    sets: Any = {name: frozenset(record[name]) for name in _SETS}
    partition = Partition(
        CallingConvention(record["convention"]), [stage], graph, **sets, engine_count=1, pytorch_operators=[]
    )
    return partition, {name: _tensor_from(*tensor) for name, tensor in record["constants"].items()}


def _graph_record(graph: fx.Graph) -> list[Any]:
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def argument(value: Any) -> Any:
        if isinstance(value, fx.Node):
            return {"node": numbers[value]}
        if isinstance(value, list | tuple):
            return list(map(argument, value))
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        raise Unkeyable(f"its result is made with a {type(value).__name__}")

    def target(node: fx.Node) -> str:
        if node.op != "call_function":
            return str(node.target)
        name = str(node.target) if hasattr(node.target, "overloadpacket") else getattr(node.target, "__name__", "")
        if _function_named(name) is not node.target or node.kwargs:
            raise Unkeyable(f"its result is made with {name}")
        return name

    return [[node.op, target(node), argument(node.args)] for node in graph.nodes]


def _graph_from(records: list[Any]) -> fx.Graph:
    """FX turns a graph into Python source. Of a record's own text, that gets only string literals."""
    graph, nodes = fx.Graph(), list[fx.Node]()

    def argument(value: Any) -> Any:
        if isinstance(value, dict):
            return nodes[value["node"]]
        return list(map(argument, value)) if isinstance(value, list) else value

    for kind, target, arguments in records:
        args = tuple(argument(arguments))
        if kind == "placeholder":
            nodes.append(graph.placeholder(f"input_{len(nodes)}"))
        elif kind == "output":
            nodes.append(graph.output(*args))
        elif kind == "call_method" and target in _METHODS:
            nodes.append(graph.call_method(target, args))
        elif kind == "call_function" and (function := _function_named(target)):
            nodes.append(graph.call_function(function, args))
        else:
            raise ValueError(f"no partition calls {target!r}")
    return graph


def _function_named(name: str) -> Any:
    if not name.startswith("aten."):
        return _FUNCTIONS.get(name)
    _, packet, overload = name.split(".")
    found = getattr(getattr(torch.ops.aten, packet, None), overload, None)
    is_operator = hasattr(found, "overloadpacket") and not _torch_private.writes(found)
    return found if is_operator and (packet.startswith("sym_") or _torch_private.is_view(found)) else None


def _tensor_record(name: str, tensor: Any) -> list[Any]:
    if (
        type(tensor) is not torch.Tensor
        or tensor.is_meta
        or tensor.layout != torch.strided
        or not tensor.is_contiguous()
    ):
        raise Unkeyable(f"it uses {name}, which is no part of the module's state, and no plain literal")
    data = tensor.detach().cpu().resolve_conj().resolve_neg().flatten().view(torch.uint8).numpy().tobytes()
    return [
        str(tensor.dtype).removeprefix("torch."),
        list(tensor.shape),
        str(tensor.device),
        base64.b64encode(data).decode(),
    ]


def _tensor_from(dtype: str, shape: list[int], device: str, data: str) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=vars(torch)[dtype])
    tensor.flatten().view(torch.uint8).numpy().data[:] = base64.b64decode(data)
    return tensor.to(device)
