"""A placed program as pieces for engines, and a graph that calls those among PyTorch's operators."""

from __future__ import annotations

import operator
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import fx

from lowbeam import _torch_private
from lowbeam._native import Error, Mismatch, SharedInputs
from lowbeam._options import Options
from lowbeam._partition import nodes as kinds
from lowbeam._partition.placement import Placement, Segment, all_in_pytorch, place
from lowbeam._progress import FallbackWarning, logger
from lowbeam._runtime.convention import CallingConvention
from lowbeam._tracing.capture import Captured
from lowbeam._tracing.failures import summary_of
from lowbeam._tracing.pieces import Cutter, Piece


@dataclass(frozen=True)
class Stage:
    """A piece, with the name and kind of each input, and the kind and the device of each output."""

    piece: Piece
    inputs: list[tuple[str, str]]
    outputs: list[str]
    devices: list[torch.device | None]
    cached: list[int]
    """The inputs that are tensors of one of transformers' caches."""


@dataclass(frozen=True)
class Partition:
    """It holds no weights, so it serves any set of them."""

    convention: CallingConvention
    stages: list[Stage]
    graph: fx.GraphModule
    """Takes a function for each stage, the weights by name, and the arguments' leaves; gives the result's leaves."""
    written_weights: frozenset[str]
    pytorch_weights: frozenset[str]
    """The weights that the graph itself reads or writes."""
    prepared_weights: frozenset[str]
    """The weights that an engine transforms beforehand, at a cost that is too high to pay in every call."""
    tables: frozenset[str]
    """The weights whose rows are looked up, as in an embedding."""
    engine_count: int
    pytorch_operators: list[str]


def placed(source: Captured, options: Options) -> Placement:
    return announced(placed_quietly(source, options), options)


def placed_quietly(source: Captured, options: Options) -> Placement:
    try:
        return place(source, options)
    except Error:
        raise
    except Exception as error:
        raise Error(f"PyTorch cannot prepare the program for partitioning: {summary_of(error)}") from error


def announced(placement: Placement, options: Options) -> Placement:
    """Tells the user what stays in PyTorch. In a dry run, everything does."""
    report = f"lowbeam runs {placement.report()}"
    logger.info("%s", report)
    if options.dryrun:
        print(report := f"Dry run: lowbeam would run {placement.report()}")
        if options.dryrun is not True:
            _append(Path(options.dryrun), report)
        return all_in_pytorch(placement)
    if placement.reasons:
        warnings.warn(report, FallbackWarning, stacklevel=2)
    return placement


def partition(placement: Placement) -> Partition:
    return _Joiner(placement).partition()


def _append(path: Path, report: str) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            print(report, file=file)
    except OSError as error:
        raise Error(f"cannot write the dry run's report to {path}: {error.strerror}") from error


@dataclass
class _Call:
    """The call of one stage. Its outputs are whatever later nodes ask for."""

    node: fx.Node
    inputs: list[fx.Node]
    segment: Segment | None
    outputs: list[fx.Node]


