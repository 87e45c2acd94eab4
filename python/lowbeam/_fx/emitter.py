"""The FX target: lowbeam's IR as Core ATen operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from lowbeam._fx.ir import Graph, Node
from lowbeam._fx.loops import extract_loop
from lowbeam._fx.sizes import Sizes

aten = torch.ops.aten

_BINARY = {
    "add": aten.add.Tensor,
    "sub": aten.sub.Tensor,
    "mul": aten.mul.Tensor,
    "div": aten.div.Tensor,
    "rem": aten.fmod.Tensor,
    "pow": aten.pow.Tensor_Tensor,
    "min": aten.minimum.default,
    "max": aten.maximum.default,
    "and": aten.bitwise_and.Tensor,
    "or": aten.bitwise_or.Tensor,
    "xor": aten.bitwise_xor.Tensor,
    "equal": aten.eq.Tensor,
    "not_equal": aten.ne.Tensor,
    "less": aten.lt.Tensor,
    "less_equal": aten.le.Tensor,
}
_REDUCTIONS = {"sum": "sum", "product": "prod", "min": "amin", "max": "amax"}


class Emitter:
    """Adds a graph's nodes at the insertion point of an FX graph. Each operation has a method `_emit_<name>`.

    A change of shape is always `reshape`, never `view`, so the result is valid for operands with any strides.
    """

    def __init__(
        self,
        source: Graph,
        graph: fx.Graph,
        inputs: Sequence[fx.Node],
        device: torch.device,
        weight: Callable[[str], fx.Node] | None = None,
    ) -> None:
        self._source, self._graph, self._device, self._find_weight = source, graph, device, weight
        self.sizes = Sizes(graph, inputs, source.symbols)
        self._values = dict(zip(source.inputs, inputs, strict=True))
        self._origin = ""
        self.modules: dict[str, fx.GraphModule] = {}
        """The subgraphs of the loops. The module that owns the graph must have them under these names."""

    def _check(self, requirements: Sequence[str]) -> None:
        for text in requirements:
            self.call(aten._assert_scalar.default, self.sizes.condition(text), f"the sizes must satisfy {text}")

    def check_inputs(self) -> None:
        """Checks the shapes of the caller's inputs, and the requirements on them."""
        for node in self._source.inputs:
            for axis, size in enumerate([] if node.attributes["buffer"] else node.shape):
                if (agrees := self.sizes.agrees(self._values[node], axis, size)) is not None:
                    message = f"axis {axis} of input {node.attributes['name']!r} must be {size}"
                    self.call(aten._assert_scalar.default, agrees, message)
        self._check(self._source.requirements)

    def outputs(self) -> list[fx.Node]:
        """Emits the graph, including its writes to inputs, and returns its outputs."""
        self._emit_body(0)
        written = self._source.written
        # Callers may write to a result, which an expanded tensor forbids. Nor may a result alias a written input.
        outputs = [(node, self._value_of(node)) for node in self._source.outputs]
        values = [
            self.call(aten.clone.default, value) if written or node.op == "broadcast" else value
            for node, value in outputs
        ]
        count = len(values) - len(written)
        for node, value in zip(written, values[count:], strict=True):
            self.call(aten.copy_.default, self._values[node], value)
        return values[:count]

    def call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        node = self._graph.call_function(target, args, kwargs)
        node.meta["lowbeam_origin"] = self._origin
        return node

    def _value_of(self, node: Node) -> fx.Node:
        if node not in self._values:
            outer, self._origin = self._origin, node.origin
            self._values[node] = getattr(self, f"_emit_{node.op}")(node, **node.attributes)
            self._origin = outer
        return self._values[node]

    def _emit_body(self, loop: int) -> None:
        for node in self._source.nodes:
            # Constants and broadcasts are emitted on demand, since elementwise operators broadcast implicitly.
            if node.loop == loop and node.op not in ("constant", "broadcast", "carried"):
                self._value_of(node)

    def _operands(self, node: Node) -> list[fx.Node]:
        return [self._value_of(operand) for operand in node.inputs]

    def _unbroadcast_operands(self, node: Node) -> list[fx.Node]:
        """The operands without their broadcasts, for an operator that broadcasts implicitly.

        The result keeps its shape, because simplification leaves no axis along which all operands are broadcast.
        """
        if all(operand.op == "constant" for operand in node.inputs):
            return self._operands(node)
        return [
            self._scalar(operand.attributes["value"], operand)
            if operand.op == "constant"
            else self._value_of(operand.inputs[0] if operand.op == "broadcast" else operand)
            for operand in node.inputs
        ]

    def _tensor_options(self, node: Node) -> dict[str, Any]:
        return {"dtype": getattr(torch, node.dtype), "device": self._device}

    def _scalar(self, value: Any, like: Node) -> fx.Node:
        return self.call(aten.scalar_tensor.default, value, **self._tensor_options(like))

    def _shape(self, sizes: Sequence[str]) -> list[Any]:
        return [self.sizes(size) for size in sizes]

    def _with_dtype(self, operand: Node, dtype: str) -> fx.Node:
        value = self._value_of(operand)
        return value if operand.dtype == dtype else self.call(aten._to_copy.default, value, dtype=getattr(torch, dtype))

    def _flattened(self, value: fx.Node, shape: Sequence[str], kept: int) -> fx.Node:
        """Merges all axes before the last `kept` into one."""
        if len(shape) == kept + 1:
            return value
        return self.call(aten.reshape.default, value, [self.sizes.product(shape[:-kept]), *self._shape(shape[-kept:])])

    def _unflattened(self, value: fx.Node, node: Node, kept: int) -> fx.Node:
        return value if len(node.shape) == kept + 1 else self.call(aten.reshape.default, value, self._shape(node.shape))

    def _emit_weight(self, node: Node, name: str) -> fx.Node:
        assert self._find_weight is not None
        return self._find_weight(name)

    def _emit_constant(self, node: Node, value: float) -> fx.Node:
        return self.call(aten.full.default, self._shape(node.shape), value, **self._tensor_options(node))

    def _emit_size_value(self, node: Node, size: str) -> fx.Node:
        return self._scalar(self.sizes(size), node)

    def _emit_iota(self, node: Node, length: str) -> fx.Node:
        return self.call(aten.arange.start_step, 0, self.sizes(length), **self._tensor_options(node))

    def _emit_unary(self, node: Node, kind: str) -> fx.Node:
        return self.call(getattr(aten, "bitwise_not" if kind == "not" else kind).default, *self._operands(node))

    def _emit_binary(self, node: Node, kind: str) -> fx.Node:
        if kind == "div" and "int" in node.dtype:
            return self.call(aten.div.Tensor_mode, *self._unbroadcast_operands(node), rounding_mode="trunc")
        return self.call(_BINARY[kind], *self._unbroadcast_operands(node))

    def _emit_cast(self, node: Node) -> fx.Node:
        return self._with_dtype(node.inputs[0], node.dtype)

    def _emit_bitcast(self, node: Node) -> fx.Node:
        return self.call(aten.view.dtype, *self._operands(node), getattr(torch, node.dtype))

    def _emit_select(self, node: Node) -> fx.Node:
        return self.call(aten.where.self, *self._unbroadcast_operands(node))

    def _emit_reshape(self, node: Node) -> fx.Node:
        return self.call(aten.reshape.default, *self._operands(node), self._shape(node.shape))

    def _emit_permute(self, node: Node, order: list[int]) -> fx.Node:
        return self.call(aten.permute.default, *self._operands(node), order)

    def _emit_broadcast(self, node: Node) -> fx.Node:
        return self.call(aten.expand.default, *self._operands(node), self._shape(node.shape))

    def _emit_slice(self, node: Node, axis: int, start: str, length: str, step: int) -> fx.Node:
        end = f"({start}) + ({length})" + ("" if step == 1 else f"*{step}")
        return self.call(aten.slice.Tensor, *self._operands(node), axis, self.sizes(start), self.sizes(end), step)

    def _emit_concat(self, node: Node, axis: int) -> fx.Node:
        return self.call(aten.cat.default, self._operands(node), axis)

    def _emit_gather(self, node: Node, wraps: bool) -> fx.Node:
        source, *indices = self._operands(node)
        if not wraps and len(indices) == 1 and len(node.inputs[0].shape) == 2:
            return self.call(aten.embedding.default, source, *indices)
        if not wraps:
            indices = [
                self._without_wrapping(*pair) for pair in zip(node.inputs[1:], node.inputs[0].shape, strict=False)
            ]
        return self.call(aten.index.Tensor, source, indices)

    def _without_wrapping(self, index: Node, size: str) -> fx.Node:
        """`aten.index` counts a negative index from the end. This shifts such an index so that it is out of range."""
        value, beneath = self._value_of(index), index
        while beneath.op in ("reshape", "permute", "broadcast", "slice"):
            beneath = beneath.inputs[0]
        if beneath.op in ("iota", "argsort"):
            return value
        below = self.call(aten.sub.Scalar, value, self.sizes(size))
        return self.call(aten.where.self, self.call(aten.lt.Scalar, value, 0), below, value)

    def _emit_scatter(self, node: Node, combines: bool, kind: str, wraps: bool) -> fx.Node:
        base, updates, rows = self._operands(node)
        index = self.call(
            aten.expand.default, self.call(aten.unsqueeze.default, rows, 1), self._shape(node.inputs[1].shape)
        )
        if not combines:
            return self.call(aten.scatter.src, base, 0, index, updates)
        return self.call(aten.scatter_reduce.two, base, 0, index, updates, _REDUCTIONS[kind])

    def _emit_scan(self, node: Node, kind: str) -> fx.Node:
        return self.call(aten.cumsum.default, *self._operands(node), -1, dtype=getattr(torch, node.dtype))

    def _emit_argsort(self, node: Node, descending: bool, count: str) -> fx.Node:
        # Core ATen's sort is not guaranteed to be stable.
        results = self.call(aten.sort.stable, *self._operands(node), stable=True, descending=descending)
        return self.call(aten.slice.Tensor, self.call(operator.getitem, results, 1), -1, 0, self.sizes(count))

    def _emit_bind_size(self, node: Node, symbol: str) -> fx.Node:
        (integer,) = self._operands(node)
        self.sizes.bind(symbol, self.call(aten._local_scalar_dense.default, integer))
        self._check(node.requirements)
        return integer

    def _emit_loop(self, node: Node, loop: int) -> fx.Node:
        count = len(node.inputs) // 2
        initial = tuple(self._value_of(carried.inputs[0]) for carried in node.inputs[:count])
        outer = dict(self._values)
        placeholders = [self.call(aten.alias.default, value) for value in initial]
        self._values |= zip(node.inputs, placeholders, strict=False)
        with self.sizes.scope():
            self._emit_body(loop)
            results = [self._value_of(value) for value in node.inputs[count:]]
        self._values = outer
        end = self.call(aten.alias.default, initial[0])
        return extract_loop(self._graph, placeholders, end, results, self.modules)

    def _emit_final(self, node: Node, index: int) -> fx.Node:
        return self.call(operator.getitem, *self._operands(node), index)

    def _emit_convolution(
        self, node: Node, stride: list[int], dilation: list[int], before: list[int], after: list[int], groups: int
    ) -> fx.Node:
        x, weight, bias = [*self._operands(node), None][:3]
        if before != after:
            amounts = [amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair]
            x, before = self.call(aten.constant_pad_nd.default, x, amounts), [0] * len(before)
        return self.call(
            aten.convolution.default, x, weight, bias, stride, before, dilation, False, [0] * len(before), groups
        )

    def _emit_reduce(self, node: Node, kind: str, axes: list[int]) -> fx.Node:
        (x,), dtype = self._operands(node), getattr(torch, node.dtype)
        if kind == "sum":
            return self.call(aten.sum.dim_IntList, x, axes, True, dtype=dtype)
        if kind == "product":
            for axis in axes:
                x = self.call(aten.prod.dim_int, x, axis, True, dtype=dtype)
            return x
        if node.dtype != "bool":
            return self.call(aten.amax.default if kind == "max" else aten.amin.default, x, axes, True)
        if kind == "max":
            return self.call(aten.any.dims, x, axes, True)
        any_false = self.call(aten.any.dims, self.call(aten.logical_not.default, x), axes, True)
        return self.call(aten.logical_not.default, any_false)

    def _emit_matmul(self, node: Node) -> fx.Node:
        lhs, rhs = node.inputs
        kept = 1 if len(rhs.shape) == 2 else 2
        a = self._flattened(self._with_dtype(lhs, node.dtype), lhs.shape, kept)
        b = self._flattened(self._with_dtype(rhs, node.dtype), rhs.shape, kept)
        return self._unflattened(self.call(aten.mm.default if kept == 1 else aten.bmm.default, a, b), node, kept)

    def _emit_linear(self, node: Node) -> fx.Node:
        x, weight, bias = self._operands(node)
        return self._unflattened(
            self.call(aten.addmm.default, bias, self._flattened(x, node.inputs[0].shape, 1), weight), node, 1
        )

    def _emit_gelu(self, node: Node, tanh_approximation: bool) -> fx.Node:
        return self.call(aten.gelu.default, *self._operands(node), approximate="tanh" if tanh_approximation else "none")

    def _emit_softmax(self, node: Node) -> fx.Node:
        return self.call(aten._softmax.default, *self._operands(node), -1, False)

    def _emit_norm(self, node: Node, centered: bool, epsilon: float) -> fx.Node:
        x, scale, bias = [*self._operands(node), None, None][:3]
        results = self.call(aten.native_layer_norm.default, x, self._shape(node.shape[-1:]), scale, bias, epsilon)
        return self.call(operator.getitem, results, 0)
