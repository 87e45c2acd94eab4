"""A whole model as a `GraphModule` that is called like the original."""

from __future__ import annotations

import itertools
import keyword
import operator
import re
from typing import Any

import torch
from torch import fx

from lowbeam import _native, _torch_private
from lowbeam._fx.emitter import Emitter
from lowbeam._fx.ir import Graph
from lowbeam._native import Error
from lowbeam._runtime.arrays import as_real
from lowbeam._runtime.convention import CallingConvention
from lowbeam._tracing.capture import Captured, tensor_inputs

aten = torch.ops.aten


def graph_module(compiled: _native.Compilation, source: Captured | None, shares_weights: bool) -> fx.GraphModule:
    """`source` is the live program, if there is one. Weights that the graph writes to are always copied."""
    model, device = compiled.model, device_of(source) if source else torch.device("cpu")
    live = source.weights() if source and shares_weights else {}
    convention = CallingConvention(model.calling_convention)
    refuse_objects(convention)
    graph = fx.Graph()
    inputs = _add_arguments(graph, convention)
    weights: dict[str, Any] = {}

    def weight(name: str, is_written: bool = False) -> fx.Node:
        # FX puts these names into Python source, so they may contain only word characters.
        path = ".".join(re.sub(r"\W", "_", part) or "_" for part in name.split("."))
        while path in weights:
            path += "_"
        weights[path] = (
            as_real(live[name]) if name in live and not is_written else model.copy_of_weight(name).to(device)
        )
        return graph.get_attr(path)

    described = Graph(compiled.optimized_graph())
    inputs += [weight(node.attributes["buffer"], True) for node in described.inputs[len(inputs) :]]
    emitter = Emitter(described, graph, inputs, device, weight)
    emitter.check_inputs()
    leaves = convention.result_leaves(
        emitter.outputs(),
        lambda x: emitter.call(aten._local_scalar_dense.default, x),
        lambda x: emitter.call(
            aten.view_as_complex.default, emitter.call(aten.clone.default, x, memory_format=torch.contiguous_format)
        ),
    )
    graph.output(leaves)
    return fx.GraphModule(weights | emitter.modules, graph)


def refuse_objects(convention: CallingConvention) -> None:
    if convention.has_objects:
        raise Error("an FX graph cannot take or return Python objects, such as caches; pass and return their tensors")


def device_of(source: Captured) -> torch.device:
    """The device for the tensors that the graph creates, such as constants."""
    tensors = [*(node.meta["val"] for node in tensor_inputs(source.program)), *source.weights().values()]
    return next((t.device for t in tensors if isinstance(t, torch.Tensor) and not t.is_cpu), torch.device("cpu"))


def _add_arguments(graph: fx.Graph, convention: CallingConvention) -> list[fx.Node]:
    """Gives the graph the model's signature, and returns the placeholders of its tensors, in the IR's order."""
    arguments = convention.arguments()
    for name in arguments:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise Error(f"the model's argument {name!r} cannot be the name of a Python parameter")
    leaves = itertools.repeat(torch.empty(0))
    nested = {name: structure.build(leaves) for name, (structure, _) in arguments.items()}
    _torch_private.set_signature(graph, nested, convention.output.build(leaves))
    nodes = {index: graph.placeholder(f"leaf_{index}") for _, indices in arguments.values() for index in indices}
    tensors = []
    for index, leaf in enumerate(convention.inputs):
        if leaf["kind"] == "tensor":
            tensors.append(nodes[index])
        elif leaf["kind"] == "complex":
            tensors.append(graph.call_function(aten.view_as_real.default, (nodes[index],)))
        elif leaf["kind"] == "number":
            tensors.append(graph.call_function(aten.scalar_tensor.default, (nodes[index],), {"dtype": torch.int64}))
        elif leaf["value"] == leaf["value"]:  # NaN equals nothing
            is_same = graph.call_function(
                operator.is_ if leaf["value"] is None else operator.eq, (nodes[index], leaf["value"])
            )
            graph.call_function(
                aten._assert_scalar.default, (is_same, f"exporting fixed {leaf['name']!r} at {leaf['value']!r}")
            )
    return tensors
