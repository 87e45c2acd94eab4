"""A graph of lowbeam's IR, as the extension describes it. `src/ir/ops` says what each operation means."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: list[Node]
    attributes: dict[str, Any]
    dtype: str
    shape: list[str]
    """Each size as a Python expression."""
    origin: str
    loop: int
    """The innermost loop that contains this node, or 0."""
    requirements: list[str]
    """The conditions on sizes that can be checked once this node has bound its size."""


class Symbol(NamedTuple):
    """Where a symbol's value comes from: axis `axis` of input `input` has the size `coefficient * symbol + rest`."""

    input: int
    axis: int
    coefficient: int
    rest: str


class Graph:
    def __init__(self, description: dict[str, Any]) -> None:
        self.nodes: list[Node] = []
        for op, inputs, *rest in description["nodes"]:
            self.nodes.append(Node(op, [self.nodes[index] for index in inputs], *rest))
        self.inputs = [node for node in self.nodes if node.op == "input"]
        self.written = [node for node in self.inputs if node.attributes["written"]]
        self.outputs = [self.nodes[index] for index in description["outputs"]]
        self.symbols = {name: Symbol(*source) for name, source in description["symbols"].items()}
        self.requirements: list[str] = description["requirements"]
