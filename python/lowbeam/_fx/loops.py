"""Turns a range of an FX graph's nodes into a `while_loop`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx


def extract_loop(
    graph: fx.Graph, carried: Sequence[fx.Node], end: fx.Node, results: Sequence[fx.Node], modules: dict[str, Any]
) -> fx.Node:
    """Replaces the nodes from `carried` to `end` by one call, and adds its condition and body graphs to `modules`.

    Each of `carried` is an alias of a loop variable's initial value, and the first variable is the condition. The nodes
    after them compute `results`, the values for the next iteration.
    """
    initial = tuple(node.args[0] for node in carried)
    body = [carried[-1].next]
    while body[-1] is not end:
        body.append(body[-1].next)
    inside = {*carried, *body}
    read = [*(operand for node in body[:-1] for operand in node.all_input_nodes), *results]
    captured = tuple(dict.fromkeys(node for node in read if node not in inside))

    def graph_of(nodes: Sequence[fx.Node], outputs: Any) -> fx.Node:
        inner = fx.Graph()
        copies = {node: inner.placeholder(f"input_{i}") for i, node in enumerate([*carried, *captured])}
        for node in nodes:
            copies[node] = inner.node_copy(node, copies.__getitem__)
        # The graph of a higher-order operator may not return one of its inputs.
        inner.output(fx.map_arg(outputs, lambda x: inner.call_function(torch.ops.aten.clone.default, (copies[x],))))
        name = f"loop_graph_{len(modules)}"
        modules[name] = fx.GraphModule(modules, inner)
        return graph.get_attr(name)

    graphs = graph_of([], carried[0]), graph_of(body[:-1], tuple(results))
    for node in reversed([*carried, *body]):
        graph.erase_node(node)
    return graph.call_function(torch.ops.higher_order.while_loop, (*graphs, initial, captured))