class _Joiner:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._program = placement, placement.source.program
        self._cutter = Cutter(placement.source)
        self._graph = fx.Graph()
        self._stages, self._weights = self._graph.placeholder("stages"), self._graph.placeholder("weights")
        self._values = {node: self._graph.placeholder(f"leaf_{i}") for i, node in enumerate(self._cutter.user_inputs)}
        self._calls: list[_Call] = []
        self._call_of: dict[fx.Node, _Call] = {}
        self._views: dict[fx.Node, fx.Node] = {}
        self._subgraphs: dict[str, Any] = {}

    def partition(self) -> Partition:
        placement = self._placement
        self._add_entry()
        for step in placement.steps:
            if isinstance(step, Segment):
                self._add_call(step, step.inputs, [self._value(node, False) for node in step.inputs], step.nodes)
            elif "as_strided" in str(step.target):
                self._values[step] = self._copy(step, self._view)
            else:
                self._values[step] = self._copy(step, self._value)
        written = self._add_outputs()
        computed = kinds.depending_on(self._cutter.user_inputs, self._program.graph)
        convention = CallingConvention(placement.convention) if placement.convention else placement.source.convention()
        # Beside PyTorch's operators, a result must have the strides that it has in eager mode.
        cached = [self._cutter.user_inputs[leaf] for leaf in convention.cached_leaves() if not placement.steps]
        return Partition(
            convention,
            [self._stage(call, cached) for call in self._calls],
            fx.GraphModule(self._subgraphs, self._graph),
            frozenset(written),
            frozenset(name for node, name in self._cutter.weight_names.items() if node in self._values),
            frozenset(name for node, name in self._cutter.weight_names.items() if kinds.is_prepared(node, computed)),
            frozenset(name for node, name in self._cutter.weight_names.items() if kinds.is_looked_up(node)),
            placement.engine_count(),
            [str(node.target) for node in placement.reasons],
        )

    def _add_entry(self) -> None:
        inputs = [
            node for node in self._cutter.user_inputs if isinstance(kinds.example_of(node), torch.Tensor | torch.SymInt)
        ]
        if not self._placement.steps:
            self._add_call(None, inputs, [self._values[node] for node in inputs], self._placement.entry)
            return
        shapes = []
        for node in inputs:
            if isinstance(example := kinds.example_of(node), torch.Tensor):
                self._values[node] = self._graph.call_function(_checked, (self._values[node], node.name, example.dtype))
                shapes.append(self._graph.call_function(_bytes_like, (self._values[node],)))
            else:
                shapes.append(self._values[node])
        self._add_call(None, inputs, shapes, [])

    def _add_call(
        self, segment: Segment | None, inputs: list[fx.Node], values: list[fx.Node], nodes: list[fx.Node]
    ) -> None:
        stage = self._graph.call_function(operator.getitem, (self._stages, len(self._calls)))
        call = _Call(self._graph.call_method("run", (stage, self._weights, *values)), inputs, segment, [])
        self._calls.append(call)
        self._call_of |= {node: call for node in nodes if not kinds.is_size_arithmetic(node)}

    def _add_outputs(self) -> list[str]:
        """Returns the names of the weights that are written to."""
        placeholders = self._program.graph.find_nodes(op="placeholder")
        outputs = list(
            zip(self._program.graph_signature.output_specs, self._program.graph.output_node().args[0], strict=True)
        )
        results = [node for spec, node in outputs if spec.target is None]
        holders = [*placeholders, *(node for node in results if isinstance(node, fx.Node))]
        counts = Counter(memory for node in holders for memory in kinds.memories_of(node))

        def result(node: fx.Node) -> fx.Node:
            is_shared = any(counts[memory] > 1 for memory in kinds.memories_of(node))
            return self._view(node) if is_shared else self._value(node)

        leaves = fx.map_arg(results, result)
        targets = {self._cutter.weight_names.get(node, node.name): node for node in placeholders}
        writes = [(targets[spec.target], self._value(node)) for spec, node in outputs if spec.target is not None]
        inputs = [self._value(node) for node in self._cutter.user_inputs]
        for target, _ in writes:
            if target in self._cutter.user_inputs:
                self._graph.call_function(_check_unshared, (self._value(target), target.name, inputs))
        for target, value in writes:
            self._graph.call_method("copy_", (self._value(target), value))
        self._graph.output(leaves)
        return [self._cutter.weight_names[target] for target, _ in writes if target in self._cutter.weight_names]

    def _value(self, node: fx.Node, is_for_pytorch: bool = True) -> fx.Node:
        if node in self._values:
            return self._values[node]
        if node in self._cutter.weight_names:
            value = self._graph.call_function(operator.getitem, (self._weights, self._cutter.weight_names[node]))
        elif node.op == "get_attr":
            self._subgraphs[str(node.target)] = operator.attrgetter(str(node.target))(self._program.graph_module)
            value = self._graph.get_attr(str(node.target))
        elif node not in self._call_of:
            value = self._copy(node, self._value)
        else:
            call = self._call_of[node]
            if node not in call.outputs:
                call.outputs.append(node)
            value = self._graph.call_function(operator.getitem, (call.node, call.outputs.index(node)))
            if order := _unusual_order(kinds.example_of(node)):
                if not is_for_pytorch:
                    return value
                value = self._graph.call_function(_laid_out, (value, order))
        self._values[node] = value
        return value

    def _view(self, node: fx.Node) -> fx.Node:
        """An engine's outputs share memory with nothing. Where sharing shows, PyTorch makes the views again."""
        if node not in self._views:
            source = kinds.viewed_by(node)
            if source is None:
                self._views[node] = self._value(node)
            elif _torch_private.writes(node.target):
                self._views[node] = self._view(source)
            else:
                self._views[node] = self._copy(node, lambda n: self._view(n) if n is source else self._value(n))
        return self._views[node]

    def _copy(self, node: fx.Node, value_of: Any) -> fx.Node:
        args, kwargs = fx.map_arg((node.args, node.kwargs), value_of)
        return self._graph.create_node("call_function", node.target, args, kwargs)

    def _stage(self, call: _Call, cached: list[fx.Node]) -> Stage:
        is_checker = call.segment is None and bool(self._placement.steps)
        if call.segment:
            piece = call.segment.piece(self._cutter, call.outputs)
        else:
            piece = self._cutter.entry(self._placement.entry, call.outputs, is_checker)
        inputs = [(node.name, _kind_of(node)) for node in call.inputs]
        if is_checker:
            inputs = [(name, kind.replace("complex", "tensor")) for name, kind in inputs]
        devices = [getattr(kinds.example_of(node), "device", None) for node in call.outputs]
        in_cache = [index for index, node in enumerate(call.inputs) if node in cached and _kind_of(node) == "tensor"]
        return Stage(piece, inputs, [_kind_of(node) for node in call.outputs], devices, in_cache)


