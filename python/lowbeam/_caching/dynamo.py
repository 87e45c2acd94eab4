"""The key of a graph that Dynamo hands over. Dynamo has traced the model's own code, so the graph says everything."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from lowbeam._caching.digest import Unkeyable
from lowbeam._tracing.code import LIBRARY_PACKAGES


def key_of(module: fx.GraphModule, weights: Mapping[str, torch.Tensor]) -> list[Any]:
    first_name: dict[int, str] = {}
    types = [
        (name, type(x), x.dtype, x.shape, x.device, x.requires_grad, first_name.setdefault(id(x), name))
        for name, x in weights.items()
    ]
    if any(type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout != torch.strided for x in weights.values()):
        raise Unkeyable("a weight is no plain tensor")
    return [_nodes_of(module), types, [x.stride() for x in weights.values()]]


def _nodes_of(module: fx.GraphModule) -> list[Any]:
    def target(node: fx.Node) -> Any:
        if node.op in ("get_attr", "call_module"):
            if not isinstance(inner := getattr(module, str(node.target), None), fx.GraphModule):
                raise Unkeyable(f"Dynamo's graph holds {node.target}, and does not show what is in it")
            return _nodes_of(inner)
        if node.op == "call_function" and not hasattr(node.target, "overloadpacket"):
            package = str(getattr(node.target, "__module__", None) or "torch").partition(".")[0]
            if package not in LIBRARY_PACKAGES:
                raise Unkeyable(f"Dynamo's graph calls {node.target}, and does not show what that does")
            return str(node.target).partition(" at 0x")[0], getattr(node.target, "__module__", None)
        return str(node.target)

    def origin(node: fx.Node) -> Any:
        return node.meta.get("stack_trace"), list((node.meta.get("nn_module_stack") or {}).values())

    return [
        (node.name, node.op, target(node), _plain((node.args, node.kwargs)), origin(node))
        for node in module.graph.nodes
    ]


def _plain(argument: Any) -> Any:
    if isinstance(argument, fx.Node):
        return {"node": argument.name}
    if isinstance(argument, slice):
        return {"slice": _plain([argument.start, argument.stop, argument.step])}
    if isinstance(argument, Mapping):
        return {"dict": _plain(list(argument.items()))}
    return {type(argument): list(map(_plain, argument))} if isinstance(argument, list | tuple) else argument
