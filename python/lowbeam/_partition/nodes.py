"""Classifies the nodes of an exported graph for partitioning."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from lowbeam import _torch_private

_SIZE_QUERIES = ("aten.sym_size", "aten.sym_numel", "aten.sym_stride", "aten.sym_storage_offset")
_CONVOLUTIONS_AND_RNNS = ("aten.conv", "aten._conv", "aten.lstm", "aten.gru", "aten.rnn")
_ASSERTIONS = ("aten._assert", "aten.sym_constrain_range")


def example_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [leaf for leaf in _torch_private.leaves_of(example_of(node)) if isinstance(leaf, torch.Tensor)]


def memories_of(node: fx.Node) -> set[int]:
    return {_torch_private.memory_of(tensor) for tensor in tensors_of(node)}


def symbols_of(node: fx.Node) -> set[Any]:
    """The symbols in the node's shape or, if the node is a number, in its value."""
    value = example_of(node)
    numbers = [size for tensor in tensors_of(node) for size in tensor.shape] or [value]
    symbolic = (x for x in numbers if isinstance(x, torch.SymInt | torch.SymBool | torch.SymFloat))
    return {symbol for x in symbolic for symbol in _torch_private.expression_of(x).free_symbols}


def is_size_query(node: fx.Node) -> bool:
    return str(node.target).startswith(_SIZE_QUERIES)


def is_size_arithmetic(node: fx.Node) -> bool:
    """Such a node costs nothing, so both the engines and PyTorch compute it wherever they need it."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    return is_size_query(node) or (is_python(node) and not any(map(tensors_of, [node, *node.all_input_nodes])))


def is_python(node: fx.Node) -> bool:
    return not hasattr(node.target, "namespace")


def is_assertion(node: fx.Node) -> bool:
    return str(node.target).startswith(_ASSERTIONS)


def viewed_by(node: fx.Node) -> fx.Node | None:
    """For a view or an in-place write, the operand whose memory the result shares. Otherwise None."""
    if node.target is not operator.getitem and not hasattr(node.target, "overloadpacket"):
        return None
    memories = memories_of(node)
    source = next((operand for operand in node.all_input_nodes if memories & memories_of(operand)), None)
    return None if source and node.target is operator.getitem and viewed_by(source) is None else source


def work_in(nodes: Iterable[fx.Node]) -> int:
    """Counts the nodes that compute something, as opposed to views, assertions and size arithmetic."""
    calls = (node for node in nodes if node.op == "call_function" and not is_python(node) and not is_size_query(node))
    return sum(not is_assertion(node) and (_torch_private.writes(node.target) or not viewed_by(node)) for node in calls)


def depending_on(inputs: Iterable[fx.Node], graph: fx.Graph) -> set[fx.Node]:
    found = set(inputs)
    for node in graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def is_prepared(weight: fx.Node, computed: set[fx.Node]) -> bool:
    """Whether compiling transforms the weight: it feeds a convolution, an RNN, or arithmetic on weights alone.

    `computed` is the set of nodes that depend on the inputs.
    """
    for user in weight.users:
        if is_assertion(user) or is_size_query(user):
            continue
        if viewed_by(user) is weight:
            if is_prepared(user, computed):
                return True
        elif user not in computed or str(user.target).startswith(_CONVOLUTIONS_AND_RNNS):
            return True
    return False


def is_looked_up(weight: fx.Node) -> bool:
    """Whether the weight is an embedding table."""
    return any(user.target is torch.ops.aten.embedding.default and user.args[0] is weight for user in weight.users)