def _kind_of(node: fx.Node) -> str:
    example = kinds.example_of(node)
    return "number" if not isinstance(example, torch.Tensor) else "complex" if example.is_complex() else "tensor"


def _unusual_order(example: Any) -> list[int] | None:
    """The order of a tensor's axes in memory, or None if it is row-major, as an engine's outputs are."""
    if not isinstance(example, torch.Tensor):
        return None
    order = _torch_private.axes_by_stride(example)

    def is_constant(number: Any, value: int) -> bool:
        return isinstance(number, int) and number == value

    telling = [a for a in order if not is_constant(example.size(a), 1) and not is_constant(example.stride(a), 0)]
    return None if telling == sorted(telling) else order


def _laid_out(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """Code that follows may rely on eager PyTorch's strides: a `view` does."""
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def _checked(value: Any, name: str, dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.tensor(value, dtype=torch.float64) if type(value) is float else value
    if not isinstance(tensor, torch.Tensor) or tensor.dtype != dtype:
        given = getattr(tensor, "dtype", type(value).__name__)
        raise Mismatch(f"input {name!r} is {given}, but the model was exported for a tensor of {dtype}")
    return tensor


def _check_unshared(written: torch.Tensor, name: str, inputs: list[Any]) -> None:
    memories = [_torch_private.memory_of(x) for x in inputs if isinstance(x, torch.Tensor)]
    if memories.count(_torch_private.memory_of(written)) > 1:
        raise SharedInputs(f"the model writes to input {name!r}, which shares memory with another input; pass a clone")


def _bytes_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty((), dtype=torch.uint8, device="cpu").expand(tensor.shape)


HELPERS = (_laid_out, _check_unshared)
"""The functions of this module that the graph of a partition with one stage may call."""
