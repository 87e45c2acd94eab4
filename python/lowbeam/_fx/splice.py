"""Replaces chosen operators in PyTorch's own graph, and leaves the rest of it alone."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from lowbeam import _native, _torch_private
from lowbeam._fx.emitter import Emitter
from lowbeam._fx.ir import Graph
from lowbeam._fx.module import device_of, refuse_objects
from lowbeam._native import Error
from lowbeam._options import TARGETS, Options
from lowbeam._progress import show
from lowbeam._tracing.capture import Captured, tensor_inputs
from lowbeam._tracing.operators import all_nodes, is_named, operator_names
from lowbeam._tracing.pieces import Cutter

aten = torch.ops.aten

# The ATen operator that each composite is emitted as. To remove one of these, its composite must be decomposed.
_COMPOSITES = {
    aten.addmm.default: "linear",
    aten.convolution.default: "convolution",
    aten.gelu.default: "gelu",
    aten._softmax.default: "softmax",
    aten.native_layer_norm.default: "layer_norm",
}


def splice(source: Captured, ops: Sequence[Any]) -> fx.GraphModule:
    names = operator_names(ops)
    refuse_objects(source.convention())

    def listed(graph: fx.Graph) -> list[fx.Node]:
        return [node for node in graph.nodes if any(is_named(node.target, name) for name in names)]

    for name in names:
        if not any(is_named(node.target, name) for node in all_nodes(source.program.graph_module)):
            warnings.warn(f"the graph has no {name}, so there is none to decompose", stacklevel=3)

    module: fx.GraphModule = source.program.module()
    composites = [composite for op, composite in _COMPOSITES.items() if any(is_named(op, name) for name in names)]
    splicer = _Splicer(source, module.graph, composites)
    obstacles = []
    for original, node in zip(listed(source.program.graph), listed(module.graph), strict=True):
        try:
            splicer.replace(original, node)
        except Error as error:
            obstacles.append(str(error))
    if obstacles:
        raise Error("\n".join(dict.fromkeys(obstacles)))
    if remaining := {
        str(node.target) for node in all_nodes(module) if any(is_named(node.target, name) for name in names)
    }:
        raise Error(f"{', '.join(sorted(remaining))} would remain: a replacement needs it, or it is inside a subgraph")
    module.recompile()
    return module


class _Splicer:
    """Imports one node at a time as a program of its own, and emits that in the node's place.

    The piece takes the model's inputs, which determine the sizes, and then the node's operands.
    """

    def __init__(self, source: Captured, graph: fx.Graph, composites: list[str]) -> None:
        self._graph, self._composites, self._device = graph, composites, device_of(source)
        self._cutter = Cutter(source)
        counterparts = dict(zip(self._cutter.user_inputs, graph.find_nodes(op="placeholder"), strict=True))
        self._model_inputs = {node: counterparts[node] for node in tensor_inputs(source.program)}

    def replace(self, original: fx.Node, node: fx.Node) -> None:
        """`original` is the node's counterpart in the exported program, whose names the serialized graph uses."""
        operands = zip(_nodes_in(original), _nodes_in(node), strict=True)
        inputs = self._model_inputs | {a: b for a, b in operands if isinstance(a.meta.get("val"), torch.Tensor)}
        has_several = isinstance(original.meta.get("val"), tuple | list)
        results = {user.args[1]: user for user in original.users if user.users} if has_several else {None: original}
        cut = self._cutter.piece([original], list(inputs), list(results.values()))
        options = Options({"decompose": self._composites}).native()
        piece = Graph(_native.compile(cut.model({}), options, TARGETS["fx"], [], show).optimized_graph())

        is_complex = any(
            n.meta["val"].is_complex()
            for n in [*results.values(), *_nodes_in(original)]
            if isinstance(n.meta.get("val"), torch.Tensor)
        )
        if is_complex or piece.written or any(n.op == "loop" for n in piece.nodes):
            raise Error(f"{original.target} writes, loops or is complex or random, so ops cannot list it")

        with self._graph.inserting_before(node):
            emitter = Emitter(piece, self._graph, list(inputs.values()), self._device)
            values = emitter.outputs()
            if not _torch_private.is_view(original.target):
                values = [
                    _laid_out_like(emitter, v, r.meta["val"]) for v, r in zip(values, results.values(), strict=True)
                ]
        replacements = dict(zip(results, values, strict=True))
        for old in [*node.users, node] if has_several else [node]:
            if old.users:
                old.replace_all_uses_with(replacements[None if old is node else old.args[1]])
            self._graph.erase_node(old)


def _nodes_in(node: fx.Node) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.map_arg((node.args, node.kwargs), found.append)
    return found


def _laid_out_like(emitter: Emitter, value: fx.Node, example: torch.Tensor) -> fx.Node:
    """Copies the value into the stride order that the rest of the graph was traced with.

    That keeps every later `view` legal, and makes every later write reach the same elements as before.
    """
    order = _torch_private.axes_by_stride(example)
    if order == sorted(order):
        return emitter.call(aten.clone.default, value, memory_format=torch.contiguous_format)
    dense = emitter.call(
        aten.clone.default, emitter.call(aten.permute.default, value, order), memory_format=torch.contiguous_format
    )
    return emitter.call(aten.permute.default, dense, [order.index(axis) for axis in range(len(order))])
