"""Size expressions as nodes of an FX graph."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from lowbeam._fx.ir import Symbol

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {"min": torch.sym_min, "max": torch.sym_max}


class Sizes:
    """Computes each expression once, from the shapes of the inputs. The text is parsed, and never evaluated."""

    def __init__(self, graph: torch.fx.Graph, inputs: Sequence[torch.fx.Node], symbols: Mapping[str, Symbol]) -> None:
        self._graph, self._inputs, self._symbols = graph, inputs, symbols
        self._calls: dict[tuple[Any, ...], Any] = {}
        self._from_data: dict[str, torch.fx.Node] = {}

    def bind(self, symbol: str, value: torch.fx.Node) -> None:
        self._from_data[symbol] = value

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets the nodes created inside the scope, because a loop's body moves to a graph of its own."""
        outer = dict(self._calls)
        yield
        self._calls = outer

    def __call__(self, text: str) -> Any:
        """Returns an int, or the node that computes one."""
        return self._integer(ast.parse(text, mode="eval").body)

    def condition(self, text: str) -> Any:
        tree = ast.parse(text, mode="eval").body
        return (
            self._comparison(tree) if isinstance(tree, ast.Compare) else self._call(operator.ne, self._integer(tree), 0)
        )

    def agrees(self, tensor: torch.fx.Node, axis: int, size: str) -> torch.fx.Node | None:
        """Returns a node that tests whether the axis has this size, or None if the size is read from that same axis."""
        actual, expected = self._call(torch.ops.aten.sym_size.int, tensor, axis), self(size)
        return None if actual is expected else self._call(operator.eq, actual, expected)

    def product(self, sizes: Sequence[str]) -> Any:
        return self("*".join(f"({size})" for size in sizes) or "1")

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        if not any(isinstance(arg, torch.fx.Node) for arg in args):
            return function(*args)
        if (function, *args) not in self._calls:
            self._calls[(function, *args)] = self._graph.call_function(function, args)
        return self._calls[(function, *args)]

    def _comparison(self, tree: ast.Compare) -> Any:
        return self._call(_OPERATORS[type(tree.ops[0])], self._integer(tree.left), self._integer(tree.comparators[0]))

    def _integer(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Name(name):
                return self._from_data.get(name) or self._solve(self._symbols[name])
            case ast.UnaryOp(ast.USub(), operand):
                return self._call(operator.neg, self._integer(operand))
            case ast.BinOp(left, op, right):
                return self._call(_OPERATORS[type(op)], self._integer(left), self._integer(right))
            case ast.Call(ast.Name(name), args):
                return self._call(_FUNCTIONS[name], *map(self._integer, args))
            case ast.Compare():
                return self._call(torch.sym_ite, self._comparison(tree), 1, 0)
        return ast.literal_eval(tree)

    def _solve(self, symbol: Symbol) -> Any:
        size = self._call(torch.ops.aten.sym_size.int, self._inputs[symbol.input], symbol.axis)
        if symbol.rest != "0":
            size = self._call(operator.sub, size, self(symbol.rest))
        return size if symbol.coefficient == 1 else self._call(operator.floordiv, size, symbol.coefficient)
